"""The posterior of the global parameters, against answers found without any of its machinery."""

import examples
import numpy as np
import oracle
import pytest
import torch
from examples import Q, rms
from scipy import optimize

import pincvi
from pincvi.calibration.simulation import paper_q
from pincvi.inference.curvature.quadratic import Quadratic
from pincvi.inference.integrators import likelihood


def test_a_tiny_posterior_matches_integration_over_slip_and_guess():
    right, wrong = 9, 3
    middles = (np.arange(1000) + 0.5) / 1000
    slip, share = np.meshgrid(middles, middles)
    guess = (1 - slip) * share
    chance = (guess + 1 - slip) / 2
    weights = chance**right * (1 - chance) ** wrong
    items = pincvi.fit([[1]] * right + [[0]] * wrong, [[1]], model="pinc").items.iloc[0]
    for name, values in (("slip", slip), ("guess", guess)):
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        assert items[name] == pytest.approx(mean, abs=0.1 * sd)
        assert items[f"{name}_sd"] == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize("on_grid", [True, examples.slow(False)])
def test_a_large_fit_is_the_maximum_likelihood_estimate_with_its_standard_errors(on_grid, monkeypatch):
    if not on_grid:
        monkeypatch.setattr("pincvi.inference.integrators.choosing.MAX_GRID_NODES", 0)
        monkeypatch.setattr(likelihood, "GridLikelihood", None)
    responses = examples.simulate("pinc", 300_000, seed=2).responses.to_numpy()
    patterns, counts = (torch.tensor(part).double() for part in np.unique(responses, axis=0, return_counts=True))
    nodes, weights = np.polynomial.legendre.leggauss(4)  # exact, since six items need each attribute
    index = np.indices((4, 4, 4)).reshape(3, -1).T
    product, prior = torch.tensor(oracle.chance((nodes[index] + 1) / 2, Q, 0, 0)), (weights[index] / 2).prod(1)

    def loss(values):
        slip, guess = values.chunk(2)
        right = guess + (1 - slip - guess) * product
        joint = patterns @ right.log().T + (1 - patterns) @ (1 - right).log().T + torch.tensor(np.log(prior))
        return -counts @ joint.logsumexp(1)

    def value_and_gradient(values):
        return [part.numpy() for part in torch.func.grad_and_value(loss)(torch.tensor(values))[::-1]]

    start = np.concatenate([examples.SLIP, examples.GUESS])
    bounds = len(start) * [(0.01, 0.4)]
    best = optimize.minimize(value_and_gradient, start, jac=True, bounds=bounds, options={"ftol": 1e-10}).x
    errors = torch.autograd.functional.hessian(loss, torch.tensor(best)).inverse().diagonal().sqrt().numpy()

    items = examples.posterior(responses, Q, model="pinc").items
    assert rms((items[["slip", "guess"]].to_numpy().T.ravel() - best) / errors) < 0.3
    np.testing.assert_allclose(items[["slip_sd", "guess_sd"]].to_numpy().T.ravel(), errors, rtol=0.1)


def test_a_large_fit_has_the_exact_standard_errors_along_its_ridges():
    """With a third as many people the ridges still curve, and the Hessian's standard errors are not the exact ones."""
    responses = examples.simulate("ho-pinc", 1_000_000, seed=2).responses.to_numpy()
    patterns, counts = (torch.tensor(part).double() for part in np.unique(responses, axis=0, return_counts=True))
    theta, q = torch.linspace(-6, 6, 61).double(), torch.tensor(Q.to_numpy()).double()

    def loss(values):
        slip, guess, slope, intercept = values.split([len(Q), len(Q), 3, 3])
        right = guess + (1 - slip - guess) * ((slope * theta[:, None] - intercept).sigmoid().log() @ q.T).exp()
        return -counts @ (patterns @ right.log().T + (1 - patterns) @ (1 - right).log().T - theta**2 / 2).logsumexp(1)

    found = examples.posterior(responses, Q, model="ho-pinc").parameters
    best = torch.tensor(found["mean"].to_numpy())
    for _ in range(3):
        covariance = torch.autograd.functional.hessian(loss, best).inverse()
        best = best - covariance @ torch.autograd.functional.jacobian(loss, best)
    errors = covariance.diagonal().sqrt().numpy()
    assert rms((found["mean"] - best.numpy()) / errors) < 0.3
    np.testing.assert_allclose(found["sd"], errors, rtol=0.15)


@pytest.mark.usefixtures("unscored")
def test_untaken_rare_and_constant_items_leave_a_large_fit_sound():
    responses = pincvi.simulate(paper_q(), model="ho-pinc", n=60_000, seed=4).responses.astype(float)
    responses["item_1"], responses["item_3"], responses["item_4"] = np.nan, 1, 0
    responses.loc[41:, "item_2"] = np.nan
    with pytest.warns(pincvi.FitWarning, match="took item") as caught:
        fit = pincvi.fit(responses, paper_q(), model="ho-pinc", seed=4)
    assert fit.converged
    messages = " ".join(str(warning.message) for warning in caught)
    for expected in ("Nobody took item 'item_1'", "item 'item_3' got it right", "item 'item_4' got it wrong"):
        assert expected in messages
    prior = [1 / 2, 12**-0.5, 1 / 4, 7**0.5 / 12]
    np.testing.assert_allclose(fit.items.loc["item_1"], prior, atol=0.15 * prior[1])  # they come from draws of HMC
    truth = np.concatenate([np.full(5, 1.5), np.linspace(-1, 1, 5)])
    assert ((fit.population["mean"] - truth).abs() < 4 * fit.population["sd"]).all()


def test_flattening_spares_a_parameter_tied_to_one_at_its_bound():
    information = torch.tensor([[1e4, 2e4], [2e4, 400.0]]).double()
    concave = Quadratic(torch.zeros(2), torch.tensor([-6e4, 0.0]), information).concave().information
    assert torch.linalg.eigvalsh(concave).min() > -1e-6
    assert concave[1, 1] == pytest.approx(400, rel=1e-3)
