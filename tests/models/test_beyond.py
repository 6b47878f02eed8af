"""The Pyro programs of the populations, rule and priors that the paper does not have."""

import numpy as np
import oracle
import pyro
import pytest
import torch
from examples import GUESS, SLIP, VALUES, Case, Q, rms
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO
from scipy import stats

import pincvi

ITEMS = {"slip": SLIP, "guess_share": GUESS / (1 - SLIP)}


def log_density(model, responses, sites):
    known = poutine.condition(model.pyro_model(Q), {name: torch.tensor(value) for name, value in sites.items()})
    return poutine.trace(known).get_trace(torch.tensor(responses)).log_prob_sum().item()


def answers(case, mastery):
    return np.nansum(stats.bernoulli.logpmf(case.responses, oracle.chance(mastery, Q, SLIP, GUESS, case.model.rule)))


@pytest.mark.parametrize("rule", ["conjunctive", "disjunctive"])
def test_corr_pinc_is_a_probit_of_a_correlated_normal(rule):
    case, values = Case.of(pincvi.Correlated(), 20, rule), VALUES["corr-pinc"]
    noise, matrix = np.random.default_rng(0).normal(size=(20, 3)), [[1, 0.3, 0.6], [0.3, 1, 0.5], [0.6, 0.5, 1]]
    mastery = stats.norm.cdf(values["location"] + values["scale"] * (noise @ np.linalg.cholesky(matrix).T))
    prior = stats.norm.logpdf(values["location"], scale=2) + stats.halfnorm.logpdf(values["scale"], scale=2)
    expected = prior.sum() - np.log(np.pi**2 / 2) + stats.norm.logpdf(noise).sum() + answers(case, mastery)
    assert log_density(case.model, case.responses, ITEMS | values | {"noise": noise}) == pytest.approx(
        expected, abs=1e-3
    )


def test_free_pinc_and_the_users_priors_have_the_stated_density():
    case, values = Case.of(pincvi.EstimatedBeta(), 20), VALUES["free-pinc"]
    model = pincvi.Model(population=case.model.population, slip_prior=(2, 9), guess_prior={"I02": (3, 7)})
    mastery = np.random.default_rng(0).random((20, 3))
    prior = stats.lognorm.logpdf([*values.values()], 1, 0.25, 0.75).sum() + stats.beta.logpdf(SLIP, 2, 9).sum()
    prior += stats.beta.logpdf(GUESS[1], 3, 7) + np.log(1 - SLIP[1])  # the last is from guess to its share
    expected = prior + stats.beta.logpdf(mastery, *values.values()).sum() + answers(case, mastery)
    assert log_density(model, case.responses, ITEMS | values | {"mastery": mastery}) == pytest.approx(expected)


def test_prior_draws_are_the_two_betas_cut_off_where_they_sum_to_one():
    model = pincvi.Model(population=pincvi.IndependentBeta(), slip_prior=(2, 3), guess_prior=(3, 3))
    torch.manual_seed(0)
    drawn = model.pyro_model(np.ones((1000, 1))).sample_prior()
    slip, guess = np.meshgrid(*2 * [np.arange(0.001, 1, 0.002)])
    density = stats.beta.pdf(slip, 2, 3) * stats.beta.pdf(guess, 3, 3) * (slip + guess < 1)
    expected = [np.average(each, weights=density) for each in (slip, guess)]
    np.testing.assert_allclose([drawn.slip.mean(), drawn.guess.mean()], expected, atol=0.015)


@pytest.mark.filterwarnings("ignore:.*not registered in the param store")
def test_stock_svi_trains_a_dependent_guide_to_a_tight_bound():
    case = Case.of(pincvi.Correlated())
    responses, guide = torch.tensor(case.responses), case.model.pyro_guide(Q)
    sites = {name: torch.tensor(value) for name, value in (ITEMS | VALUES["corr-pinc"]).items()}
    with torch.no_grad():
        guide.mean.copy_(case.program.layout.from_sites(sites))
        guide.log_diagonal.fill_(-20)
    for fixed in (guide.mean, guide.log_diagonal, guide.lower):
        fixed.requires_grad_(False)
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        svi = SVI(case.program, guide, pyro.optim.Adam({"lr": 0.005}), Trace_ELBO())
        for _ in range(200):
            svi.step(responses)
        draws = torch.stack([poutine.trace(guide).get_trace(responses).nodes["noise"]["value"] for _ in range(150)])
    mastery = case.model.population.mastery(draws.detach(), sites)
    assert rms(mastery.mean(0).numpy() - case.truth()[0]) < 0.035


def test_simulated_people_have_the_populations_moments(any_case):
    mastery = pincvi.simulate(Q, model=any_case.model, n=40_000, population=VALUES[any_case.model.name]).mastery
    nodes, weights = any_case.nodes(any_case.constrained)
    np.testing.assert_allclose(mastery.mean(), weights @ nodes[:, :3], atol=4 * 0.5 / 40_000**0.5)
    np.testing.assert_allclose(mastery.cov(), np.cov(nodes[:, :3].T, aweights=weights, ddof=0), atol=0.004)


@pytest.mark.parametrize(
    ("correlation", "message"),
    [
        ([0.9, 0.9, -0.9], "positive semidefinite"),
        (np.triu(np.ones((3, 3))), "symmetric"),
        ([0.1, 0.2], "one for each"),
    ],
)
def test_impossible_correlations_are_refused(correlation, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.simulate(Q, model="corr-pinc", n=5, population={"correlation": correlation})
