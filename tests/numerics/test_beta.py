import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from pincvi.numerics import beta

A, B = (part.flatten() for part in torch.meshgrid(*2 * [torch.logspace(-1.5, 4, 45).double()], indexing="ij"))


def test_moments_are_the_betas_and_lead_back_to_it():
    mean, sd = beta.moments(A, B)
    np.testing.assert_allclose([mean, sd], [stats.beta.mean(A, B), stats.beta.std(A, B)])
    np.testing.assert_allclose(beta.from_moments(mean, sd), [A, B])


def test_logit_moments_are_within_three_percent_of_the_sd():
    mean, sd = (moment.numpy() for moment in beta.logit_moments(A, B))
    a, b = A.numpy(), B.numpy()
    true_sd = np.sqrt(special.polygamma(1, a) + special.polygamma(1, b))
    assert np.abs((mean - special.digamma(a) + special.digamma(b)) / true_sd).max() < 0.03
    assert np.abs(sd / true_sd - 1).max() < 0.03


def test_cross_entropy_with_itself_is_the_entropy():
    mean_logs = (each.digamma() - (A + B).digamma() for each in (A, B))
    np.testing.assert_allclose(beta.cross_entropy(A, B, *mean_logs), stats.beta.entropy(A, B), atol=1e-7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(mean=st.floats(0, 1), sd=st.floats(0, 0.6))
def test_any_moments_can_be_made_those_of_a_proper_beta(dtype, mean, sd):
    moments = beta.feasible(torch.tensor(mean, dtype=dtype), torch.tensor(sd, dtype=dtype))
    assert all(0 < parameter < np.inf for parameter in beta.from_moments(*(each.double() for each in moments)))
    assert moments[0] == pytest.approx(mean, abs=2e-6)
    if 1e-3 < sd < 0.99 * (mean * (1 - mean)) ** 0.5:
        assert moments[1] == pytest.approx(sd, rel=1e-6)


@pytest.mark.parametrize("x", [0.03, 0.4, 0.6, 0.97])
def test_the_series_for_a_tail_is_scipys(x):
    a, b = np.exp(np.random.default_rng(0).uniform(-3, np.log(500), (2, 5000)))
    found = beta.survival(x, torch.tensor(a).float(), torch.tensor(b).float())
    np.testing.assert_allclose(found, stats.beta.sf(x, a, b), atol=1e-4)
