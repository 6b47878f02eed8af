import numpy as np
import pytest
import torch
from scipy import special, stats

from pincvi.numerics import quadrature
from pincvi.numerics.nodes import WeightedNodes, normalise
from pincvi.numerics.particles import BasePoints

CPU = torch.device("cpu")


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.5, 0.5), (0.1, 3), (100, 20)])
def test_gauss_rule_is_exact_up_to_its_degree(a, b):
    nodes, log_weights = quadrature.gauss_beta(4, a, b)
    powers = np.arange(8)
    exact = np.exp(special.betaln(a + powers, b) - special.betaln(a, b))
    np.testing.assert_allclose(np.exp(log_weights) @ nodes[:, None] ** powers, exact, rtol=1e-10)


def test_product_rule_integrates_a_product():
    nodes, log_weights = quadrature.product([quadrature.gauss_beta(2, 1, 1), quadrature.equally_spaced(49, 6)])
    integrand = nodes[:, 0] ** 3 * nodes[:, 1] ** 2 * stats.norm.pdf(nodes[:, 1])
    assert np.exp(log_weights) @ integrand == pytest.approx(1 / 4, rel=1e-6)


def test_particles_integrate_a_density_that_they_are_not_centred_on():
    points = BasePoints.draw(2, 1024, 4, np.random.default_rng(0), CPU)
    latent, log_volume = points.place(torch.tensor([[0.0, 1.0]]).repeat(4, 1), torch.tensor([[1.0, 2.0]]).repeat(4, 1))
    target = torch.distributions.Normal(torch.tensor([0.5, 0.0]), torch.tensor([0.7, 1.5]))
    nodes = WeightedNodes(*normalise(target.log_prob(latent).sum(-1) + log_volume))
    mean, sd = nodes.moments(latent)
    np.testing.assert_allclose(nodes.log_marginal, 0, atol=0.005)
    np.testing.assert_allclose(mean, target.mean.expand(4, 2), atol=0.01)
    np.testing.assert_allclose(sd, target.stddev.expand(4, 2), atol=0.01)


def test_windows_of_points_wrap_round():
    points = BasePoints.draw(1, 2, 4, np.random.default_rng(0), CPU)
    assert torch.equal(points.window(7, 3).offsets, points.offsets[..., [3, 0, 1]])


def test_each_draw_gets_equal_weight_whatever_its_likelihood():
    weights, log_marginal = normalise(torch.tensor([[1.0], [3.0], [30.0], [10.0]]).log() - 200, draws=2)
    np.testing.assert_allclose(weights[:, 0], [1 / 8, 3 / 8, 3 / 8, 1 / 8], rtol=1e-4)
    assert log_marginal.item() == pytest.approx(np.log((4 + 40) / 2) - 200)
