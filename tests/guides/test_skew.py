import numpy as np
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine
from scipy import stats

import pincvi
from pincvi.guides.skew import PIECES, Skew
from pincvi.inference.stages import skewing


@given(seed=st.integers(0, 10**6))
def test_the_jacobian_is_the_maps_and_the_centre_stays(seed):
    rng = np.random.default_rng(seed)
    centre, position, log_width = torch.tensor(rng.normal(0, 2, (3, 5)))
    skew = Skew(centre, (log_width / 2).exp(), torch.tensor(rng.normal(size=(PIECES, 5))))
    jacobian = torch.autograd.functional.jacobian(lambda at: skew(at)[0], position)
    assert skew(position)[1].item() == pytest.approx(jacobian.logdet().item(), abs=1e-6)
    torch.testing.assert_close(skew(centre)[0], centre)


def test_skewing_mends_the_tails_that_a_gaussian_misses(monkeypatch):
    # The answers leave no doubt that four people are masters, so their share is Beta(5, 101). A slip's density is
    # (1 − slip)⁴ from them, over 1 − slip from the guess's prior: Beta(1, 4).
    responses = 4 * [12 * [1]] + 100 * [12 * [0]]

    def tail_error(good_enough, seed):
        monkeypatch.setattr(skewing, "_GOOD_ENOUGH", good_enough)
        fit = pincvi.fit(responses, np.ones((12, 1)), model="dina", seed=seed)
        draws = fit._contents.calibration.guide.sample(100_000, np.random.default_rng(0)).numpy()
        slip, share = (np.quantile(each, [0.025, 0.975]) for each in (draws[:, :12], draws[:, -1]))
        return np.abs([stats.beta.cdf(slip, 1, 4), stats.beta.cdf(share, 5, 101)] - np.array([0.025, 0.975])).max()

    skewed, gaussian = (np.mean([tail_error(bar, seed) for seed in range(3)]) for bar in (0, np.inf))
    assert skewed < gaussian / 2


def test_a_large_fit_is_left_gaussian(fitted):
    assert fitted("dina").history.query("stage == 'skew'")["step"].tolist() == [0]


def test_the_pyro_guide_has_the_skewed_density(small):
    responses, fit = small("ho-pinc")
    guide = fit.pyro_guide()
    gaussian = guide.gaussian()
    assert gaussian.skew is not None
    with pyro.get_param_store().scope():
        trace = poutine.trace(guide).get_trace(torch.tensor(responses.to_numpy(float)))
    trace.compute_log_prob()

    def sites(draw):
        return torch.cat([value for value, _ in gaussian.layout.sites(gaussian.skew(draw)[0]).values()])

    draw, names = trace.nodes["unconstrained"]["value"], ["slip", "guess_share", "slope", "intercept"]
    torch.testing.assert_close(torch.cat([trace.nodes[name]["value"] for name in names]), sites(draw))
    log_jacobian = torch.autograd.functional.jacobian(sites, draw).logdet()
    assert sum(trace.nodes[name]["log_prob"] for name in names).item() == pytest.approx(-log_jacobian.item())
