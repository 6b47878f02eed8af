import numpy as np
import pyro
import pytest
import torch
from examples import saved, takers
from hypothesis import given
from hypothesis import strategies as st
from pyro import poutine

from pincvi.guides.skew import Skew


@given(seed=st.integers(0, 10**6))
def test_the_jacobian_is_the_maps_and_the_centre_stays(seed):
    rng = np.random.default_rng(seed)
    centre, position, log_width = torch.tensor(rng.normal(0, 2, (3, 5)))
    skew = Skew(centre, (log_width / 2).exp(), torch.tensor(rng.normal(size=(4, 5))))
    jacobian = torch.autograd.functional.jacobian(lambda at: skew(at)[0], position)
    assert skew(position)[1].item() == pytest.approx(jacobian.logdet().item(), abs=1e-6)
    torch.testing.assert_close(skew(centre)[0], centre)


def test_the_pyro_guide_has_the_skewed_density():
    fit = saved("pinc-skewed")
    responses = takers(fit, 20)
    guide = fit.pyro_guide()
    gaussian = guide.gaussian()
    assert gaussian.skew is not None
    with pyro.get_param_store().scope():
        trace = poutine.trace(guide).get_trace(torch.tensor(responses.to_numpy(float)))
    trace.compute_log_prob()

    def sites(draw):
        return torch.cat([value for value, _ in gaussian.layout.sites(gaussian.skew(draw)[0]).values()])

    draw, names = trace.nodes["unconstrained"]["value"], ["slip", "guess_share"]
    torch.testing.assert_close(torch.cat([trace.nodes[name]["value"] for name in names]), sites(draw))
    log_jacobian = torch.autograd.functional.jacobian(sites, draw).logdet()
    assert sum(trace.nodes[name]["log_prob"] for name in names).item() == pytest.approx(-log_jacobian.item())
