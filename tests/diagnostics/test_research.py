import examples
import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from examples import Q, signs
from scipy import optimize, special, stats

import pincvi


@pytest.fixture(scope="module")
def people(small):
    """A fit of ho-pinc, some responses, their guides' a and b, and log densities over a dense grid of θ."""
    responses, fit = small("ho-pinc")
    responses = responses[:12]
    values, prior = oracle.theta_nodes(*fit.population["mean"].to_numpy().reshape(2, -1))
    chance = oracle.chance(values, Q, fit.items["slip"].to_numpy(), fit.items["guess"].to_numpy())
    log_joint = np.log(prior) + (responses.to_numpy() == 1) @ np.log(chance).T
    log_joint += (responses.to_numpy() == 0) @ np.log1p(-chance).T
    shapes = torch.cat(fit.pyro_guide().encoder.guide(signs(responses)), 1).detach().double().numpy()
    return fit, responses, shapes, values[:, -1], log_joint


def log_guide(theta, a, b):
    u = special.expit(theta)
    return special.log_softmax(stats.beta.logpdf(u, a, b) + np.log(u * (1 - u)))


def test_gaps_match_integration_and_a_search_over_betas(people):
    fit, responses, shapes, theta, log_joint = people
    gaps = pincvi.inference_gaps(fit, responses)
    for (_, row), start, joint in zip(gaps.iterrows(), shapes, log_joint, strict=True):

        def elbo(logs, joint=joint):
            guide = log_guide(theta, *np.exp(logs))
            return np.exp(guide) @ (joint - guide)

        best = -optimize.minimize(lambda logs: -elbo(logs), np.log(start)).fun
        assert row["log_likelihood"] == pytest.approx(special.logsumexp(joint), abs=1e-3)
        assert row["elbo"] == pytest.approx(elbo(np.log(start)), abs=2e-3)
        assert row["approximation_gap"] == pytest.approx(special.logsumexp(joint) - best, abs=1e-3)
        assert row["amortization_gap"] == pytest.approx(best - elbo(np.log(start)), abs=1e-3)


def test_the_effective_sample_size_is_that_of_the_guides_weights(people):
    fit, responses, shapes, theta, log_joint = people
    drawn = special.logit(np.random.default_rng(0).beta(*shapes[0], size=(400, 256)))
    weights = special.softmax(np.interp(drawn, theta, log_joint[0] - log_guide(theta, *shapes[0])), 1)
    copies, state = responses[:1].to_numpy().repeat(400, 0), torch.get_rng_state()
    table = pincvi.importance_diagnostics(fit, copies, particles=256)
    assert stats.ks_2samp(table["ess"], 1 / (weights**2).sum(1)).pvalue > 0.001
    assert table.equals(pincvi.importance_diagnostics(fit, copies, particles=256))
    assert torch.equal(state, torch.get_rng_state())


def test_a_sum_over_profiles_has_no_gaps(small):
    responses, fit = small("ho-dina")
    gaps = pincvi.inference_gaps(fit, responses)
    nodes = oracle.nodes_of(fit.model, fit.population["mean"].to_numpy(), 3)
    at_the_means = oracle.posterior(responses, fit.q, fit.items["slip"], fit.items["guess"], nodes)
    np.testing.assert_allclose(gaps["elbo"], at_the_means[2], atol=1e-4)
    with pytest.raises(pincvi.InputError, match="no importance weights"):
        pincvi.importance_diagnostics(fit, responses)


def test_gaps_of_correlated_skills_match_integration_and_a_search_over_guides():
    fit = examples.saved("corr-pinc")
    responses, size = examples.takers(fit, 3, missing=0.2), fit.q.shape[1]
    scorer = fit._scorer
    mastery, prior = oracle.nodes_of(fit.model, fit.population["mean"].to_numpy(), size)
    right, z = (
        oracle.chance(mastery, fit.q, *fit.items[["slip", "guess"]].to_numpy().T),
        special.ndtri(mastery.clip(1e-300, 1 - 1e-16)),
    )
    starts = torch.cat(scorer.encoder.proposal(examples.signs(responses)), 1).numpy()
    for row, answers, start in zip(
        pincvi.inference_gaps(fit, responses).itertuples(), responses.to_numpy(), starts, strict=True
    ):
        joint = np.log(prior) + np.log(right) @ (answers == 1) + np.log1p(-right) @ (answers == 0)

        def elbo(tilt, joint=joint):
            guide = special.log_softmax(np.log(prior) + z @ tilt[:size] - z**2 @ tilt[size:] / 2)
            return np.exp(guide) @ (joint - guide)

        best = -optimize.minimize(lambda tilt: -elbo(tilt), start.astype(float)).fun
        assert row.log_likelihood == pytest.approx(special.logsumexp(joint), abs=5e-3)
        assert row.elbo == pytest.approx(elbo(start), abs=5e-3)
        assert row.approximation_gap == pytest.approx(special.logsumexp(joint) - best, abs=3e-3)


def test_nine_skills_that_share_no_item_have_the_sum_of_their_gaps():
    q = np.eye(9, dtype=int).repeat(3, 0)
    fit = pincvi.from_parameters({"slip": 27 * [0.1], "guess": 27 * [0.2]}, q, model="pinc")
    u = special.expit(theta := np.linspace(-20, 20, 4001))
    joint = np.log(u * (1 - u) * (0.2 + 0.7 * u) ** 2 * (0.8 - 0.7 * u) * (theta[1] - theta[0]))
    guides = lambda logs: log_guide(theta, *np.exp(logs))  # noqa: E731
    least = optimize.minimize(
        lambda logs: np.exp(guides(logs)) @ (guides(logs) - special.log_softmax(joint)), [0, 0]
    ).fun
    (row,) = pincvi.inference_gaps(fit, [9 * [1, 1, 0]]).itertuples()
    assert row.log_likelihood == pytest.approx(9 * special.logsumexp(joint), abs=0.01)
    assert row.approximation_gap == pytest.approx(9 * least, abs=0.01)


@pytest.mark.slow
def test_ranks_are_uniform_for_the_default_fit_and_not_for_an_untrained_one():
    design = {"q": np.ones((3, 1)), "model": "pinc", "n": 200, "replications": 16}
    sound, untrained = (pincvi.simulation_based_calibration(**design, **options) for options in ({}, {"steps": 1}))
    assert sound.summary()["p_value"].min() > 0.001
    assert sound.summary()["coverage_95"].min() > 0.83
    assert untrained.summary()["coverage_95"].max() < 0.5
    assert not untrained.converged.any()


def test_the_summary_finds_one_biased_parameter():
    ranks = pd.DataFrame(
        np.random.default_rng(0).random((200, 4)), columns=["slip[a]", "slip[b]", "guess[a]", "guess[b]"]
    )
    ranks["slip[b]"] **= 2
    summary = pincvi.RankCheck(ranks, pd.Series(True, ranks.index)).summary()
    assert summary.loc["slip", "p_value"] < 1e-4 < 0.01 < summary.loc["guess", "p_value"]
    assert summary.loc["guess", ["coverage_50", "coverage_95"]].tolist() == pytest.approx([0.5, 0.95], abs=0.06)
