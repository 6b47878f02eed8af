"""The populations behind `regress` and `growth`, and the sums over them, against brute force."""

import itertools

import numpy as np
import oracle
import pytest
import torch
from scipy import special, stats

from pincvi.inference.backends.choosing import particle_likelihood
from pincvi.inference.integrators.forward import ForwardLikelihood
from pincvi.inference.sample import Sample
from pincvi.kernels.launching import using
from pincvi.models.catalogue import RULES
from pincvi.models.items.priors import ItemPriors
from pincvi.models.populations.exchangeable import Exchangeable
from pincvi.models.populations.latent_growth import LatentGrowth
from pincvi.models.populations.latent_transitions import LatentTransitions
from pincvi.models.program import Program
from pincvi.numerics import normals

Q = np.array([[1, 0], [0, 1], [1, 1], [1, 0]])
SHARES = np.array([0.4, 0.1, 0.2, 0.3])


def setting(population, rule="conjunctive", people=40):
    """A program over the population's sittings, random parameters, and responses with gaps."""
    rng, q = np.random.default_rng(0), np.kron(np.eye(population.sittings), Q)
    program = Program(population, RULES[rule], torch.tensor(q), ItemPriors())
    unconstrained = rng.normal(size=program.layout.size) / 2 - 1.5 * (np.arange(program.layout.size) < 2 * len(q))
    constrained, responses = (
        program.layout.constrained(torch.tensor(unconstrained)),
        rng.choice([0, 1, np.nan], (people, len(q))),
    )
    signs = torch.tensor(np.nan_to_num(2 * responses - 1).astype(np.int8))
    return program, constrained, responses, Sample(signs, torch.linspace(0.5, 2, people))


def chain(values, sittings):
    """Every sequence of profiles of two attributes, and its probability."""
    profiles = np.array(list(itertools.product((0.0, 1.0), repeat=2)))
    agreement = (profiles - 0.5).prod(1)
    joint = special.softmax(np.log(SHARES) + profiles @ values["location"] + agreement * values["association"][0])
    for step in range(sittings - 1):
        learning, retaining = (values[name][2 * step : 2 * step + 2] for name in ("learning", "retaining"))
        logits = np.where(profiles, retaining, learning) @ profiles.T + agreement * values["association"][step + 1]
        joint = joint[..., None] * special.softmax(logits, 1)
    return np.array(list(itertools.product((0.0, 1.0), repeat=2 * sittings))), joint.ravel()


def exact(program, constrained, responses, nodes):
    slip, guess = constrained[: 2 * program.items].view(2, -1).numpy()
    return oracle.posterior(responses, program.q.numpy(), slip, guess, nodes, program.rule.name)


def values_of(program, constrained):
    return {name: each.numpy() for name, each in program.layout.split(constrained).population.items()}


@pytest.mark.parametrize(("sittings", "rule"), [(1, "conjunctive"), (2, "disjunctive"), (3, "conjunctive")])
def test_the_forward_algorithm_sums_over_every_sequence_of_profiles(sittings, rule):
    program, constrained, responses, sample = setting(LatentTransitions(torch.tensor(SHARES).log(), sittings), rule)

    def log_marginals(at):
        return exact(program, at, responses, chain(values_of(program, at), sittings))[2]

    likelihood, steps = ForwardLikelihood(program, sample), 1e-5 * torch.eye(len(constrained), dtype=torch.float64)
    slopes = np.array([log_marginals(constrained + each) - log_marginals(constrained - each) for each in steps]) / 2e-5
    value, gradient = likelihood(constrained)
    assert value == pytest.approx(log_marginals(constrained) @ sample.weights.numpy(), abs=1e-3)
    np.testing.assert_allclose(gradient, slopes @ sample.weights.numpy(), atol=2e-3)
    np.testing.assert_allclose(next(likelihood.by_person(constrained))[2], slopes, atol=1e-4)

    (nodes, shares), values = (
        chain(values_of(program, constrained), sittings),
        program.layout.split(constrained[None]).population,
    )
    np.testing.assert_allclose(program.population.evaluate(torch.tensor(nodes), values)[1].exp(), shares)
    np.testing.assert_allclose(program.population.mean_mastery(values, torch.ones(2 * sittings))[0], shares @ nodes)
    drawn = program.simulate(program.layout.split(constrained), 20_000, np.random.default_rng(0))[1].numpy()
    np.testing.assert_allclose(drawn.T @ drawn / len(drawn), nodes.T * shares @ nodes, atol=0.015)
    if sittings > 1:
        first, second, last = nodes[:, :2], nodes[:, 2:4], nodes[:, -2:]
        changes = exact(program, constrained, responses, (np.hstack([nodes, last > first, last < first]), shares))[0]
        np.testing.assert_allclose(np.hstack(list(likelihood.changes(constrained))), changes[:, -4:], atol=1e-5)
        expected = shares @ (second > first) / (shares @ (1 - first)), shares @ (second < first) / (shares @ first)
        np.testing.assert_allclose(program.population.transitions(values)[0, :, 0], expected)


