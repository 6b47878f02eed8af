"""Which classes are given, and which are withheld."""

import itertools
import pickle

import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from common import real_data
from examples import Q, codes
from scipy import stats

import pincvi

EVERY_PATTERN = pd.DataFrame(itertools.product([0, 1], repeat=len(Q)), columns=Q.index)


@pytest.fixture(scope="module")
def form(fitted):
    return fitted("ho-pinc")


def by_the_cuts(scores):
    return (scores.mean >= 0.4).astype(int) + (scores.mean > 0.6)


def test_a_master_needs_a_right_answer_and_a_non_master_a_wrong_one(form):
    scores = form.score(EVERY_PATTERN, monitor=False)
    right, wrong, plain = EVERY_PATTERN @ Q, (1 - EVERY_PATTERN) @ Q, by_the_cuts(scores)
    faults = {"no right answer": (plain == 2) & (right == 0), "no wrong answer": (plain == 0) & (wrong == 0)}
    for reason, fault in faults.items():
        assert fault.any(axis=None)
        assert (scores.withheld() == reason).equals(fault)
    assert codes(scores.classify()).equals(plain.mask(sum(faults.values()) > 0, -1))

    lenient = form.with_classes(require_answer=False).score(EVERY_PATTERN, monitor=False)
    assert codes(lenient.classify()).equals(plain)
    assert lenient.mean.equals(scores.mean)
    assert lenient.interval().lower.equals(scores.interval().lower)


def test_no_class_rests_on_other_attributes_or_on_credit_alone(form):
    answers = pd.DataFrame(1.0, ["skipped", "credited"], Q.index)
    answers.loc[:, Q["add"] == 1] = [[np.nan], [0]]
    scores = pincvi.revise(form, credit=["i01", "i04"]).with_coding(blank="not_administered").score(answers)
    assert (scores.mean["add"] > 0.6).all()
    assert scores.withheld()["add"].tolist() == ["no answers", "no right answer"]


def test_a_binary_profile_needs_its_answers_too():
    fit = examples.saved("ho-dina").with_classes(require_answer=True)
    rows = np.random.default_rng(0).choice([1, 0, np.nan], (2000, len(fit.q)), p=[0.2, 0.1, 0.7])
    profile, q = fit.score(rows, monitor=False).profile.to_numpy(float, na_value=np.nan), fit.q.to_numpy()
    for value in (0, 1):
        assert ((rows == value) @ q)[profile == value].min() == 1


@pytest.mark.parametrize("model", examples.MODELS)
def test_making_an_answer_right_never_lowers_a_class(fitted, model):
    fit = fitted(model).with_classes(require_answer=False, report_all=True)
    for method in ("auto", "amortized", "refined", "exact"):
        classes = codes(fit.score(EVERY_PATTERN, method=method, monitor=False).classify()).to_numpy()
        cube = classes.reshape(*len(Q) * [2], -1)
        for item, needs in enumerate(Q.to_numpy(bool)):
            assert np.diff(cube, axis=item)[..., needs].min() >= 0


def test_the_encoders_errors_decide_no_class(form):
    """Each cut is put between someone's amortized mean and their exact one."""
    rough, exact = (form.score(EVERY_PATTERN, method=each, monitor=False).mean for each in ("amortized", "exact"))
    worst = (rough - exact).abs().idxmax()
    cuts = {name: 2 * [(rough.at[row, name] + exact.at[row, name]) / 2] for name, row in worst.items()}
    fast, slow = (
        form.with_cuts(cuts).score(EVERY_PATTERN, method=each, monitor=False) for each in ("amortized", "exact")
    )
    assert fast.mean.equals(rough)
    assert pickle.loads(pickle.dumps(fast)).classify().equals(slow.classify())


def test_with_a_confidence_a_class_has_at_least_that_probability(form, tmp_path):
    scores = form.score(examples.takers(form, 2000))
    plain, (below_lower, below_upper) = (
        codes(scores.classify()),
        (stats.beta.cdf(cut, scores.a, scores.b) for cut in (0.4, 0.6)),
    )
    chance = np.select([plain == 0, plain == 1, plain == 2], [below_lower, below_upper - below_lower, 1 - below_upper])
    assert codes(scores.classify(confidence=0.8)).equals(plain.where(chance >= 0.8, -1))
    assert 0.3 < (scores.withheld(confidence=0.8) == "low confidence").mean(axis=None) < 0.7

    form.with_classes(confidence=0.8).save(tmp_path / "strict")
    strict = pincvi.load(tmp_path / "strict").score(examples.takers(form, 2000))
    assert strict.classify().equals(scores.classify(confidence=0.8))
    assert strict.classify(confidence=0).equals(scores.classify())


@pytest.mark.parametrize("level", [1, 80, -0.1, "high", np.nan])
def test_a_confidence_that_is_no_probability_is_refused(form, level):
    with pytest.raises(pincvi.InputError, match="Give a probability below 1"):
        form.with_classes(confidence=level)


