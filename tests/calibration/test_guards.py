import pickle
import warnings

import examples
import numpy as np
import pandas as pd
import pytest
from examples import saved, takers

import pincvi
from pincvi.statistics.monitor import Selection

KINDS = ("pinc", "ho-pinc", "dina-nuts", "corr-pinc", "ho-pinc-bank")


def flagged(fit, responses):
    with warnings.catch_warnings(action="ignore", category=pincvi.BatchWarning):
        return fit.score(responses, method="amortized").departures


@pytest.mark.parametrize("kind", ["pinc", "ho-dina"])
def test_too_few_answers_give_no_class_and_change_no_mean(kind, tmp_path):
    plain = pincvi.revise(saved(kind), credit="item_1")
    plain.with_min_answered(3).with_min_answered({"A3": 0}).save(tmp_path / "form.pincvi")
    responses, fit = takers(plain, 90, missing=0.5), pincvi.load(tmp_path / "form.pincvi")
    scores, counts = fit.score(responses), responses.notna().assign(item_1=False).astype(int) @ fit.q
    np.testing.assert_array_equal(scores.to_frame().filter(like="_answered"), counts)
    short = counts < [3, 3, 0, 3, 3]
    assert 0 < short.mean(axis=None) < 0.8
    np.testing.assert_array_equal(scores.classify().isna(), short)
    if kind == "ho-dina":
        np.testing.assert_array_equal(scores.profile.isna(), short)
    assert scores.mean.equals(plain.score(responses).mean)
    assert pickle.loads(pickle.dumps(scores)).to_frame().equals(scores.to_frame())

    pincvi.report(fit, responses, tmp_path / "class.html", by=90 * ["a"])
    assert f"Too few answers ({short['A1'].sum()})." in (tmp_path / "class.html").read_text("utf-8")
    pincvi.report(fit, responses, tmp_path / "one.html", person=short["A1"].idxmax())
    assert "Too few questions using this skill" in (tmp_path / "one.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("least", "message"),
    [(-1, "whole number"), (2.5, "whole number"), ({"B": 1}, "no attribute"), (14, "nobody would")],
)
def test_a_faulty_minimum_is_refused_before_fitting(least, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.fit("no such file", examples.Q, model="pinc", min_answered=least)


@pytest.mark.parametrize("kind", KINDS)
def test_swapped_columns_are_flagged_and_clean_batches_are_not(kind):
    fit = saved(kind)
    for seed, size in enumerate(3 * [100, 300, 2000]):
        responses = takers(fit, size, seed, missing=0.1)
        assert fit.score(responses, method="amortized").departures.empty
    shares = responses.mean()
    easy, hard = shares.idxmax(), shares.idxmin()
    with pytest.warns(pincvi.BatchWarning, match="columns are swapped"):
        found = fit.score(swapped := responses.rename(columns={easy: hard, hard: easy}), method="amortized").departures
    assert set(found.index) == {easy, hard}
    np.testing.assert_allclose(found["observed"][[easy, hard]], shares[[hard, easy]])
    np.testing.assert_allclose(found["expected"], shares[found.index], atol=0.05)
    assert fit.score(swapped, method="amortized", monitor=False).departures.empty


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_wrong_key_a_leak_and_a_shift_are_flagged_but_an_able_class_is_not(kind):
    fit, rng = saved(kind), np.random.default_rng(0)
    responses = takers(fit, 2000).astype(int)
    assert flagged(fit, responses.eval("item_2 = 1 - item_2"))["kind"].to_dict() == {"item_2": "unrelated"}
    leaked = responses.assign(item_14=responses["item_14"] | (rng.random(2000) < 0.3))
    assert flagged(fit, leaked)["kind"].to_dict() == {"item_14": "easier"}
    assert len(flagged(fit, np.roll(responses, 1, 1)))

    items = {name: fit.items[name] for name in ("slip", "guess")}
    cohort = pincvi.simulate(fit.q, model=fit.model, n=6000, population=fit.population, **items)
    order = (cohort.mastery.mean(axis=1) + rng.normal(0, 0.15, 6000)).argsort()
    for some in (order[:2000], order[-2000:]):
        assert flagged(fit, cohort.responses.iloc[some]).empty


def test_answers_that_only_scoring_counts_raise_no_alarm():
    fit = saved("ho-pinc")
    responses = takers(fit, 2000).astype(float)
    responses.iloc[:1200, -2:] = np.nan
    strict = pincvi.revise(fit, credit="item_12").with_coding(trailing=True, scoring={"not_reached": "wrong"})
    assert (strict.score(responses).answered == 15).all()
    assert len(flagged(fit, responses.fillna(0).assign(item_12=1))) > 1


def test_a_folder_is_judged_as_its_table_is_and_records_it(tmp_path):
    fit, folder = saved("ho-pinc"), tmp_path / "parts"
    folder.mkdir()
    responses = takers(fit, 4500).rename_axis("id").astype(int)
    responses.loc[2101:, "item_14"] = 1
    for start in range(0, 4500, 75):  # each too small to judge alone
        responses[start : start + 75].to_parquet(folder / f"{start:04}.parquet")
    with pytest.warns(pincvi.BatchWarning, match="on item 'item_14' .* leaked") as caught:
        found = fit.score_file(folder, tmp_path / "scores.csv")
    assert len(caught) == 1
    pd.testing.assert_frame_equal(found, flagged(fit, responses))
    recorded = pd.DataFrame(pincvi.verify(tmp_path / "scores.csv").record["departures"]).set_index("item")
    pd.testing.assert_frame_equal(recorded, found)


def test_a_clean_file_sorted_by_score_raises_no_alarm(tmp_path, monkeypatch):
    monkeypatch.setattr("pincvi.data.formats.arrow._BATCH_ROWS", 2500)
    fit = saved("ho-pinc")
    responses = takers(fit, 10_000).rename_axis("id")
    responses.iloc[responses.sum(axis=1).argsort()].to_parquet(tmp_path / "ranked.parquet")
    assert fit.score_file(tmp_path / "ranked.parquet", tmp_path / "scores.parquet").empty


def test_the_monitors_sample_is_independent_of_a_simulation_with_the_default_seed():
    fit = saved("dina-nuts")
    responses = takers(fit, 4096)
    sample = Selection(*fit.q.shape)
    sample.add(2 * responses.to_numpy(np.int8) - 1)
    np.testing.assert_allclose((sample.signs > 0).mean(0), responses.astype(float).mean(), atol=0.035)