def test_gains_have_the_covariance_that_their_parameters_say():
    program, constrained, *_ = setting(LatentGrowth(3))
    values, noise = values_of(program, constrained), np.eye(6).reshape(6, 3, 2)  # a row for each source of variance
    pairs = [*values["correlation"], *values["gain_correlation"]]
    news = [noise[:, each] @ np.linalg.cholesky([[1, pair], [pair, 1]]).T for each, pair in enumerate(pairs)]
    slopes, sds = values["gain_slope"].reshape(3, 2), np.sqrt(values["gain_variance"]).reshape(2, 2)
    first = values["scale"] * news[0]
    second = first + slopes[0] * news[0] + sds[0] * news[1]
    third = second + slopes[1] * news[0] + slopes[2] * news[1] + sds[1] * news[2]
    own = program.layout.split(constrained).population
    root, ones = program.population.family.normal(own)[1], torch.ones(6, dtype=torch.float64)
    np.testing.assert_allclose(root, np.hstack([first, second, third]).T, atol=1e-4)
    np.testing.assert_allclose(
        program.population.mean_mastery(own, ones), program.population.powers(own, ones)[0][0], atol=1e-7
    )


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_shifted_particles_give_each_person_their_own_populations_posterior(backend):
    program, constrained, responses, sample = setting(LatentGrowth(), people=6)
    values, shifts = values_of(program, constrained), np.random.default_rng(1).normal(size=(6, 2))

    def own(person, step=0):
        nodes = oracle.probit_nodes(values["location"] + shifts[person] + step, values["scale"], values["correlation"])
        return [each[0] for each in exact(program, constrained, responses[[person]], nodes)]

    sample, points = (
        Sample(sample.signs, sample.weights, shifts=torch.tensor(shifts).float()),
        program.points(2048, 1, np.random.default_rng(0)),
    )
    with using(backend):
        sums = particle_likelihood(program, program.population.family, sample, 2 * (torch.full((6, 2), 0.2),), points)
        ((weights, mastery),), ((*_, gradients),) = sums.weighted(constrained[None]), sums.by_person(constrained)
    np.testing.assert_allclose((weights[..., None] * mastery).sum(0), [own(each)[0] for each in range(6)], atol=3e-3)
    slopes = [[(own(each, step)[2] - own(each, -step)[2]) / 2e-4 for each in range(6)] for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose(gradients[2 * program.items :][:2], slopes, atol=5e-3)


def test_an_exchangeable_prior_is_a_multivariate_log_normal():
    mean, value = torch.tensor([[0.0, 1, 2], [1, 1, 1]]).double(), torch.linspace(0.5, 3, 6).double()
    prior = Exchangeable(mean, 1.2, 0.6, torch.distributions.constraints.positive)
    covariance = np.kron(np.eye(2), 1.44 + 0.36 * np.eye(3))
    expected = stats.multivariate_normal.logpdf(value.log(), mean.flatten(), covariance) - value.log().sum()
    assert prior.log_prob(value) == pytest.approx(expected)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        np.testing.assert_allclose(prior.sample((50_000,)).log().T.cov(), covariance, atol=0.05)


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (2, 0.5), (-1, 2), (1, 0.1)])
def test_a_probits_moments_are_found_from_masterys(mean, sd):
    mastery = torch.tensor(special.ndtr(mean + sd * special.ndtri((np.arange(20_000) + 0.5) / 20_000)))
    assert normals.of_probits(mastery.mean(), mastery.std()) == pytest.approx((mean, sd), abs=0.02)
