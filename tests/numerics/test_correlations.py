import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch.distributions import biject_to

from pincvi.numerics import correlations
from pincvi.numerics.correlations import UniformCorrelations


@given(arrays(float, st.sampled_from([1, 3, 10]), elements=st.floats(-2, 2)))
def test_any_real_vector_is_one_correlation_matrix_with_the_stated_jacobian(real):
    real, transform = torch.tensor(real), biject_to(UniformCorrelations.support)
    pairs = transform(real)
    assert torch.linalg.eigvalsh(correlations.matrix(pairs))[0] > 0
    torch.testing.assert_close(transform.inv(pairs), real, atol=1e-5, rtol=0)
    jacobian = torch.autograd.functional.jacobian(transform, real)
    torch.testing.assert_close(transform.log_abs_det_jacobian(real, pairs), jacobian.slogdet()[1])


@pytest.mark.parametrize(("pairs", "volume"), [(1, 2), (3, np.pi**2 / 2), (6, 32 * np.pi**2 / 27)])
def test_the_uniform_density_is_one_over_the_volume(pairs, volume):
    zeros = torch.zeros(pairs).double()
    assert UniformCorrelations(zeros).log_prob(zeros).exp().item() == pytest.approx(1 / volume)


def test_every_uniform_correlation_has_the_known_variance():
    torch.manual_seed(0)
    np.testing.assert_allclose(UniformCorrelations(torch.zeros(10)).sample([40_000]).var(0), 1 / 6, rtol=0.03)


def test_a_singular_matrix_has_a_root_in_single_precision():
    root = correlations.root(torch.ones(45))
    torch.testing.assert_close(root @ root.T, torch.ones(10, 10), atol=2e-5, rtol=0)
