import numpy as np
import pytest
import torch
from scipy import signal, stats

from pincvi.numerics import mixing


def autoregressive(correlation, shape=(4, 2000, 40)):
    return signal.lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=shape), axis=1)


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.5, 0.9])
def test_bulk_ess_is_that_of_an_autoregression(correlation):
    draws = autoregressive(correlation)
    assert mixing.bulk_ess(draws).mean() == pytest.approx(8000 * (1 - correlation) / (1 + correlation), rel=0.06)
    assert np.array_equal(mixing.bulk_ess(np.exp(draws)), mixing.bulk_ess(draws))


def test_tail_ess_of_draws_that_each_come_five_times_is_a_fifth():
    assert mixing.tail_ess(autoregressive(0).repeat(5, 1)).mean() == pytest.approx(8000, rel=0.06)


@pytest.mark.parametrize("fault", ["shifted", "wider", "drifting", "stuck"])
def test_r_hat_finds_chains_that_disagree(fault):
    draws = autoregressive(0.3)
    assert mixing.r_hat(draws).max() < 1.005
    if fault == "shifted":
        draws[0] += 0.7
    elif fault == "wider":
        draws[0] *= 2.5
    elif fault == "drifting":
        draws += np.linspace(0, 1.5, 2000)[:, None]
    else:
        draws[:] = draws[:, :1]
    assert mixing.r_hat(draws).min() > 1.02
    assert (mixing.r_hat(draws[:1]).min() > 1.02) == (fault in ("drifting", "stuck"))


@pytest.mark.parametrize("k", [-0.3, 0.2, 0.5, 1.0])
def test_pareto_k_recovers_the_shape_of_pareto_weights(k):
    weights = stats.genpareto.rvs(k, size=(10_000, 200), random_state=0)
    shrunk = (300 * k + 5) / 310  # a tail of 300 draws, and the prior's ten at 0.5
    assert mixing.pareto_k(torch.tensor(weights)).mean().item() == pytest.approx(shrunk, abs=0.025)
