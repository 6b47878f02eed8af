"""Growth of a cohort and of its people."""

import examples
import numpy as np
import pandas as pd
import pytest
from cohorts import TEST, known, levels, mastery, sit
from examples import rms

import pincvi
from pincvi.surveys.sittings import joint_item_draws


def sittings(people, mean=0.5, sd=0.3, model="corr-pinc"):
    """The two tables, and each person's true gain."""
    first = levels(people)
    before, after = (
        mastery(each, model) for each in (first, first + mean + sd * np.random.default_rng(1).normal(size=first.shape))
    )
    return {"autumn": sit(before), "spring": sit(after, 1)}, pd.DataFrame(
        after - before, sit(before).index, TEST.columns
    )


@pytest.mark.parametrize("model", ["corr-pinc", examples.slow("pinc"), examples.slow("ho-pinc")])
@pytest.mark.filterwarnings("ignore::pincvi.BatchWarning")  # these people have more than one trait
def test_gains_are_nearer_the_truth_than_the_difference_of_scores_and_their_intervals_cover(model):
    (given, true), fit = sittings(3000, sd=0.5), known(model)
    weak = given["autumn"].mean(axis=1) < 0.35  # those alone miss the spring, so the others' gain is too small
    given = {
        "autumn": given["autumn"][300:],
        "spring": given["spring"][~weak | (np.arange(3000) % 2 > 0) | (np.arange(3000) < 300)][::-1],
    }
    growth = pincvi.growth(fit, given)
    assert (abs(growth.cohort["mean"] - true.mean()) < 3 * growth.cohort["se"]).all()
    assert growth.cohort["se"].max() < 0.01
    true, (lower, upper), both = true.loc[growth.gain.index], growth.interval(0.9), growth.present.all(axis=1)
    covered = (lower <= true) & (true <= upper)
    assert [covered[both].mean(axis=None), covered[~both].mean(axis=None)] == pytest.approx([0.9, 0.9], abs=0.04)
    assert growth.probability.mean(axis=None) == pytest.approx((true > 0).mean(axis=None), abs=0.03)
    assert rms((growth.gain - true) / growth.sd) == pytest.approx(1, abs=0.15)
    separate = (fit.score(given["spring"], monitor=False).mean - fit.score(given["autumn"]).mean).loc[true.index]
    assert rms((growth.gain - true)[both]) < 0.85 * rms((separate - true)[both])
    changes = growth.classify()
    assert changes.isna().eq(~both, axis=0).all(axis=None)
    assert (true > 0).to_numpy()[changes == "grew"].mean() > 0.96
    assert (separate.to_numpy()[changes == "grew"] > 0).mean() > 0.99
    np.testing.assert_allclose(
        growth.levels["mean"].unstack("sitting").diff(axis=1)["spring"].loc["(all)"][TEST.columns],
        growth.cohort["mean"],
    )


@pytest.mark.parametrize(("model", "people"), [("corr-pinc", 1000), ("corr-pinc", 30), ("dina", 2000)])
def test_with_no_true_change_hardly_anyone_is_told_of_one(model, people):
    growth = pincvi.growth(known(model), sittings(people, 0, 0, model)[0])
    assert growth.classify().isin(["grew", "declined"]).any(axis=1).mean() <= 0.05


def test_those_who_stood_still_are_seldom_told_of_the_cohorts_gain():
    """Where most gain alike, the cohort alone makes a gain all but certain."""
    first, still = levels(2000), np.arange(2000) % 8 == 0
    growth = pincvi.growth(known(), {1: sit(mastery(first)), 2: sit(mastery(first + 1.2 * ~still[:, None]), 1)})
    grew = growth.classify().eq("grew")
    assert (growth.probability[still] > 0.975).mean(axis=None) > 0.1
    assert grew[still].mean(axis=None) < 0.065 < 0.25 < grew[~still].mean(axis=None)


