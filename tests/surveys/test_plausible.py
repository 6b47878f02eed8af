"""Plausible values and summaries of people who differ from the calibration's."""

import examples
import numpy as np
import pandas as pd
import pytest
from examples import GUESS, INTERCEPT, SLIP, SLOPE, Q

import pincvi

ABLER = {
    "pinc": ("free-pinc", {"a": 2.08, "b": 1}),
    "ho-pinc": ("ho-pinc", {"slope": SLOPE, "intercept": INTERCEPT - 0.8 * SLOPE}),
}


def abler(fit, n, seed=1):
    model, population = ABLER[fit.model.name]
    return pincvi.simulate(Q, model=model, n=n, slip=SLIP, guess=GUESS, population=population, seed=seed)


def test_a_new_cohort_is_not_shrunk_towards_the_old(fit):
    cohort = abler(fit, 4000)
    truth, summary = cohort.mastery.mean(), pincvi.summarise(fit, cohort.responses, count=20).loc["(all)"]
    assert (truth - fit.score(cohort.responses).mean.mean()).mean() > 0.025
    assert ((summary["mean"] - truth) / summary["se"]).abs().max() < 3
    assert summary["se"][Q.columns].max() < 0.02  # ho-pinc's intercepts alone, whose SDs are up to 0.09, give 0.015
    values = fit.plausible_values(cohort.responses, count=20)
    for name in summary.index:
        assert values.filter(regex=f"^{name}_pv").mean(axis=None) == pytest.approx(summary["mean"][name], abs=1e-6)
    if "theta" in summary.index:  # on the calibration's scale
        assert summary["mean"]["theta"] == pytest.approx(0.8, abs=3 * summary["se"]["theta"])


def test_groups_that_the_fit_did_not_know_get_populations_of_their_own(fit):
    usual, able = examples.simulate(fit.model, 2000, seed=2), abler(fit, 1000)
    responses = pd.concat([usual.responses.assign(kind="a"), able.responses.assign(kind="b")], ignore_index=True)
    summary = pincvi.summarise(fit, responses, group="kind", count=5).loc["b"].loc[Q.columns]
    assert (
        abs(summary["difference"] - (able.mastery.mean() - usual.mastery.mean())) < 3 * summary["difference_se"]
    ).all()
    assert (summary["difference"] > 5 * summary["difference_se"]).all()


def test_the_sampling_error_allows_for_measurement_and_for_clusters(fitted):
    """Four copies of everyone, clustered by person, say no more than one does."""
    fit = fitted("ho-pinc")
    cohorts = [abler(fit, 400, seed).responses for seed in range(30)]
    summaries = [pincvi.summarise(fit, each, count=4) for each in cohorts]
    spread = pd.concat([each["mean"] for each in summaries], axis=1).std(axis=1)
    np.testing.assert_allclose(np.mean([each["sampling_se"] for each in summaries], 0), spread, rtol=0.3)
    copies = pincvi.summarise(fit, np.tile(cohorts[0], (4, 1)), cluster=np.tile(cohorts[0].index, 4), count=4)
    np.testing.assert_allclose(copies["sampling_se"], summaries[0]["sampling_se"], rtol=0.12)


def test_noise_is_independent_between_files_and_repeatable(fit, tmp_path, monkeypatch):
    monkeypatch.setattr("pincvi.calibration.examinees._PIECE", 1500)
    first, second = (examples.simulate(fit.model, 4000, seed=seed).responses for seed in (1, 2))
    one, other, renamed = (fit.plausible_values(each, count=1) for each in (first, second, first.rename("p{}".format)))
    assert one.corrwith(other).abs().max() < 0.055
    left = [each.to_numpy()[:, :3] - fit.score(first).mean.to_numpy() for each in (one, renamed)]
    assert abs(np.corrcoef(left[0][:, 0], left[1][:, 0])[0, 1]) < 0.055
    first.to_csv(tmp_path / "first.csv")
    np.testing.assert_array_equal(
        fit.plausible_values(tmp_path / "first.csv", count=2), fit.plausible_values(first, count=2)
    )


def test_a_bank_follows_its_new_cohort_too(calibrated):
    (bank, fit), rng = calibrated("pinc"), np.random.default_rng(0)
    cohort = pincvi.simulate(bank.q, model="free-pinc", n=800, population={"a": 3, "b": 1}, **dict(bank.truth.items()))
    summary = pincvi.summarise(fit, cohort.responses.mask(rng.random(cohort.responses.shape) < 0.9), count=3)
    np.testing.assert_allclose(summary["mean"], cohort.mastery.mean(), atol=0.035)


def test_a_group_without_answers_is_named(fitted):
    responses = examples.simulate("ho-pinc", 30).responses.astype(float).assign(room=10 * ["a", "b", "c"])
    responses.loc[responses["room"] == "b", Q.index] = np.nan
    with pytest.raises(pincvi.InputError, match="Nobody in group 'b' has both an answer"):
        pincvi.summarise(fitted("ho-pinc"), responses, group="room")
