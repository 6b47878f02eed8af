"""Item banks: sparse designs with too many items for a dense covariance."""

import pickle

import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from designs import Bank, item_errors, random_q
from examples import BINARY_MODELS, MODELS, rms

import pincvi
from pincvi.guides.low_rank import BlockLowRankNormal


def first_people(bank, count):
    rows = bank.responses[bank.responses["person"] <= count]
    return rows, rows.pivot(index="person", columns="item", values="response").reindex(columns=bank.q.index)


@pytest.mark.parametrize("model", MODELS + BINARY_MODELS)
def test_items_are_recovered_with_honest_uncertainty(model, calibrated):
    bank, fit = calibrated(model)
    assert fit.converged
    assert 0.85 < rms(item_errors(fit.items, bank.truth)) < 1.15
    lower, upper = (fit.item_intervals(0.9).filter(like=end).to_numpy() for end in ("lower", "upper"))
    assert 0.85 < ((lower < bank.truth) & (bank.truth < upper)).mean(axis=None) < 0.95


@pytest.mark.parametrize("model", MODELS + BINARY_MODELS)
def test_scores_match_brute_force(model, calibrated):
    bank, fit = calibrated(model)
    long, wide = first_people(bank, 100)
    mean, sd, _ = oracle.posterior_under(fit, wide)
    for method in ("auto", "amortized", "refined"):
        scores = fit.score(long, method=method)
        assert rms(scores.mean - mean[:, :3]) < 0.005
        assert rms(scores.sd - sd[:, :3]) < 0.005
        assert (scores.answered == 20).all()
        np.testing.assert_allclose(fit.score(wide, method=method).mean, scores.mean, atol=1e-6)
        np.testing.assert_allclose(fit.score(wide[7:8], method=method).mean, scores.mean[7:8], atol=1e-5)


def test_slopes_are_not_dragged_along_the_ridge_by_hundreds_of_items(calibrated):
    """The same bank, fitted as a form with a dense covariance, takes ten times as long to give these values."""
    slopes, dense = calibrated("ho-pinc")[1].population.query("parameter == 'slope'"), [1.344, 1.474, 1.525]
    np.testing.assert_allclose(slopes["mean"], dense, atol=0.05)
    np.testing.assert_allclose(slopes["sd"], [0.062, 0.060, 0.057], rtol=0.15)


@pytest.mark.parametrize("model", ["pinc", examples.slow("ho-pinc"), *BINARY_MODELS])
def test_a_form_fitted_as_a_bank_agrees_with_its_own_fit(model, fitted, monkeypatch):
    """Thirteen items that everyone takes are the worst case for messages, and for leaving out items' correlations."""
    form = fitted(model)
    monkeypatch.setattr("pincvi.inference.plan._CROWDED_BANK_ITEMS", 0)
    bank = examples.posterior(examples.simulate(model, 20_000).responses, examples.Q, model=model)
    assert isinstance(bank._contents.calibration.guide, BlockLowRankNormal)
    assert rms(examples.apart(bank, form)) < 0.5


@pytest.mark.parametrize("model", MODELS + BINARY_MODELS)
def test_a_bank_is_saved_and_pickled_whole(model, calibrated, tmp_path):
    bank, fit = calibrated(model)
    long = first_people(bank, 50)[0]
    fit.save(tmp_path / "bank.pincvi")
    for other in (pincvi.load(tmp_path / "bank.pincvi"), pickle.loads(pickle.dumps(fit))):
        assert other.parameters.equals(fit.parameters)
        assert other.item_intervals().equals(fit.item_intervals())
        assert other.score(long).to_frame().equals(fit.score(long).to_frame())


@pytest.mark.parametrize("model", MODELS)
def test_draws_have_the_reported_means_and_sds(model, calibrated):
    fit = calibrated(model)[1]
    slip = fit.to_datatree().posterior["slip"]
    assert rms((slip.mean(["chain", "draw"]).values - fit.items["slip"]) / fit.items["slip_sd"]) < 0.05
    assert rms(slip.std(["chain", "draw"]).values / fit.items["slip_sd"] - 1) < 0.05


@pytest.fixture(scope="module")
def wide_bank():
    """Beyond a form's limits, with one item that nobody took."""
    bank = Bank.simulate("pinc", 4000, 1200, 60, 30)
    with pytest.warns(pincvi.FitWarning, match="Nobody took item 'item_1'"):
        return bank, pincvi.fit(bank.responses.query("item != 'item_1'"), bank.q, model="pinc")


def test_an_item_that_nobody_took_gets_what_was_learned_from_the_others(wide_bank):
    bank, fit = wide_bank
    truth = bank.truth.agg(["mean", "std"]).T.to_numpy().ravel()
    np.testing.assert_allclose(fit.items.loc["item_1"], truth, atol=0.015)


def test_a_short_form_of_a_bank_is_scored_on_its_own_items(wide_bank):
    fit = wide_bank[1]
    scores = fit.score(pd.DataFrame({"item_2": [1, None]}), allow_subset=True)
    slip, guess = fit.items.loc["item_2", ["slip", "guess"]]
    after_one_right = (guess / 2 + (1 - slip - guess) / 3) / (guess + (1 - slip - guess) / 2)
    expected = np.full((2, 60), 0.5)
    expected[0, 1] = after_one_right
    np.testing.assert_allclose(scores.mean, expected, atol=1e-4)
    assert scores.answered.tolist() == [1, 0]


def test_work_that_needs_a_dense_covariance_is_refused(wide_bank):
    bank, fit = wide_bank
    for call in (
        fit.pyro_guide,
        lambda: pincvi.validate(fit, bank.responses),
        lambda: pincvi.compare(fit, bank.responses),
        lambda: pincvi.fit(bank.responses, bank.q, model="pinc", method="nuts"),
    ):
        with pytest.raises(pincvi.InputError, match="at most 1,000 items and 50 attributes"):
            call()


def test_a_crowd_with_many_attributes_is_scored_by_messages(tmp_path):
    q = random_q(32, 8)
    responses = pincvi.simulate(q, model="pinc", n=20_000, seed=4).responses
    pincvi.fit(responses, q, model="pinc").save(tmp_path / "form.pincvi")
    fit = pincvi.load(tmp_path / "form.pincvi")
    assert type(fit._scorer.encoder.network).__name__ == "MessagePassing"
    assert rms(item_errors(fit.items, 0.1)) < 1.3
    amortized, refined = (fit.score(responses[:300], method=method).mean for method in ("amortized", "refined"))
    assert rms(amortized - refined) < 0.007
