import numpy as np
import oracle
import pyro
import pytest
import torch
from examples import GUESS, INTERCEPT, SLIP, SLOPE, Q
from pyro import poutine
from pyro.infer import MCMC, NUTS, Predictive
from scipy import special, stats

import pincvi


@pytest.mark.parametrize("subsample", [None, torch.tensor([3, 4, 100])])
def test_log_density_is_the_papers(case, subsample):
    responses = case.responses if subsample is None else case.responses[subsample]
    rng = np.random.default_rng(0)
    sites = {"slip": SLIP, "guess_share": GUESS / (1 - SLIP)}
    if case.model.name == "pinc":
        sites["mastery"] = mastery = rng.random((len(responses), 3))
        people = stats.beta.logpdf(mastery, case.model.population.a, case.model.population.b).sum()
        prior = 0
    else:
        sites |= {"slope": SLOPE, "intercept": INTERCEPT, "theta": rng.normal(size=(len(responses), 1))}
        mastery = special.expit(SLOPE * sites["theta"] - INTERCEPT)
        people = stats.norm.logpdf(sites["theta"]).sum()
        prior = stats.halfnorm.logpdf(SLOPE, scale=2).sum() + stats.norm.logpdf(INTERCEPT, scale=2).sum()
    people += np.nansum(stats.bernoulli.logpmf(responses, oracle.chance(mastery, Q, SLIP, GUESS)))

    model = poutine.condition(case.program, {name: torch.tensor(value) for name, value in sites.items()})
    trace = poutine.trace(model).get_trace(torch.tensor(case.responses), subsample)
    assert trace.log_prob_sum().item() == pytest.approx(prior + people * len(case.responses) / len(responses))


def test_item_prior_is_uniform_slip_and_then_uniform_guess_below_it(case):
    pyro.set_rng_seed(0)
    draws = Predictive(case.program, num_samples=2000, parallel=True)(torch.zeros(1, len(Q)))
    slip, guess = draws["slip"].flatten(), draws["guess"].flatten()
    assert (slip + guess <= 1).all()
    np.testing.assert_allclose([slip.mean(), guess.mean(), guess.std()], [1 / 2, 1 / 4, 7**0.5 / 12], atol=0.008)


def test_latent_density_is_that_of_the_pyro_site(case):
    program, population = case.program, case.model.population
    values = program.layout.split(case.constrained).population
    latent = torch.tensor(np.random.default_rng(0).normal(0, 3, (50, program.latent_size)))
    site, shift = latent, 0
    if population.site == "mastery":
        site = latent.sigmoid()
        shift = (site * (1 - site)).log().sum(1)
    log_mastery, log_density = population.evaluate(latent, values)
    torch.testing.assert_close(log_mastery.exp(), population.mastery(site, values))
    torch.testing.assert_close(
        log_density, population.distribution(values, torch.ones(3).double()).log_prob(site) + shift
    )


def test_stock_nuts_finds_a_persons_posterior():
    responses = np.array([[1, 0, np.nan, 1, 0, 1, 1, 0, 0, 1, 0, 1, 0]])
    known = {"slip": torch.tensor(SLIP), "guess_share": torch.tensor(GUESS / (1 - SLIP))}
    model = poutine.condition(pincvi.Model(population=pincvi.IndependentBeta()).pyro_model(Q), known)
    pyro.set_rng_seed(0)
    sampler = MCMC(NUTS(model), num_samples=400, warmup_steps=100, disable_progbar=True)
    sampler.run(torch.tensor(responses))
    mean, sd, _ = oracle.posterior(responses, Q, SLIP, GUESS, oracle.beta_nodes(3))
    error = sampler.get_samples()["mastery"].mean(0).numpy() - mean
    assert (np.abs(error) < 4 * sd / np.sqrt(150)).all()  # an effective sample of at least 150
