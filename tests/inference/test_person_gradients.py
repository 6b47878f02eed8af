"""Every population under both rules, against brute force."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from examples import Case, rms

import pincvi
from pincvi.guides.encoder import new_encoder
from pincvi.inference.integrators import grid
from pincvi.inference.integrators.choosing import choose_integrator
from pincvi.inference.integrators.grid_likelihood import GridLikelihood
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.importance import SampledPosterior
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.inference.stages.svi import train_proposal
from pincvi.numerics.particles import BasePoints


def likelihoods(case, shape):
    program, rng = case.program, np.random.default_rng(0)
    yield GridLikelihood(grid.Grid(program, shape), case.sample), 0.002
    if not program.population.binary:
        encoder, points = new_encoder(program, rng), BasePoints.draw(program.latent_size, 4096, 64, rng, program.device)
        train_proposal(program, encoder, case.constrained, case.sample.signs, 60, rng)
        yield Integrator(program, encoder, points, origin=case.constrained).likelihood(case.sample), 0.05


def test_scores_likelihoods_and_each_persons_gradient_are_the_true_ones(any_case):
    case, constrained = any_case, any_case.constrained
    shape = grid.settled_shape(case.program, constrained[None], case.sample.signs)
    ours, truth = grid.ExactPosterior(case.program, shape, constrained[None])(case.sample.signs), case.truth()
    np.testing.assert_allclose(np.column_stack(ours), np.column_stack(truth), atol=3e-4)

    direction = torch.tensor(np.random.default_rng(0).normal(size=len(constrained)))
    below, above = (case.truth(constrained + step * direction)[2] for step in (-1e-5, 1e-5))
    for likelihood, tolerance in likelihoods(case, shape):
        found = torch.zeros(len(constrained), len(case.responses))
        for block, used, gradients in likelihood.by_person(constrained):
            found[used, block.people] = gradients
        assert rms(direction.float() @ found - torch.tensor((above - below) / 2e-5)) < tolerance
        value, gradient = likelihood(constrained)
        assert value == pytest.approx(truth[2].sum(), abs=3 * tolerance)
        torch.testing.assert_close(gradient.float(), found.sum(1), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("correlation", [0.5, 0.99, 1.0])
def test_few_particles_suffice_however_near_one_the_correlations_are(correlation):
    case, rng = Case.of(pincvi.Correlated()), np.random.default_rng(0)
    program, constrained, signs = case.program, case.constrained, case.sample.signs
    constrained[-3:] = correlation
    encoder = new_encoder(program, rng)
    train_proposal(program, encoder, constrained, signs, 100, rng)
    points = BasePoints.draw(3, 64, 256, rng, program.device)
    mean, sd, log_marginal = SampledPosterior(program, encoder, constrained[None], points)(signs)
    errors = [
        rms(ours.numpy() - true) for ours, true in zip((mean, sd, log_marginal), case.truth(constrained), strict=True)
    ]
    assert np.less(errors, [0.01, 0.01, 0.04]).all()


def test_few_particles_do_not_pass_their_noise_for_information_about_a_betas_shape():
    case, rng = Case.of(pincvi.EstimatedBeta(), people=2000), np.random.default_rng(0)
    program, constrained, signs = case.program, case.constrained, case.sample.signs
    encoder = new_encoder(program, rng)
    train_proposal(program, encoder, constrained, signs, 100, rng)
    chosen = choose_integrator(program, encoder, constrained, signs, (64,), 0, rng)
    prior = 4 * torch.eye(len(constrained))
    exact, ours = (
        (Grouped.single(each).information(case.sample, constrained) + prior).inverse().diagonal().sqrt()
        for each in (chosen, replace(chosen, grid=None))
    )
    assert chosen.grid is not None
    np.testing.assert_allclose(ours, exact, rtol=0.1)
