"""Integration over people, on a grid and by particles, against brute force."""

from dataclasses import replace

import numpy as np
import oracle
import pytest
import torch
from examples import GUESS, SLIP, Case, Q, rms

import pincvi
from pincvi.guides.encoder import Encoder
from pincvi.guides.perceptron import Perceptron
from pincvi.inference.integrators import grid
from pincvi.inference.integrators.grid_likelihood import GridLikelihood
from pincvi.inference.integrators.importance import SampledPosterior
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.inference.integrators.louis import louis_information
from pincvi.kernels.launching import using
from pincvi.numerics.particles import BasePoints


def exact(case, draws):
    shape = grid.settled_shape(case.program, draws, case.sample.signs)
    return [part.numpy() for part in grid.ExactPosterior(case.program, shape, draws)(case.sample.signs)]


def untrained(case, count, sets):
    rng = np.random.default_rng(0)
    encoder = Encoder(case.program, Perceptron(case.program, rng))
    return encoder, BasePoints.draw(case.program.latent_size, count, sets, rng, torch.device("cpu"))


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.5, 0.5), (2.5, 1.5)])
@pytest.mark.parametrize(("backend", "rounding"), [("torch", 1e-9), ("numba", 2e-6)])  # float64 and float32
def test_gauss_grid_is_exact_to_rounding(a, b, backend, rounding):
    case = Case.of(pincvi.IndependentBeta(a=a, b=b))
    with using(backend):
        found = np.column_stack(exact(case, case.constrained[None]))
    np.testing.assert_allclose(found, np.column_stack(case.truth()), atol=rounding)


def test_theta_grid_is_refined_until_it_follows_steep_slopes():
    case = Case.of(pincvi.HigherOrder())
    steep = case.constrained
    steep[-6:-3] = 12.0
    truth = np.column_stack(case.truth(steep))
    np.testing.assert_allclose(np.column_stack(exact(case, steep[None])), truth, atol=2e-4)
    coarsest = grid.ExactPosterior(case.program, case.model.population.grid_shape(None, 0), steep[None])
    assert np.abs(coarsest(case.sample.signs)[0].numpy() - truth[:, :4]).max() > 2e-3


@pytest.mark.parametrize("slab", [1, 2**22])
def test_draws_of_the_parameters_make_an_equal_mixture(case, slab, monkeypatch):
    monkeypatch.setattr(grid, "_SLAB", slab)
    draws = torch.stack([case.constrained, 1.5 * case.constrained])
    means, sds, log_marginals = (np.array(part) for part in zip(*map(case.truth, draws), strict=True))
    truth = means.mean(0), np.sqrt((sds**2).mean(0) + means.var(0)), np.log(np.exp(log_marginals).mean(0))
    np.testing.assert_allclose(np.column_stack(exact(case, draws)), np.column_stack(truth), atol=2e-4)

    encoder, points = untrained(case, 2**14, 1)
    sampled = SampledPosterior(case.program, encoder, draws, points)(case.sample.signs)
    assert all(rms(ours.numpy() - true) < 0.003 for ours, true in zip(sampled, truth, strict=True))


def test_thinned_grid_is_smaller_and_nearly_as_good(monkeypatch):
    monkeypatch.setattr(grid, "_CHEAP_NODES", 0)
    case = Case.of(pincvi.IndependentBeta())
    arguments = case.program, case.constrained[None], case.sample.signs, (5, 5, 5)
    assert grid.thinned_shape(*arguments, most_nodes=20, rmse=0.0025) is None
    shape = grid.thinned_shape(*arguments, most_nodes=100, rmse=0.0025)
    assert np.prod(shape) <= 100
    mean = grid.ExactPosterior(case.program, shape, case.constrained[None])(case.sample.signs)[0]
    np.testing.assert_allclose(mean, case.truth()[0], atol=0.01)


def test_a_grid_too_large_is_refused_naming_the_alternative():
    program = pincvi.Model(population=pincvi.IndependentBeta()).pyro_model(np.tile(np.eye(40), (5, 1)))
    with pytest.raises(pincvi.InputError, match=r"grid of over 10\^24 nodes.*'refined'"):
        grid.Grid(program, program.population.grid_shape(program.q, 0))


@pytest.mark.parametrize("on_grid", [True, False])
def test_gradient_and_information_are_the_true_likelihoods(case, on_grid):
    program, constrained = case.program, case.constrained
    shared = grid.Grid(program, grid.settled_shape(program, constrained[None], case.sample.signs)) if on_grid else None
    integrator = Integrator(program, *untrained(case, 2048, 256), shared)
    direction = torch.tensor(np.random.default_rng(0).normal(size=len(constrained)))
    below, at, above = (case.truth(constrained + step * direction)[2].sum() for step in (-1e-4, 0, 1e-4))
    value, gradient = integrator.likelihood(case.sample)(constrained)
    information = integrator.information(case.sample, constrained)
    assert value == pytest.approx(at, abs=0.003 if on_grid else 0.3)
    assert gradient @ direction == pytest.approx((above - below) / 2e-4, abs=0.01 if on_grid else 0.5)
    assert direction @ information @ direction == pytest.approx((2 * at - above - below) / 1e-8, rel=0.005)


def test_a_missing_answer_whose_chance_is_one_half_leaves_the_information_finite(binary_case):
    program, constrained = binary_case.program, binary_case.constrained.clone()
    constrained[program.items : 2 * program.items] = 0.5
    profiles = grid.Grid(program, program.population.grid_shape(program.q, 0))
    assert not binary_case.sample.complete
    assert louis_information(GridLikelihood(profiles, binary_case.sample), constrained).isfinite().all()
    nobody = binary_case.sample.without(torch.arange(program.items))
    assert louis_information(GridLikelihood(profiles, nobody), constrained)[: 2 * program.items].abs().max() == 0


def test_the_oracle_gives_the_closed_form_for_one_item():
    mean, _, log_marginal = oracle.posterior([[1]], Q[:1], SLIP[0], GUESS[0], oracle.beta_nodes(3))
    span = 1 - SLIP[0] - GUESS[0]
    assert np.exp(log_marginal[0]) == pytest.approx(GUESS[0] + span / 2)
    assert mean[0] == pytest.approx([(GUESS[0] / 2 + span / 3) / (GUESS[0] + span / 2), 0.5, 0.5])


@pytest.mark.parametrize("gaps", [True, False])
def test_the_log_likelihood_of_ten_million_people_is_smooth_to_a_fraction_of_a_nat(binary_case, gaps):
    case = binary_case if gaps else replace(binary_case, responses=np.nan_to_num(binary_case.responses))
    program, weight = case.program, 10**7 / len(case.responses)
    profiles = grid.Grid(program, program.population.grid_shape(program.q, 0))
    likelihood = GridLikelihood(profiles, case.sample.scaled(weight))
    draws = case.constrained.repeat(16, 1)
    draws[:, : 2 * program.items] += torch.tensor(np.random.default_rng(0).normal(0, 1e-3, (16, 2 * program.items)))
    errors = likelihood.at(draws)[0].numpy() - [weight * case.truth(draw)[2].sum() for draw in draws]
    assert errors.std() < 0.3
