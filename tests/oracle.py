"""The models written out from their formulas, and integrated by brute force. It shares no code with pincvi."""

import itertools

import numpy as np
from scipy import special, stats


def beta_nodes(attributes, a=1.0, b=1.0, count=24):
    """Mastery (node, attribute) and prior weights. With δ = sin²x the Beta's density has no pole for a, b ≥ ½."""
    x, weights = np.polynomial.legendre.leggauss(count)
    x = (x + 1) * np.pi / 4
    mastery = np.sin(x) ** 2
    weights = weights * np.pi / 4 * np.sin(2 * x) * stats.beta.pdf(mastery, a, b)
    index = np.array(list(itertools.product(range(count), repeat=attributes)))
    return mastery[index], weights[index].prod(1)


def theta_nodes(slope, intercept, count=2001):
    """Mastery and then θ (node, attribute + 1), and prior weights."""
    theta, spacing = np.linspace(-8, 8, count, retstep=True)
    mastery = special.expit(np.outer(theta, slope) - intercept)
    return np.column_stack([mastery, theta]), stats.norm.pdf(theta) * spacing


def profile_nodes(shares):
    """Profiles (node, attribute) from 0…0 to 1…1, and their shares."""
    return np.array(list(itertools.product((0.0, 1.0), repeat=int(np.log2(len(shares)))))), np.asarray(shares)


def theta_profile_nodes(slope, intercept, count=401):
    """Every profile with every θ (node, attribute + 1), and prior weights."""
    values, weights = theta_nodes(slope, intercept, count)
    profiles = np.array(list(itertools.product((0.0, 1.0), repeat=len(slope))))
    joint = np.where(profiles[:, None], values[:, :-1], 1 - values[:, :-1]).prod(-1) * weights
    return np.column_stack([profiles.repeat(count, 0), np.tile(values[:, -1], len(profiles))]), joint.ravel()


def nodes_of(model, values, attributes):
    """The nodes of a model whose population's parameters are `values`, in one vector."""
    if model.name == "pinc":
        return beta_nodes(attributes, model.population.a, model.population.b)
    if model.name == "dina":
        return profile_nodes(values)
    return (theta_nodes if model.name == "ho-pinc" else theta_profile_nodes)(*np.reshape(values, (2, -1)))


def chance(mastery, q, slip, guess):
    """P(right): (..., attribute) -> (..., item)."""
    q = np.asarray(q)
    return guess + (1 - slip - guess) * (mastery[..., None, : q.shape[1]] ** q).prod(-1)


def posterior(responses, q, slip, guess, nodes):
    """Each person's posterior means and SDs of the nodes' columns, and log p(responses)."""
    values, prior = nodes
    responses, right = np.asarray(responses, float), chance(values, q, np.asarray(slip), np.asarray(guess))
    joint = prior * np.exp((responses == 1) @ np.log(right).T + (responses == 0) @ np.log1p(-right).T)
    weights = joint / joint.sum(1, keepdims=True)
    mean = weights @ values
    return mean, np.sqrt(weights @ values**2 - mean**2), np.log(joint.sum(1))


def posterior_under(fit, responses):
    """`posterior` at the means of a fit's parameters."""
    nodes = nodes_of(fit.model, fit.population["mean"].to_numpy(), fit.q.shape[1])
    return posterior(responses, fit.q, fit.items["slip"], fit.items["guess"], nodes)
