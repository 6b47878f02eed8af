"""The tuned kernel against the Pyro program, on the same particles."""

import numpy as np
import pytest
import torch
from examples import Q
from pyro import poutine
from torch.nn.functional import logsigmoid

from pincvi.guides.encoder import Encoder
from pincvi.guides.perceptron import Perceptron
from pincvi.inference.backends.choosing import particle_likelihood
from pincvi.inference.backends.closed_form import Gradient
from pincvi.inference.integrators.louis import louis_information
from pincvi.inference.sample import Block, Sample
from pincvi.inference.stages.svi import surrogate_loss
from pincvi.models.populations.families import Betas
from pincvi.numerics.particles import BasePoints


def pyro_log_weights(case, constrained, latent, log_volume):
    """(node, person), from the Pyro program's own log probabilities."""
    parameters, site = case.program.layout.split(constrained), case.model.population.site
    latent = latent.double()
    value, shift = latent, 0
    if site == "mastery":
        value, shift = latent.sigmoid(), (logsigmoid(latent) + logsigmoid(-latent)).sum(-1)
    share = parameters.guess / (1 - parameters.slip)
    sites = {"slip": parameters.slip, "guess_share": share, **parameters.population, site: value}
    trace = poutine.trace(poutine.condition(case.program, sites)).get_trace(torch.tensor(case.responses))
    trace.compute_log_prob()
    return trace.nodes[site]["log_prob"] + trace.nodes["responses"]["log_prob"] + shift + log_volume


@pytest.fixture
def points(case):
    return BasePoints.draw(case.program.latent_size, 16, 256, np.random.default_rng(0), torch.device("cpu")).window(
        0, 150
    )


@pytest.fixture
def particles(case, points):
    ones = torch.ones(150, case.program.latent_size)
    return points.place(0.3 * ones, 1.2 * ones)


@pytest.fixture
def block(case):
    return Block(slice(0, 150), slice(None), case.sample.signs.T.contiguous(), torch.linspace(0.5, 3, 150))


def test_value_and_gradient_equal_the_pyro_programs(case, block, particles):
    constrained = case.constrained.requires_grad_()
    expected = pyro_log_weights(case, constrained, *particles).logsumexp(0) @ block.weights.double()
    gradient = Gradient(case.program, constrained)
    gradient.add(block, *particles)
    value, slope = gradient.total()
    assert value.item() == pytest.approx(expected.item(), rel=1e-6)
    torch.testing.assert_close(slope, torch.autograd.grad(expected, constrained)[0], rtol=1e-4, atol=1e-4)


def test_louis_identity_gives_the_pyro_programs_hessian(case, block, points, particles):
    def value(constrained):
        return pyro_log_weights(case, constrained, *particles).logsumexp(0) @ block.weights.double()

    ones, sample = torch.ones(150, case.program.latent_size), Sample(case.sample.signs, block.weights)
    likelihood = particle_likelihood(case.program, Betas(), sample, (0.3 * ones, 1.2 * ones), points)
    items = slice(2 * len(Q))
    expected = -torch.autograd.functional.hessian(value, case.constrained)[items, items]
    torch.testing.assert_close(
        louis_information(likelihood, case.constrained)[items, items], expected, rtol=1e-4, atol=2e-3
    )


def test_training_loss_has_the_gradients_of_the_bound_and_of_the_wake_phase(case, points):
    program, sample = case.program, case.sample
    encoder = Encoder(program, Perceptron(program, np.random.default_rng(0)))
    with torch.no_grad():
        last = encoder.network.weights[-1]
        last += 0.1 * torch.tensor(np.random.default_rng(1).normal(size=last.shape))
    position = torch.linspace(-1.5, 0.5, program.layout.size).double().requires_grad_()
    trained = [position, *encoder.parameters()]
    tuned = torch.autograd.grad(surrogate_loss(program, encoder, position, sample.scaled(7), points)[0], trained)

    latent, log_volume = points.place(*encoder.proposal(sample.signs))
    constrained, log_prior = program.layout.constrained_and_log_prior(position)
    log_weights = pyro_log_weights(case, constrained, latent, log_volume)
    site = latent.double().sigmoid() if program.population.site == "mastery" else latent.double()
    guide = program.population.guide(*(each.double() for each in encoder.guide(sample.signs)), {})
    wake = (log_weights.detach().softmax(0) * guide.log_prob(site)).sum() / latent[0].numel()
    plain = torch.autograd.grad(-log_prior - 7 * log_weights.logsumexp(0).sum() - wake, trained)
    torch.testing.assert_close(tuned, plain, rtol=1e-3, atol=2e-5)
