import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from designs import Bank
from examples import saved, takers

import pincvi
from pincvi.calibration.linking import link_to

METHODS = ("auto", "amortized", "refined", "exact")
KEY = "abcdabcdabcda"


def assert_same_scores(one, other):
    pd.testing.assert_frame_equal(one.to_frame(), other.to_frame(), check_exact=True)


@pytest.mark.parametrize("kind", ["pinc", "ho-pinc", "dina-nuts", "corr-pinc", "pinc-bank"])
def test_a_dropped_item_is_missing_and_a_credited_one_right(kind):
    fit = saved(kind)
    responses = takers(fit, 60, missing=0.2).astype(float)
    revised = pincvi.revise(fit, drop="item_2", credit=[" ITEM_5"])
    expected = responses.assign(item_2=np.nan, item_5=responses["item_5"] * 0 + 1)
    long = responses.rename_axis(index="person", columns="item").stack().rename("response").dropna().reset_index()
    for method in METHODS[:1] if kind == "corr-pinc" else METHODS:
        assert_same_scores(revised.score(responses, method=method), fit.score(expected, method=method))
    assert_same_scores(revised.score(responses.drop(columns="item_2")), fit.score(expected))
    np.testing.assert_allclose(revised.score(long).mean, fit.score(expected).mean, atol=1e-6)


@pytest.mark.parametrize("policy", ["wrong", "missing"])
def test_rulings_override_every_policy_but_credit_only_those_given_the_item(policy):
    fit = saved("ho-pinc")
    codes = {"omitted": 9, "not_reached": 8, "not_administered": 7}
    coded = fit.with_coding(**codes, scoring=dict.fromkeys(codes, policy))
    responses = takers(fit, 5).astype(float).assign(item_2=[9, 8, 7, 0, 1], item_5=[9, 8, 7, 0, 1])
    expected = responses.assign(item_2=np.nan, item_5=[1, 1, np.nan, 1, 1])
    assert_same_scores(pincvi.revise(coded, drop="item_2", credit="item_5").score(responses), fit.score(expected))


@pytest.mark.parametrize("model", ["pinc", examples.slow("ho-pinc")])
def test_rekeying_recovers_a_planted_miskey_and_leaves_the_rest_bit_for_bit(model, tmp_path):
    scored = examples.simulate(model, 20_000, seed=11).responses
    responses, wrong = examples.raw(scored, KEY), pincvi.Coding(key=KEY[:4] + "c" + KEY[5:])
    pincvi.fit(responses, examples.Q, model=model, coding=wrong).save(tmp_path / "old.pincvi")
    old = pincvi.load(tmp_path / "old.pincvi")
    pincvi.revise(old, responses, rekey={"i05": "A"}, reason="appeal").save(tmp_path / "new.pincvi")
    new = pincvi.load(tmp_path / "new.pincvi")

    before, after = old.items.loc["i05"], new.items.loc["i05"]
    assert before["slip"] > 0.7
    for name, truth in (("slip", examples.SLIP[4]), ("guess", examples.GUESS[4])):
        assert abs(after[name] - truth) < 3 * after[f"{name}_sd"] < 0.12
    lower, upper = new.item_intervals().loc["i05", ["guess_lower", "guess_upper"]]
    assert upper - lower == pytest.approx(3.92 * after["guess_sd"], rel=0.1)
    assert new.items.drop("i05").equals(old.items.drop("i05"))
    assert new.item_intervals().drop("i05").equals(old.item_intervals().drop("i05"))
    assert new.population.equals(old.population)
    assert new.revisions.values.tolist() == [[1, "i05", "rekeyed from c to a", "appeal", old.checksum]]
    assert old.checksum == pincvi.load(tmp_path / "old.pincvi").checksum != new.checksum

    exact = oracle.posterior_under(new, scored[:300])[0][:, :3]
    for method in METHODS:
        assert examples.rms(new.score(responses[:300], method=method).mean - exact) < 0.01
    with pytest.raises(pincvi.InputError, match="'i05' was rekeyed to a, and the key given has c"):
        new.with_coding(key=wrong.key)
    with pytest.raises(pincvi.InputError, match="It was revised since"):
        pincvi.validate(new, responses)


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("kind", ["pinc-skewed", "pinc-messages", "dina-nuts", "ho-pinc-bank", "free-pinc-linked"])
def test_every_kind_of_posterior_takes_a_recalibrated_item(kind, tmp_path):
    old = saved(kind)
    truth = {"slip": old.items["slip"].copy(), "guess": old.items["guess"].copy()}
    truth["slip"]["item_2"], truth["guess"]["item_2"] = 0.3, 0.25
    responses = takers(old, 5000, **truth)
    design = {"weights": np.ones(5000), "group": np.arange(5000) % 2} if "linked" in kind else {}
    pincvi.revise(old, responses, recalibrate="item_2", **design).save(tmp_path / "new.pincvi")
    new = pincvi.load(tmp_path / "new.pincvi")
    found, draws = new.items.loc["item_2"], new.to_datatree().posterior.sel(item="item_2")
    for name in truth:
        assert abs(found[name] - truth[name]["item_2"]) < 3 * found[f"{name}_sd"] < 0.25
        assert float(draws[name].mean()) == pytest.approx(found[name], abs=0.2 * found[f"{name}_sd"])
    assert new.items.drop("item_2").equals(old.items.drop("item_2"))
    assert new.population.equals(old.population)
    exact = examples.exact_means(new, responses[:99])
    errors = [examples.rms(each.score(responses[:99], method="amortized").mean - exact) for each in (new, old)]
    assert errors[0] < min(0.02, errors[1])


