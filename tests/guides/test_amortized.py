import numpy as np
import oracle
import pyro
import pytest
import torch
from examples import Q, rms
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO


@pytest.fixture(autouse=True)
def _fresh_pyro():
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        yield


def test_stock_svi_trains_the_guide_towards_the_posterior(case):
    responses, model, guide = torch.tensor(case.responses), case.program, case.model.pyro_guide(Q)
    known = case.program.layout.split(case.constrained)
    sites = {"slip": known.slip, "guess_share": known.guess / (1 - known.slip), **known.population}
    people_only = poutine.block(guide, hide=[*sites, "unconstrained"])
    svi = SVI(poutine.condition(model, sites), people_only, pyro.optim.Adam({"lr": 0.004}), Trace_ELBO())

    def error():
        means = guide.encoder.moments((2 * responses - 1).nan_to_num())[0].detach().numpy()
        return rms((means - case.truth()[0])[:, -model.latent_size :])

    before = error()
    for _ in range(300):
        svi.step(responses)
    assert error() < before / 3


def test_fitted_guide_draws_the_fits_parameters(fit):
    model, guide = fit.model.pyro_model(Q), fit.pyro_guide()
    draws = Predictive(model, guide=guide, num_samples=4000, parallel=True)(torch.ones(2, len(Q)))
    for name in ("slip", "guess"):
        sd = fit.items[f"{name}_sd"].to_numpy()
        assert np.abs((draws[name].mean(0)[0].numpy() - fit.items[name]) / sd).max() < 0.07
        np.testing.assert_allclose(draws[name].std(0)[0], sd, rtol=0.06)


def test_fitted_guide_gives_a_tight_bound_on_each_persons_likelihood(fit, new):
    responses = torch.tensor(new.to_numpy(float))
    model, guide, site = fit.model.pyro_model(Q), fit.pyro_guide(), fit.model.population.site
    bounds = []
    for _ in range(50):
        drawn = poutine.trace(guide).get_trace(responses)
        scored = poutine.trace(poutine.replay(model, drawn)).get_trace(responses)
        drawn.compute_log_prob()
        scored.compute_log_prob()
        joint = scored.nodes[site]["log_prob"] + scored.nodes["responses"]["log_prob"]
        bounds.append((joint - drawn.nodes[site]["log_prob"]).mean().item())
    assert 0 < oracle.posterior_under(fit, new)[2].mean() - np.mean(bounds) < 0.08


def test_integer_responses_give_the_loss_of_floats(case):
    model, guide, losses = case.program, case.model.pyro_guide(Q), []
    for dtype in (torch.float32, torch.int64):
        pyro.set_rng_seed(0)
        losses.append(Trace_ELBO().loss(model, guide, torch.eye(len(Q), dtype=dtype)))
    assert losses[0] == losses[1]


def test_training_one_guide_changes_neither_another_nor_the_fit(fit, new):
    responses, model = torch.tensor(new.to_numpy()), fit.model.pyro_model(Q)
    before, trained, other = fit.score(new, method="amortized").mean, fit.pyro_guide(), fit.pyro_guide()
    SVI(model, trained, pyro.optim.Adam({"lr": 0.1}), Trace_ELBO()).step(responses, torch.arange(50))
    other(responses)
    assert not torch.equal(trained.mean, other.mean)
    assert not torch.equal(trained.encoder.network.biases[0], other.encoder.network.biases[0])
    assert torch.equal(other.mean, fit.pyro_guide().mean)
    assert fit.score(new, method="amortized").mean.equals(before)
