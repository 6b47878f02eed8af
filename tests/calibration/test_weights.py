import examples
import numpy as np
import pytest
from examples import Q, apart, rms

import pincvi
from pincvi.inference import cohort
from pincvi.inference.team import Team

RESPONSES = examples.simulate("dina", 3000, missing=0.1).responses


def fit(responses=RESPONSES, **options):
    return pincvi.fit(responses, Q, model="dina", **options)


@pytest.fixture(scope="module")
def plain():
    return fit()


def test_whole_weights_give_the_estimates_of_repeated_rows(plain):
    counts = np.where(RESPONSES["i01"] == 1, 3, np.arange(len(RESPONSES)) % 2)
    repeated = fit(RESPONSES.to_numpy().repeat(counts, 0))
    assert apart(fit(weights=counts), repeated).max() < 0.15
    assert apart(plain, repeated).max() > 5


def test_equal_weights_of_any_size_change_nothing(plain):
    weighted = fit(RESPONSES.assign(w=250.0), weights="w")
    assert apart(weighted, plain).max() < 0.15
    np.testing.assert_allclose(weighted.parameters["sd"], plain.parameters["sd"], rtol=0.1)
    assert rms(weighted.score(RESPONSES.assign(w=1)).mean - plain.score(RESPONSES).mean) < 0.003


def test_unequal_weights_cost_kishs_design_effect(plain):
    weights = np.random.default_rng(0).exponential(size=len(RESPONSES))  # E w² / (E w)² = 2
    assert (fit(weights=weights).parameters["sd"] / plain.parameters["sd"]).median() == pytest.approx(2**0.5, rel=0.06)


def test_clusters_of_copies_count_as_one_person_each(plain):
    copies = fit(np.tile(RESPONSES, (4, 1)), cluster=np.tile(RESPONSES.index, 4))
    np.testing.assert_allclose(copies.parameters["sd"], plain.parameters["sd"], rtol=0.15)


def test_marks_stay_with_their_people_however_the_batches_are_cut(monkeypatch):
    monkeypatch.setattr(cohort, "_PART", 64)
    number = np.arange(1, 256)
    signs, marks = 2 * (number[:, None] >> np.arange(8) & 1).astype(np.int8) - 1, np.c_[number, number % 2, number]
    batches = zip(*(np.split(each, [3, 100, 101]) for each in (signs, marks.astype(np.float32))), strict=True)
    people = cohort.Cohort(batches, np.random.default_rng(0), Team(examples.signs([1]).device))
    people.shard.restate(2.0, np.array([1, 0]), np.array([127, 128]))
    sample = people.sample(51)
    drawn = ((sample.signs > 0).numpy() << np.arange(8)).sum(1)
    np.testing.assert_allclose(
        np.c_[sample.weights, sample.tags], np.c_[drawn / 2 * 5, 1 - drawn % 2, drawn], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.zeros(3000)}, "Every weight is 0"),
        ({"cluster": np.ones(3000)}, "Everyone is in the cluster '1'"),
        ({"group": np.arange(3000)}, "over 30 groups"),
        ({"group": np.arange(3000) % 2, "reference": 2}, "no group '2'.*'0', '1'"),
        ({"group": 1000 * ["boy", "Girl", "girl"]}, "'Girl', 'girl' differ only in letter case"),
        ({"reference": 2}, "Give `group` too"),
        ({"release": ["i01"]}, "options of `anchors`"),
    ],
)
def test_a_fault_is_named(options, message):
    with pytest.raises(pincvi.InputError, match=message):
        fit(**options)
