import examples
import numpy as np
import oracle
import pytest
import torch
from examples import Q

import pincvi
from pincvi.guides.encoder import Encoder
from pincvi.guides.perceptron import Perceptron
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.numerics.particles import BasePoints
from pincvi.statistics.deviance import conditional_deviance


def brute_force(case, draws):
    """The deviance's mean and variance, and each item's −2LCPO."""
    means, variances, inverses = [], [], []
    right, wrong = case.responses == 1, case.responses == 0
    for constrained in draws.numpy():
        values, prior = case.nodes(constrained)
        chance = oracle.chance(values, Q, constrained[:13], constrained[13:26])
        log_likelihood = right @ np.log(chance).T + wrong @ np.log1p(-chance).T
        weights = prior * np.exp(log_likelihood)
        weights /= weights.sum(1, keepdims=True)
        mean = (weights * log_likelihood).sum(1)
        means.append(-2 * mean.sum())
        variances.append(4 * ((weights * log_likelihood**2).sum(1) - mean**2).sum())
        inverses.append(np.where(right, weights @ (1 / chance), np.where(wrong, weights @ (1 / (1 - chance)), 1)))
    return np.mean(means), np.mean(variances) + np.var(means), 2 * np.log(np.mean(inverses, 0)).sum(0)


@pytest.mark.parametrize(
    ("population", "shape"),
    [
        (pincvi.IndependentBeta(), (8, 8, 8)),
        (pincvi.IndependentBeta(), None),
        (pincvi.HigherOrder(), (97,)),
        (pincvi.Saturated(), (2, 2, 2)),
        (pincvi.HigherOrderBinary(), (2, 2, 2)),
    ],
)
def test_conditional_indices_match_brute_force(population, shape):
    case, rng = examples.Case.of(population), np.random.default_rng(0)
    program, draws = case.program, case.constrained.repeat(3, 1)
    draws[:, :26] *= torch.tensor([[0.3], [1.0], [2.0]])
    points = BasePoints.draw(program.latent_size, 2048, 16, rng, torch.device("cpu"))
    integrator = Integrator(program, Encoder(program, Perceptron(program, rng)), points, shape and Grid(program, shape))
    found, (mean, variance, by_item) = (
        conditional_deviance(integrator, case.sample.signs, draws),
        brute_force(case, draws),
    )
    assert found.mean == pytest.approx(mean, abs=0.3)
    assert found.variance == pytest.approx(variance, rel=0.005)
    np.testing.assert_allclose(found.by_item, by_item, atol=0.1)


@pytest.fixture(scope="module")
def rivals(small):
    responses, fit = small("ho-dina")
    with pytest.warns(pincvi.FitWarning, match="does not suit these people"):
        return responses, [fit, pincvi.fit(responses, Q, model="pinc")]


def test_held_out_people_are_predicted_and_differences_are_paired(rivals):
    (responses, fits), unseen = rivals, examples.simulate("ho-dina", 500, missing=0.1, seed=9).responses
    table = pincvi.compare(fits, responses, held_out=unseen, draws=16).held_out
    true, other = (oracle.posterior_under(fit, unseen)[2] for fit in fits)
    np.testing.assert_allclose(table["per_person"], [true.mean(), other.mean()], atol=0.02)
    assert table.loc["ho-dina", ["difference", "difference_se"]].tolist() == [0, 0]
    assert table.loc["pinc", "difference"] == pytest.approx((other - true).sum(), rel=0.05)
    assert table.loc["pinc", "difference_se"] == pytest.approx((other - true).std() * 500**0.5, rel=0.05)


@pytest.mark.usefixtures("hurried")
def test_cross_validation_loses_about_the_number_of_parameters(rivals):
    responses, (fit, _) = rivals
    result = pincvi.compare({"mine": fit}, responses, folds=3, draws=16)
    loss = result.marginal.loc["mine", "log_likelihood"] - result.held_out.loc["mine", "log_likelihood"]
    assert 32 / 2 < loss < 2 * 32


def test_marginal_indices_are_at_the_maximum(rivals):
    responses, fits = rivals
    table = pincvi.compare(fits, responses, draws=16).marginal
    gains = table["log_likelihood"] - [oracle.posterior_under(fit, responses)[2].sum() for fit in fits]
    assert table["parameters"].tolist() == [32, 26]
    assert ((gains > 0) & (gains < table["parameters"])).all()
    np.testing.assert_allclose(table["AIC"], -2 * table["log_likelihood"] + [64, 52])
    np.testing.assert_allclose(table["BIC"], -2 * table["log_likelihood"] + np.log(600) * np.array([32, 26]))


def test_the_order_of_people_and_empty_rows_change_nothing(rivals):
    responses, (fit, _) = rivals
    shuffled = responses.sample(frac=1, random_state=0).reindex(columns=Q.index[::-1])
    shuffled.loc[0] = np.nan
    one, other = (pincvi.compare([fit, fit], table, draws=16).to_frame() for table in (responses, shuffled))
    assert list(one.index) == ["ho-dina (1)", "ho-dina (2)"]
    np.testing.assert_allclose(one, other, rtol=1e-4)


def test_indices_that_would_mislead_are_refused(rivals):
    responses, fits = rivals
    changed = responses.copy()
    changed.iloc[0] = 1 - changed.iloc[0]
    for arguments, options, message in [
        ((fits, changed), {}, "not the ones that the ho-dina model was fitted to"),
        ((fits, responses), {"held_out": responses}, "the ones that were fitted"),
        ((fits, responses), {"held_out": responses[:100]}, "the ones that were fitted"),
        ((fits, responses), {"held_out": changed[:1]}, "no standard error"),
        ((fits, responses), {"held_out": changed, "folds": 2}, "Choose one"),
        ((fits, responses), {"folds": 601}, "fewer folds"),
        (([], responses), {}, "no fit to compare"),
        ((["form.pincvi"], responses), {}, "Expected a Fit .* but got a str"),
    ]:
        with pytest.raises(pincvi.InputError, match=message):
            pincvi.compare(*arguments, **options)


def test_one_attribute_has_one_free_share_and_fits_must_name_their_items_alike():
    q = Q.iloc[[0, 3, 6], :1]
    responses = pincvi.simulate(q, model="dina", n=300).responses
    with torch.inference_mode():  # which a caller may well be in
        fits = [pincvi.fit(responses, q, model=model) for model in examples.BINARY_MODELS]
        table = pincvi.compare(fits, responses, draws=2).marginal
    assert table["parameters"].tolist() == [7, 7]
    assert table["AIC"].iloc[0] == pytest.approx(table["AIC"].iloc[1], abs=0.1)
    with pytest.raises(pincvi.InputError, match="do not share the items 'i01'"):
        pincvi.compare([fits[0], pincvi.fit(responses.to_numpy(), q.to_numpy(), model="dina")], responses)