@pytest.mark.slow
def test_an_item_of_a_large_bank_is_recalibrated_and_pretested():
    bank = Bank.simulate("pinc", 6000, 1020, 3, 60)
    old, item = pincvi.fit(bank.responses, bank.q, model="pinc"), bank.q.index[0]
    new = pincvi.revise(old, bank.responses, recalibrate=item)
    assert new.items.drop(item).equals(old.items.drop(item))
    assert 0 < examples.apart(new, old).max() < 0.7
    renamed = bank.responses.assign(item=bank.responses["item"].astype(str).replace(item, "new"))
    found = pincvi.pretest(old, renamed, bank.q[:1].set_axis(["new"]))
    pretested, revised = found.items.iloc[0], new.items.iloc[0]
    for name in ("slip", "guess"):
        assert pretested[name] == pytest.approx(revised[name], abs=0.5 * revised[f"{name}_sd"])
        assert pretested[f"{name}_sd"] == pytest.approx(revised[f"{name}_sd"], rel=0.15)


def test_the_latest_word_on_an_item_holds_and_ruled_items_are_no_anchors():
    fit = saved("pinc-messages")
    responses = takers(fit, 99)
    twice = pincvi.revise(first := pincvi.revise(fit, drop=["item_1", "item_2"]), credit="item_1")
    assert twice.revisions["parent"].tolist() == [fit.checksum, fit.checksum, first.checksum]
    assert_same_scores(twice.score(responses), fit.score(responses.assign(item_1=1, item_2=np.nan)))
    assert (pincvi.revise(twice, responses, recalibrate="item_2").score(responses).answered == 15).all()
    link = link_to(twice._contents, fit.model, twice._contents.q, (), False, "cpu")
    assert link.anchors.held.tolist() == [False, False] + 13 * [True]


def test_doubtful_revisions_warn():
    fit = saved("pinc-messages")
    with pytest.warns(pincvi.FitWarning, match="'A1' is left with no item"):
        pincvi.revise(fit, drop=fit.q.index[fit.q["A1"] == 1])
    with pytest.warns(pincvi.FitWarning, match="'item_1' still says little"):
        flat = pincvi.revise(fit, takers(fit, 2000).eval("item_1 = 1 - item_1"), recalibrate="item_1")
    with pytest.warns(pincvi.FitWarning, match="crediting it changes scores little"):
        pincvi.revise(flat, credit="item_1")


