import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der

from pincvi.numerics.optimisers import Adam, Point, covariance_of, lbfgs


def top_of(function, start, scale, tries):
    def evaluate(position):
        return Point(position, *function(position), covariance_of(scale))

    return lbfgs(evaluate, evaluate(start), tries, lambda here, step: step @ here.gradient < 1e-6).position


def test_adam_takes_torchs_steps_and_leaves_an_unused_parameter_alone():
    ours, theirs, unused = (torch.linspace(-1, 2, 5).requires_grad_() for _ in range(3))
    adam, stock = Adam([ours, unused]), torch.optim.Adam([theirs], 0.1, (0.9, 0.99))
    for _ in range(20):
        stock.zero_grad()
        (ours.cosh() + theirs.cosh()).sum().backward()
        adam.step(0.1)
        stock.step()
    torch.testing.assert_close(ours, theirs)
    assert unused.equal(torch.linspace(-1, 2, 5))


@given(seed=st.integers(0, 2**32), guess=st.floats(0.03, 30))
def test_the_top_of_a_hill_is_found_from_afar_under_a_poor_scale(seed, guess):
    rng = np.random.default_rng(seed)
    top, mixing = torch.tensor(5 * rng.normal(size=6)), torch.tensor(10 * rng.normal(size=(12, 6)))

    def hill(position):
        offset = mixing @ (position - top)
        height = (1 + offset.square()).sqrt()
        return -float(height.sum()), -(offset / height) @ mixing

    found = top_of(hill, 0 * top, guess / 30 * torch.eye(6).double(), 200)
    assert hill(found)[0] == pytest.approx(-12, abs=0.005)


def test_a_curved_valley_is_followed():
    def valley(position):
        return -1000 * rosen(position.numpy()), torch.tensor(-1000 * rosen_der(position.numpy()))

    found = top_of(valley, torch.tensor([-1.2, 1.0]).double(), 1e-3 * torch.eye(2).double(), 100)
    np.testing.assert_allclose(found, 1, atol=0.01)
