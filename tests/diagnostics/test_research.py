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


def test_a_binary_model_has_no_guide_to_diagnose(small):
    responses, fit = small("ho-dina")
    with pytest.raises(pincvi.InputError, match="no approximation"):
        pincvi.inference_gaps(fit, responses)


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
