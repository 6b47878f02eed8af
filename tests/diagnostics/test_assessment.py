import functools
import os
import tomllib
import warnings
from pathlib import Path

import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from examples import GUESS, SLIP, VALUES, Q, rms
from scipy import optimize

import pincvi

ITEMS = pd.DataFrame({"slip": SLIP, "guess": GUESS}, Q.index)
CDM = Path(__file__).parents[1] / "fixtures" / "cdm"


@functools.cache
def known(name, rule="conjunctive"):
    model = pincvi.Model(population=examples.EVERY_POPULATION[name], rule=rule)
    return pincvi.from_parameters(ITEMS, Q, model=model, population=VALUES[name])


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["ecpe", "fraction"])
def test_at_the_estimates_of_rs_cdm_its_statistics_are_matched(name):
    theirs, folder = tomllib.loads((CDM / f"{name}.toml").read_text()), Path(os.environ["PINCVI_DATA"]) / name
    items = pd.DataFrame({"slip": theirs["slip"], "guess": theirs["guess"]})
    fit = pincvi.from_parameters(items, folder / "q.csv", model="dina", population={"share": theirs["share"]})
    found = pincvi.assess(fit, folder / "responses.csv")
    np.testing.assert_allclose(
        [found.srmsr, *found.attributes["profile_accuracy"]], theirs["srmsr"] + theirs["accuracy"], atol=1e-4
    )


@pytest.mark.parametrize(("name", "rule", "missing"), [("pinc", "conjunctive", 0.0), ("ho-dina", "disjunctive", 0.25)])
def test_under_the_true_model_predictions_hold_and_no_fault_is_found(name, rule, missing):
    fit = examples.unguarded(known(name, rule)).with_cuts((0.35, 0.7))
    simulation, retest = (examples.simulate(fit.model, 6000, missing=missing, seed=seed) for seed in (0, 1))
    found, truth = pincvi.assess(fit, simulation.responses), simulation.mastery
    assert set(found.findings) <= {"weak attributes", "too weak to report"}
    assert 0.03 < found.share_flagged < 0.07
    assert 0.03 < fit.score(retest.responses, person_fit=True).person_fit["misfit"].mean() < 0.07
    assert rms(found.pairs["z"]) == pytest.approx(1, abs=0.25)
    assert found.pairs["odds_ratio_p"].between(0.025, 0.975).mean() > 0.85

    given, true = examples.codes(found.scores.classify()), (truth >= 0.35).astype(int) + (truth > 0.7)
    rng, chance = np.random.default_rng(2), oracle.chance(truth.to_numpy(), Q, SLIP, GUESS, rule)
    again = examples.codes(fit.score(simulation.responses * 0 + (rng.random(chance.shape) < chance)).classify())
    expected = [
        found.scores.mean.corrwith(truth) ** 2,
        (given == true).mean(),
        (given == again).mean(),
        (abs(given - true) == 2).mean(),
    ]
    np.testing.assert_allclose(found.attributes.iloc[:, :4], np.transpose(expected), atol=0.025)


def test_q3_lz_and_the_gain_of_a_change_are_those_of_brute_force():
    responses = examples.simulate("dina", 500, missing=0.1).responses
    found, (profiles, shares) = pincvi.assess(known("dina"), responses), oracle.profile_nodes(examples.SHARES)
    right, answers = oracle.chance(profiles, Q, SLIP, GUESS), responses.to_numpy()
    each = np.nan_to_num(answers[:, None] * np.log(right) + (1 - answers[:, None]) * np.log1p(-right))
    weights = shares * np.exp(each.sum(2))
    weights /= weights.sum(1, keepdims=True)
    q3 = (responses - weights @ right).corr().to_numpy()[np.triu_indices(len(Q), 1)]
    np.testing.assert_allclose(found.pairs["q3"], q3, atol=1e-5)
    given = responses.notna().to_numpy()
    usual = given @ (right * np.log(right) + (1 - right) * np.log1p(-right)).T
    variance = given @ (right * (1 - right) * np.log(right / (1 - right)) ** 2).T
    lz = (weights * (each.sum(2) - usual)).sum(1) / np.sqrt((weights * variance).sum(1))
    np.testing.assert_allclose(found.person_fit["lz"], lz, atol=1e-4)

    def greatest(q, item):
        def loss(own):
            slip, guess = (np.where(Q.index == item, new, old) for new, old in zip(own, (SLIP, GUESS), strict=True))
            return -oracle.posterior(responses, q, slip, guess, (profiles, shares))[2].sum()

        return -optimize.minimize(loss, [0.2, 0.2], bounds=2 * [(1e-3, 1 - 1e-3)]).fun

    for item, change in found.q_review.iloc[[0, 6, -1]].iterrows():
        changed = Q.copy()
        changed.loc[item, change["attribute"]] = int(change["change"] == "add")
        assert change["gain"] == pytest.approx(greatest(changed, item) - greatest(Q, item), abs=0.02)


