"""Weights, groups, anchors and the checks on a bank. A form's limit is lowered, so that a small bank is beyond it."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from designs import Bank, item_errors, masteries, sitting
from examples import rms
from scipy import sparse

import pincvi
from pincvi.calibration.model import as_model
from pincvi.numerics.answers import Answers
from pincvi.numerics.seeding import Reservoir
from pincvi.statistics.pair_sums import BankPairs, FormPairs

PEOPLE, GIVEN, FAULTY = 4000, 20, "item_7"
BANK = Bank.simulate("pinc", PEOPLE, 120, 3, GIVEN)


@pytest.fixture(autouse=True)
def _small_forms(monkeypatch):
    monkeypatch.setattr("pincvi.inference.plan.MAX_FORM_ITEMS", 100)


def people(model, count, seed, abler=False):
    """The abler are drawn with a chance that rises with their mastery."""
    pool = masteries(model, 4 * count, 3, seed)
    kept = np.random.default_rng([seed, 2]).random(len(pool)) < 1 - 0.7 * abler * (1 - pool.mean(1))
    return pool[kept][:count]


def answers(mastery, seed, drift=0.0, first=1):
    truth = BANK.truth.assign(guess=BANK.truth["guess"] + drift * (BANK.q.index == FAULTY))
    table = sitting(BANK.q, truth, mastery, GIVEN, np.random.default_rng([seed, 1]))
    return table.assign(person=table["person"] + first - 1)


@pytest.fixture
def plain(shared):
    def fit(model):
        responses = answers(people(model, PEOPLE, 0), 0)
        return responses, shared(f"small bank {model}", lambda: pincvi.fit(responses, BANK.q, model=model))

    return fit


@pytest.mark.parametrize("model", ["pinc", "ho-dina"])
def test_weights_undo_a_sample_that_favours_masters(model):
    pool = people(model, 3 * PEOPLE, 1)
    chance = np.where(pool.mean(1) > 0.5, 1, 0.25)
    rows = np.flatnonzero(np.random.default_rng(1).random(len(pool)) < chance)[:PEOPLE]
    fit = pincvi.fit(answers(pool[rows], 1), BANK.q, model=model, weights=1 / chance[rows])
    assert fit.converged
    assert fit.provenance["plan"]["curvature"] == "blocks plus low rank"
    assert 0.8 < rms(item_errors(fit.items, BANK.truth)) < 1.25


@pytest.mark.parametrize("model", ["pinc", "dina"])
def test_clusters_of_copies_count_as_one_person_each(model):
    # A learned prior would take the copies' errors for differences between the items, and lean on itself less.
    responses, model = answers(people(model, PEOPLE, 0), 0), replace(as_model(model), item_prior="uniform")
    fit = pincvi.fit(responses, BANK.q, model=model)
    copies = pd.concat([responses, responses.assign(person=responses["person"] + PEOPLE)])
    clustered = pincvi.fit(copies, BANK.q, model=model, cluster=np.tile(np.arange(PEOPLE), 2))
    assert (clustered.parameters["sd"] / fit.parameters["sd"]).median() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("model", ["pinc", "dina"])
def test_a_linked_cohort_shows_its_growth_and_releases_the_anchor_that_drifted(model, plain, tmp_path):
    later = people(model, PEOPLE, 2, abler=True)
    with pytest.warns(pincvi.FitWarning, match=f"Anchor '{FAULTY}' drifted"):
        linked = pincvi.fit(answers(later, 2, drift=0.4), BANK.q, model=model, anchors=plain(model)[1])
    assert linked.drift.index[~linked.drift["held"]].tolist() == [FAULTY]
    assert linked.items.drop(FAULTY)["slip"].equals(plain(model)[1].items.drop(FAULTY)["slip"])
    growth = linked.growth.loc["1"].loc["mastery"]
    np.testing.assert_allclose(growth["change"], later.mean(0) - people(model, PEOPLE, 0).mean(0), atol=0.025)
    assert growth["se"].between(0.004, 0.02).all()
    linked.save(tmp_path / "linked.pincvi")
    assert pincvi.load(tmp_path / "linked.pincvi").growth.equals(linked.growth)


def test_groups_get_their_means_their_own_scores_and_tests_of_the_items(tmp_path):
    first, second = people("ho-dina", PEOPLE, 3), people("ho-dina", PEOPLE, 4, abler=True)
    responses = pd.concat([answers(first, 3), answers(second, 4, drift=0.3, first=PEOPLE + 1)])
    group = pd.Series(np.repeat(["a", "b"], PEOPLE), range(1, 2 * PEOPLE + 1))
    pincvi.fit(responses, BANK.q, model="ho-dina", group=group).save(tmp_path / "groups.pincvi")
    fit = pincvi.load(tmp_path / "groups.pincvi")
    np.testing.assert_allclose(fit.group_means.loc["b", "difference"], second.mean(0) - first.mean(0), atol=0.015)
    assert fit.functioning.query("adjusted_p < 0.01").index.tolist() == [("b", FAULTY)]
    few = responses[: 50 * GIVEN]
    as_a, as_b = (fit.score(few, group=np.repeat(label, 50)).mean for label in "ab")
    assert (as_b - as_a).mean().min() > 0


def test_too_many_groups_for_the_size_of_a_bank_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("pincvi.inference.plan._MAX_LOADINGS", 10_000)
    with pytest.raises(pincvi.InputError, match=r"4 groups.*Merge"):
        pincvi.fit(BANK.responses, BANK.q, model="pinc", group=np.arange(PEOPLE) % 4)


@pytest.mark.parametrize("model", ["pinc", "dina"])
def test_an_assessment_finds_a_copied_answer_and_nothing_else(model, plain):
    responses, fit = plain(model)
    wide = responses.pivot(index="person", columns="item", values="response")
    wide["item_8"] = wide["item_8"].mask(wide["item_8"].notna() & wide["item_1"].notna(), wide["item_1"])
    found = pincvi.assess(fit, wide)
    given = wide.notna().astype(int)
    assert found.pairs["together"].tolist() == (given.T @ given).stack()[found.pairs.index].tolist()
    assert found.pairs.query("adjusted_p < 0.01").index.tolist() == [("item_1", "item_8")]
    assert found.srmsr == pytest.approx(found.srmsr_by_chance, rel=0.1)
    assert 0.035 < found.share_flagged < 0.065
    assert "poor fit" not in found.findings


def test_a_bank_is_assessed_as_a_form_of_the_same_items_is(plain, monkeypatch):
    responses, fit = plain("dina")
    bank = pincvi.assess(fit, responses)
    monkeypatch.undo()
    form = pincvi.assess(fit, responses)
    pd.testing.assert_frame_equal(bank.items, form.items, atol=0.01)
    np.testing.assert_allclose(bank.attributes["accuracy"], form.attributes["accuracy"], atol=1e-4)
    np.testing.assert_allclose(bank.pairs["observed"], form.pairs["observed"], atol=1e-5)


@pytest.mark.parametrize("model", ["pinc", "dina"])
def test_the_monitor_names_a_leaked_item_and_passes_an_abler_cohort(model, plain):
    fit, later = plain(model)[1], people(model, 2000, 5, abler=True)
    assert fit.score(answers(later, 5)).departures.empty
    with pytest.warns(pincvi.BatchWarning, match=FAULTY):
        assert fit.score(answers(later, 5, drift=0.5)).departures.index.tolist() == [FAULTY]


def test_new_items_are_pretested_and_a_rekeyed_one_is_revised(plain):
    (responses, _), new = plain("dina"), BANK.q.index[3::12]
    flipped = responses["response"].mask(responses["item"] == FAULTY, 1 - responses["response"])
    operational = responses.assign(response=flipped)[~responses["item"].isin(new)].astype({"item": str})
    fit = pincvi.fit(operational, BANK.q.drop(new), model="dina")
    revised = pincvi.revise(fit, responses[~responses["item"].isin(new)].astype({"item": str}), recalibrate=FAULTY)
    assert np.abs(item_errors(revised.items.loc[[FAULTY]], BANK.truth.loc[[FAULTY]])).max() < 3
    found = pincvi.pretest(revised, answers(people("dina", PEOPLE, 6, abler=True), 6), BANK.q.loc[new])
    assert rms(item_errors(found.items, BANK.truth.loc[new])) < 1.5
    assert found.fit.growth.loc["1"].loc["mastery", "change"].min() > 0.03


@pytest.mark.parametrize("seed", range(3))
def test_sums_over_links_are_the_sums_over_those_who_took_both_items(seed):
    rng = np.random.default_rng(seed)
    signs = rng.choice(np.int8([-1, 0, 1]), (80, 9), p=[0.2, 0.6, 0.2])
    listed, weights = Answers.from_csr(sparse.csr_array(signs), torch.device("cpu")), rng.random(80)
    values, table = rng.random((np.count_nonzero(signs), 1)), np.zeros(signs.shape)
    table[signs != 0] = values[:, 0]
    both = {pair: signs[:, pair].all(1) for pair in itertools.combinations(range(9), 2)}
    both = {pair: rows for pair, rows in both.items() if rows.sum() >= 10}
    expected = [
        [weights[rows] @ each for each in (table[rows, i], table[rows, j], table[rows, i] * table[rows, j])]
        for (i, j), rows in both.items()
    ]
    for pairs in (FormPairs(listed), BankPairs(listed)):
        assert list(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True)) == list(both)
        np.testing.assert_allclose(next(pairs.sums(torch.tensor(values), torch.tensor(weights))).T, expected)


@pytest.mark.parametrize("pieces", [1, 7])
def test_a_reservoir_keeps_the_least_keys_within_its_budget_however_they_arrive(pieces):
    rng = np.random.default_rng(0)
    keys, costs, reservoir, kept = rng.random(200), rng.integers(1, 20, 200), Reservoir(100, 300), np.empty(0, int)
    for rows in np.array_split(np.arange(200), pieces):
        old, new = reservoir.enter(keys[rows], costs[rows])
        kept = np.r_[kept[old], rows[new]]
    order = keys.argsort()
    assert set(kept) == set(order[costs[order].cumsum() <= 300])