def test_a_few_matching_ids_and_an_untested_skill_are_pointed_out():
    first, second = sittings(40, model="dina")[0].values()
    with pytest.warns(pincvi.InputWarning, match="Only 2 of the 22 ids of 'a' are in another sitting"):
        pincvi.growth(known("dina"), {"a": first[:22], "b": second[20:]})
    with pytest.warns(pincvi.InputWarning, match="Nobody was tested on 'add' at both"):
        pincvi.growth(known("dina"), {"a": first, "b": second.loc[:, TEST["add"] == 0]}, allow_subset=True)


@pytest.mark.parametrize("model", ["dina", "ho-dina"])
def test_binary_mastery_has_transition_probabilities_at_each_sitting(model):
    rng, states = np.random.default_rng(0), [mastery(levels(5000) - 0.5, model)]
    truth = np.array([[[0.3, 0.1], [0.5, 0.02], [0.1, 0.1]], [[0.2, 0.2], [0.1, 0.05], [0.6, 0.1]]])
    for learning, forgetting in truth.transpose(0, 2, 1):
        states.append(1.0 * (rng.random((5000, 3)) < np.where(states[-1], 1 - forgetting, learning)))
    growth = pincvi.growth(known(model), {year: sit(each, year) for year, each in enumerate(states, 2024)})
    table, true = growth.transitions.loc["(all)"], states[-1] - states[0]
    assert list(table.index.unique("sitting")) == ["2025", "2026"]
    errors = table[["learning", "forgetting"]].to_numpy() - truth.reshape(6, 2)
    assert abs(errors / table[["learning_se", "forgetting_se"]].to_numpy()).max() < 3.3
    assert rms(errors) < 0.015
    likely, (lower, upper) = growth.probability.to_numpy() > 0.5, growth.interval(0.8)
    assert growth.probability.to_numpy()[likely].mean() == pytest.approx((true[likely] > 0).mean(), abs=0.015)
    assert set(np.unique([lower, upper])) == {-1, 0, 1}
    assert 0.9 < ((lower <= true) & (true <= upper)).mean(axis=None) < 1