def test_recalibration_uses_the_weights_and_groups_of_the_fit():
    parts = {
        name: examples.simulate("dina", 4000, seed=seed).responses.assign(school=name)
        for seed, name in enumerate(["low", "high"])
    }
    parts["low"] = parts["low"][parts["low"][examples.Q.index].sum(axis=1) + np.arange(4000) % 9 < 11]
    responses = pd.concat(parts.values(), ignore_index=True)
    responses["w"] = np.where(responses["i05"] == 1, 2.5, 0.8)
    old = pincvi.fit(responses, examples.Q, model="dina", weights="w", group="school")
    new = pincvi.revise(old, responses, recalibrate="i05")
    assert examples.apart(new, old).max() < 0.5
    assert new.items.loc["i05", "guess_sd"] == pytest.approx(old.items.loc["i05", "guess_sd"], rel=0.3)
    assert examples.apart(pincvi.revise(old, responses.assign(w=1), recalibrate="i05"), old).max() > 5
    with pytest.raises(pincvi.InputError, match="no column 'w'"):
        pincvi.revise(old, responses.drop(columns="w"), recalibrate="i05")


def test_recalibration_uses_the_fits_clusters_where_the_table_has_them(caplog):
    copies = (
        examples.simulate("dina", 500).responses.loc[np.arange(1, 501).repeat(4)].rename_axis("school").reset_index()
    )
    old = pincvi.fit(copies, examples.Q, model="dina", cluster="school")
    with caplog.at_level("INFO", "pincvi"):
        clustered, naive = (
            pincvi.revise(old, table, recalibrate="i05").items.loc["i05", "guess_sd"]
            for table in (copies, copies.drop(columns="school"))
        )
    assert clustered == pytest.approx(old.items.loc["i05", "guess_sd"], rel=0.2)
    assert naive < 0.8 * clustered
    assert caplog.text.count("clusters are not given") == 1


def test_statistics_of_a_population_leave_credit_out():
    fit = saved("ho-pinc")
    responses, credited = takers(fit, 200), pincvi.revise(fit, credit="item_1")
    assert credited.plausible_values(responses).equals(fit.plausible_values(responses.assign(item_1=np.nan)))
    findings = pincvi.assess(credited, responses).findings
    assert "'item_1' was dropped or credited" in findings["revised items"]
    assert "untaken items" not in findings


def test_a_revision_neither_replaces_a_parent_nor_takes_in_another_key(tmp_path):
    saved("pinc").with_coding(key=15 * "a", options="ab").save(path := tmp_path / "first.pincvi")
    first = pincvi.load(path)
    with pytest.raises(pincvi.InputError, match="holds a model that this one revises"):
        pincvi.revise(pincvi.revise(first, drop="item_1"), drop="item_2").save(path)
    assert pincvi.load(path).checksum == first.checksum
    with pytest.raises(pincvi.InputError, match="differs from the model's on item 'item_15'"):
        pincvi.revise(first.with_coding(key=14 * "a" + "b"), drop="item_1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "nothing to revise"),
        ({"drop": "item1"}, "no item 'item1'. Is 'item1' meant to be 'item_1'"),
        ({"drop": "item_1", "credit": "item_1"}, "one change at a time"),
        ({"drop": [f"item_{number}" for number in range(1, 16)]}, "No item would be left"),
        ({"rekey": "item_1"}, "new right option by item"),
        ({"rekey": {"item_1": "a"}}, "is a already"),
        ({"rekey": {"item_1": "e"}}, "not among the options 'a', 'b', 'c', 'd'"),
        ({"rekey": {"item_15": "a"}}, "comes scored"),
        ({"rekey": {"item_1": "b"}}, "Give the responses too"),
        ({"rekey": {"item_1": "b"}, "responses": [14 * ["a"] + [1]]}, "Fewer than 30 people answered item 'item_1'"),
    ],
)
def test_faulty_revisions_are_refused(changes, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.revise(saved("pinc").with_coding(key=[*"abcdabcdabcdab", "scored"]), **changes)