@pytest.mark.parametrize("layout", ["wide", "long", "file"])
def test_a_class_that_turns_on_unexplained_blanks_is_withheld(form, layout, tmp_path):
    answers = examples.takers(form, 80).astype(float)
    blanked = table = answers.mask((answers == 0) & (answers.index <= 60)[:, None])
    if layout == "long":
        table = blanked.reset_index().melt("id", var_name="item", value_name="response")
    elif layout == "file":
        blanked.to_csv(table := tmp_path / "blanked.csv")
    with pytest.warns(pincvi.InputWarning, match="--blank"):
        scores = form.score(table)
    said = {kind: form.with_coding(blank=kind).score(table) for kind in ("not_administered", "omitted")}
    missing, wrong = (codes(each.classify()) for each in said.values())
    assert ((missing == 2) & (wrong == 0)).any(axis=None)
    turning = by_the_cuts(said["not_administered"]) != by_the_cuts(said["omitted"])
    assert codes(scores.classify()).equals(missing.mask(turning, -1))
    assert (scores.withheld() == "unexplained blanks").equals(turning & (missing >= 0))
    assert scores.mean.equals(said["not_administered"].mean)


@pytest.mark.filterwarnings("error::pincvi.InputWarning")
def test_gaps_that_are_explained_withhold_nothing(form, small):
    answers = examples.takers(form, 50).astype(float)
    cut_short = answers.mask(np.arange(len(Q)) >= np.arange(50)[:, None] % 5 + 9)
    for fit, table in (
        (form, answers.iloc[:, 2:]),
        (form.with_coding(not_administered=7), cut_short.fillna(7)),
        (form.with_coding(trailing=True), cut_short),
        (pincvi.revise(form, drop="i01"), answers.assign(i01=np.nan)),
        (form, answers.mask((answers.index == 3)[:, None] & np.ones(len(Q), bool))),  # someone was absent
        (small("ho-pinc")[1], cut_short),  # it was calibrated on gaps
    ):
        assert not (fit.score(table, allow_subset=True).withheld() == "unexplained blanks").any(axis=None)


def test_a_stray_blank_does_not_make_a_calibration_one_of_gaps():
    responses = examples.simulate("dina", 500).responses.astype(float)
    responses.iloc[0, 0] = responses.iloc[1:40] = np.nan
    assert examples.posterior(responses, Q, model="dina").coding.blank is None


@pytest.fixture(scope="module")
def with_a_weak_attribute():
    """The items that need 'borrow' are close to coin tosses."""
    noise = np.where(Q["borrow"], 0.42, 0.1)
    responses = pincvi.simulate(Q, model="dina", n=3000, slip=noise, guess=noise).responses
    with pytest.warns(pincvi.FitWarning, match="measures 'borrow' too weakly"):
        return responses, pincvi.fit(responses, Q, model="dina")


def test_an_attribute_that_the_test_cannot_measure_gets_no_classes(with_a_weak_attribute):
    responses, fit = with_a_weak_attribute
    assert fit.attributes[["items", "reported"]].to_numpy().tolist() == [[6, True], [6, True], [6, False]]
    mean, sd, _ = oracle.posterior_under(fit, responses)
    exact = mean.var(0) / (mean.var(0) + np.square(sd).mean(0))
    np.testing.assert_allclose(fit.attributes["reliability"], exact, atol=0.03)

    scores = fit.score(responses)
    assert (scores.withheld()["borrow"] == "weak attribute").all()
    assert scores.to_frame()[["borrow_class", "borrow_profile"]].isna().all(axis=None)
    assert scores.classify()["add"].notna().all()
    assert fit.with_classes(report_all=True).score(responses).classify()["borrow"].notna().mean() > 0.9
    assert fit.findings["too weak to report"] in str(fit)

    found = pincvi.assess(fit, responses)
    assert found.findings["too weak to report"] == fit.findings["too weak to report"]
    np.testing.assert_allclose(found.attributes["reliability"], fit.attributes["reliability"], atol=1e-4)


def test_a_revision_that_weakens_an_attribute_withholds_it(with_a_weak_attribute):
    fit = with_a_weak_attribute[1]
    with pytest.warns(pincvi.FitWarning, match="measures 'add', 'borrow' too weakly"):
        revised = pincvi.revise(fit, drop=["i01", "i04", "i07"])
    assert revised.attributes[["items", "reported"]].to_numpy().tolist() == [[3, False], [6, True], [6, False]]


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore:The attributes vary beyond")
def test_ecpe_keeps_most_classes_and_blanks_make_no_masters(ecpe):
    (responses, q), fit = real_data("ecpe"), ecpe("ho-pinc", 0)
    classes = fit.score(responses).classify()
    assert classes.notna().mean(axis=None) > 0.95
    for name, answers in (("master", responses), ("non-master", 1 - responses)):
        assert ((answers @ q).to_numpy()[classes == name] > 0).all()

    weakest = responses.loc[responses.sum(axis=1).nsmallest(len(responses) // 8).index]
    blanked = fit.score(weakest.where(weakest == 1), monitor=False)
    assert (blanked.mean > 0.6).mean().max() > 0.5
    assert not ((blanked.classify() == "master") & (classes.loc[weakest.index] != "master")).any(axis=None)