def test_planted_faults_are_found():
    responses, rng = examples.simulate("dina", 5000).responses, np.random.default_rng(0)
    responses["i02"] = 1 - responses["i02"]
    responses["i09"] = responses["i09"].where(rng.random(5000) < 0.6, responses["i04"])
    responses.iloc[:250] = rng.integers(2, size=(250, len(Q)), dtype=np.int8)
    wrong = Q.copy()
    wrong.loc["i10", "carry"] = 0
    with pytest.warns(pincvi.BatchWarning, match="'i02'"):
        found = pincvi.assess(pincvi.fit(responses, wrong, model="dina"), responses)
    assert "item 'i02'," in found.findings["likely miskeys"]
    assert "'i04' and 'i09'" in found.findings["dependent pairs"]
    assert "rows: add 'carry' for item 'i10'" in found.findings["Q-matrix entries"]
    assert found.person_fit["misfit"][:250].mean() > 8 * found.person_fit["misfit"][250:].mean()


def test_an_item_that_has_grown_easier_has_the_rmsd_of_its_change():
    responses = pincvi.simulate(
        Q, model="dina", n=8000, slip=SLIP, guess=GUESS + 0.2 * (Q.index == "i13"), population=VALUES["dina"]
    ).responses
    with pytest.warns(pincvi.BatchWarning, match="'i13'"):
        found = pincvi.assess(known("dina"), responses)
    assert found.items["rmsd"]["i13"] == pytest.approx(0.2 * np.sqrt(1 - examples.SHARES[-1]), abs=0.03)
    assert "Item 'i13' departs" in found.findings["misfitting items"]
    assert found.totals_p < 0.02


def test_whole_weights_are_repeated_rows():
    responses = examples.simulate("dina", 900).responses
    counts = np.where(responses["i01"] == 1, 3, np.arange(900) % 2)
    weighted, repeated = (
        pincvi.assess(known("dina"), responses, weights=counts),
        pincvi.assess(known("dina"), responses.to_numpy().repeat(counts, 0)),
    )
    for table, columns in {
        "pairs": ["residual", "q3"],
        "attributes": ["reliability", "accuracy"],
        "totals": "observed",
    }.items():
        np.testing.assert_allclose(getattr(weighted, table)[columns], getattr(repeated, table)[columns], atol=1e-5)


def test_booklets_and_a_subsample_are_accounted_for(tmp_path, monkeypatch):
    monkeypatch.setattr("pincvi.data.formats.text._BLOCK", 9000)
    responses = examples.simulate("dina", 4000).responses.astype(float)
    able = responses["i01"] == 1  # so that those who took a pair are not typical
    responses.loc[able, ["i02", "i03"]] = responses.loc[~able, ["i04", "i05", "i06"]] = np.nan
    responses.to_csv(tmp_path / "r.csv")
    found = pincvi.assess(known("dina"), tmp_path / "r.csv", subsample=2000)
    assert found.pairs_left_out == 2 * 3 + 5  # the last are with i01, which never varies within a booklet
    assert found.basis == "Computed on a random subsample of 2,000 of the 4,000 people with an answer."
    assert found.scores.mean.index.astype(int).to_numpy().mean() == pytest.approx(2000, abs=60)
    assert rms(found.pairs["z"]) < 1.25


def test_person_fit_depends_on_a_persons_own_answers():
    responses = examples.simulate("pinc", 300, missing=0.3).responses
    responses.iloc[0] = np.nan
    table = known("pinc").score(responses, person_fit=True).to_frame()[["lz", "lz_p", "misfit"]]
    assert table.iloc[0].isna().all()
    pd.testing.assert_frame_equal(
        known("pinc").score(responses[7:9], person_fit=True).person_fit, table[7:9], atol=1e-3
    )


def test_a_gap_does_not_hide_a_wrong_population():
    complete = pincvi.simulate(Q, model="dina", n=2000, slip=SLIP, guess=GUESS).responses.astype(float)
    gapped = complete.copy()
    gapped.iloc[0, 0] = np.nan
    whole, other = (pincvi.assess(known("dina"), each) for each in (complete, gapped))
    assert "poor fit" in whole.findings
    assert other.srmsr == pytest.approx(whole.srmsr, abs=0.001)


@pytest.mark.parametrize(("people", "spread"), [(25, 0), (1000, 1.2)])
def test_few_people_or_uneven_weights_raise_no_false_alarm(people, spread):
    for seed in range(4):
        weights = np.random.default_rng(seed).lognormal(0, spread, people)
        found = pincvi.assess(known("dina"), examples.simulate("dina", people, seed=seed).responses, weights=weights)
        assert found.findings.keys().isdisjoint(["dependent pairs", "poor fit", "misfitting items"])


def test_clusters_of_copies_are_tested_as_one_person_each():
    fit = examples.saved("ho-dina")
    responses = examples.takers(fit, 500).reset_index(drop=True)
    copies = responses.loc[responses.index.repeat(6)].reset_index(drop=True)
    with warnings.catch_warnings(action="ignore", category=pincvi.BatchWarning):
        once, naive, clustered = (
            pincvi.assess(fit, table, cluster=cluster)
            for table, cluster in ((responses, None), (copies, None), (copies, copies.index // 6))
        )
    for table, column in (("pairs", "z"), ("items", "discrimination_se"), ("q_review", "gain")):
        expected, found = (getattr(each, table)[column].sort_index() for each in (once, clustered))
        np.testing.assert_allclose(found, expected, rtol=0.03, atol=1e-3)
    assert clustered.totals_p == pytest.approx(once.totals_p, abs=0.2)
    assert clustered.findings.keys() == once.findings.keys() < naive.findings.keys()