def test_groups_get_their_own_gains_and_change_nobodys():
    first, treated = levels(3000), np.arange(3000) % 3 == 0
    before, after = mastery(first, "dina"), mastery(first + treated[:, None], "dina")
    given = {"autumn": sit(before), "spring": sit(after, 1)}
    persons = pd.DataFrame(
        {"arm": np.where(treated, "taught", "control"), "pair": np.arange(3000) // 2}, given["autumn"].index
    )
    plain, grouped = (
        pincvi.growth(known("dina"), given, **each)
        for each in ({}, {"group": "arm", "cluster": "pair", "persons": persons})
    )
    pd.testing.assert_frame_equal(grouped.to_frame(), plain.to_frame())
    np.testing.assert_allclose(grouped.cohort, plain.cohort, rtol=0.1)
    taught = grouped.groups.loc["taught"]
    assert (abs(taught["difference"] - (after - before)[treated].mean(0)) < 3 * taught["difference_se"]).all()
    assert taught["people"].tolist() == 3 * [1000]
    assert (grouped.transitions.loc["control", "learning"] < 0.03).all()
    assert "Gain by group" in str(grouped)


@pytest.fixture(scope="module")
def linked(shared):
    """Two forms that share a third of their items, and each sitting's responses."""
    (given, true), old, new = sittings(3000, model="dina"), TEST[:17], TEST[8:]
    given = {"autumn": given["autumn"][old.index], "spring": given["spring"][new.index]}
    first = shared("autumn form", lambda: pincvi.fit(given["autumn"], old, model="dina"))
    second = shared("spring form", lambda: pincvi.fit(given["spring"], new, anchors=first))
    return {"autumn": first, "spring": second}, given, true


def test_linked_forms_give_the_gain_with_their_joint_error(linked, tmp_path):
    fits, given, true = linked
    fits["spring"].save(tmp_path / "spring.pincvi")
    growth = pincvi.growth(fits | {"spring": pincvi.load(tmp_path / "spring.pincvi")}, given)
    assert (abs(growth.cohort["mean"] - true.mean()) < 3 * growth.cohort["se"]).all()
    assert (growth.cohort["se"] < fits["spring"].growth.loc["1", "mastery"]["se"]).all()  # the people are paired

    draws = joint_item_draws(fits, 2048, np.random.default_rng(0)).unflatten(1, (2, -1)).numpy()
    np.testing.assert_array_equal(draws[..., 8:17], draws[..., 17:26])
    sds = pd.concat([each.items[["slip_sd", "guess_sd"]] for each in fits.values()])
    np.testing.assert_allclose(draws.std(0).T, sds, rtol=0.12)


def test_models_that_are_not_on_one_scale_are_named(linked):
    fits, given, _ = linked
    for other, message in (
        (
            pincvi.fit(given["spring"], fits["spring"].q, model="dina"),
            "'spring' is not on one scale with that of 'autumn'",
        ),
        (known(), "'autumn' and 'spring' are not on one scale: one is a conjunctive dina"),
    ):
        with pytest.raises(pincvi.InputError, match=message):
            pincvi.growth(fits | {"spring": other}, given)


def test_ids_match_as_text_across_formats(tmp_path):
    first, second = (
        each.set_axis(pd.RangeIndex(7, 107, name="id")) for each in sittings(100, model="dina")[0].values()
    )
    expected = pincvi.growth(known("dina"), {"autumn": first, "spring": second[5:]})
    long = second[5:][::-1].stack().rename_axis(["person", "item"]).rename("response")
    long.astype(int).to_csv(tmp_path / "long.csv")
    found = pincvi.growth(known("dina"), {"autumn": first, "spring": tmp_path / "long.csv"})
    np.testing.assert_allclose(found.gain, expected.gain, atol=1e-4)
    assert (list(expected.gain.index[:2]), list(found.gain.index[:2])) == ([7, 8], ["7", "8"])


def test_rows_without_ids_are_matched_only_if_they_can_be(tmp_path):
    given = {name: tmp_path / f"{name}.csv" for name in ("autumn", "spring")}
    for path, table in zip(given.values(), sittings(50, model="dina")[0].values(), strict=True):
        table.to_csv(path, index=False)
    with pytest.warns(pincvi.InputWarning, match="matched by their row's number"):
        pincvi.growth(known("dina"), given)
    table[1:].to_csv(path, index=False)
    with pytest.raises(pincvi.InputError, match="has no ids, and the sittings differ in length"):
        pincvi.growth(known("dina"), given)


FIRST, SECOND = sittings(20)[0].values()


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ([FIRST, SECOND], {}, "two or more sittings"),
        ({"a": FIRST}, {}, "two or more sittings"),
        ({"a": FIRST[:10], "b": SECOND[10:]}, {}, "'a' and 'b' have no id in common: one starts with 'p0'"),
        ({"a": FIRST[:10], "b": SECOND[:10], "c": SECOND[10:]}, {}, "'a' and 'c' have no id in common"),
        (
            {"a": FIRST.rename(lambda each: f"0{each[1:]}"), "b": SECOND.rename(lambda each: each[1:])},
            {},
            "leading zeros",
        ),
        ({"a": FIRST.rename({"p1": "01"}), "b": SECOND.rename({"p1": "1"})}, {}, "'01' and '1' differ only in leading"),
        ({"a": FIRST, "b": FIRST[::-1]}, {}, "answers are the same at 'a' and 'b'"),
        ({"a": FIRST, "b": SECOND.rename({"p1": "p2"})}, {}, "Sitting 'b'.*duplicate person id 'p2'"),
        ({"a": FIRST, "b": SECOND.drop(columns="i01")}, {}, "Sitting 'b'.*'i01'"),
        (
            {"a": FIRST.assign(room="a"), "b": SECOND.assign(room="b")},
            {"group": "room"},
            "group of person 'p0' is 'a' at one sitting, and 'b'",
        ),
        ({"a": FIRST, "b": SECOND}, {"weights": np.ones(20)}, "give the weight as a column's name or a Series"),
    ],
)
def test_faulty_sittings_are_named(given, options, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.growth(known(), given, **options)
