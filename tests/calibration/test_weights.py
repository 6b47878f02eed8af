import examples
import numpy as np
import pytest
from examples import Q, apart, rms

import pincvi
from pincvi.inference import dataset as cohort
from pincvi.inference.process_group import ProcessGroup

RESPONSES = examples.simulate("dina", 3000, missing=0.1).responses


def fit(responses=RESPONSES, **options):
    return pincvi.fit(responses, Q, model="dina", **options)


@pytest.fixture(scope="module")
def plain():
    return fit()


@pytest.fixture(scope="module")
def patterns():
    """2,000 people on five items, as a table of patterns and their `freq`; and as the rows that those stand for."""
    q = Q.iloc[[0, 1, 3, 4, 9], :2]
    table = pincvi.simulate(q, model="dina", n=2000).responses.value_counts().rename("freq").reset_index()
    return q, table, table.loc[table.index.repeat(table["freq"]), q.index].reset_index(drop=True)


def test_counts_are_repeated_rows(patterns, monkeypatch):
    q, table, rows = patterns
    monkeypatch.setattr("pincvi.data.responses.persons._REPEATED_CELLS", 999)
    counted, repeated = pincvi.fit(table, q, model="dina", counts="freq"), pincvi.fit(rows, q, model="dina")
    assert counted.parameters.equals(repeated.parameters)
    assert counted.provenance["people"] == 2000
    assert pincvi.assess(counted, table).srmsr == pincvi.assess(repeated, rows).srmsr
    assert pincvi.compare(counted, table, draws=4).marginal.equals(pincvi.compare(repeated, rows, draws=4).marginal)
    one, other = pincvi.summarise(counted, table), pincvi.summarise(repeated, rows)
    np.testing.assert_allclose(one, other, rtol=0.06)
    assert len(counted.score(table)) == len(table)
    assert pincvi.assess(counted, table.reindex(range(len(table) + 2))).srmsr == pincvi.assess(counted, table).srmsr


@pytest.mark.usefixtures("unscored")
def test_pretests_and_the_monitor_count_the_people_of_a_pattern(patterns):
    q, table, rows = patterns
    counted = pincvi.fit(table.drop(columns=q.index[-1]), q[:-1], model="dina", counts="freq")
    one, other = (pincvi.pretest(counted, each, q[-1:]) for each in (table, rows))
    assert one.items.equals(other.items)
    assert one.options.equals(other.options)
    miskeyed = table.drop(columns=q.index[-1]).assign(**{q.index[0]: 0})
    with pytest.warns(pincvi.BatchWarning, match=q.index[0]):
        counted.score(miskeyed)
    with pytest.warns(pincvi.InputWarning, match="taken for sampling weights"):
        weighted = pincvi.summarise(counted, table.drop(columns=q.index[-1]).clip(upper=40), weights="freq")
    assert (weighted["people"] == len(table)).all()


def test_one_weight_may_not_outweigh_all_the_others(plain):
    weights = np.random.default_rng(0).uniform(50, 150, 1000)
    weights[6] = 9999
    with pytest.raises(pincvi.InputError, match="9999, in data row 7 "):
        pincvi.assess(plain, RESPONSES[:1000], weights=weights)


@pytest.mark.usefixtures("unscored")
def test_weights_are_a_sampling_design_whatever_their_size(patterns):
    q, table, _ = patterns
    with pytest.warns(pincvi.InputWarning, match="'freq' is taken for sampling weights.*--counts"):
        pincvi.fit(table.assign(freq=table["freq"].clip(upper=40)), q, model="dina", weights="freq")
    weights = 1 + np.arange(3000) % 3
    np.testing.assert_allclose(fit(weights=weights).parameters, fit(weights=100 * weights).parameters, rtol=1e-3)


@pytest.mark.parametrize(
    "verb",
    [
        lambda _, weights: fit(weights=weights),
        lambda plain, weights: pincvi.assess(plain, RESPONSES, weights=weights),
        lambda plain, weights: pincvi.summarise(plain, RESPONSES, weights=weights),
        lambda plain, weights: plain.plausible_values(RESPONSES, weights=weights),
    ],
)
def test_a_stray_weight_is_refused_by_its_row(plain, verb):
    with pytest.raises(pincvi.InputError, match=r"3,000 people count as only 1\.7.*9999, in data row 42 \(person 42\)"):
        verb(plain, np.where(RESPONSES.index == 42, 9999, 1))


def test_a_stray_weight_in_a_small_group_is_refused_too():
    with pytest.raises(pincvi.InputError, match=r"50 people of group 'small'.*data row 7 "):
        fit(weights=np.where(RESPONSES.index == 7, 60, 1), group=np.where(RESPONSES.index <= 50, "small", "large"))


def test_equal_weights_of_any_size_change_nothing(plain):
    weighted = fit(RESPONSES.assign(w=250.0), weights="w")
    assert apart(weighted, plain).max() < 0.15
    np.testing.assert_allclose(weighted.parameters["sd"], plain.parameters["sd"], rtol=0.1)
    assert rms(weighted.score(RESPONSES.assign(w=1)).mean - plain.score(RESPONSES).mean) < 0.003


@pytest.mark.usefixtures("unscored")
def test_unequal_weights_cost_kishs_design_effect(plain):
    weights = np.random.default_rng(0).exponential(size=len(RESPONSES))  # E w² / (E w)² = 2
    assert (fit(weights=weights).parameters["sd"] / plain.parameters["sd"]).median() == pytest.approx(2**0.5, rel=0.06)


@pytest.mark.usefixtures("unscored")
def test_clusters_of_copies_count_as_one_person_each(plain):
    copies = fit(np.tile(RESPONSES, (4, 1)), cluster=np.tile(RESPONSES.index, 4))
    np.testing.assert_allclose(copies.parameters["sd"], plain.parameters["sd"], rtol=0.15)


@pytest.mark.usefixtures("unscored")
def test_the_sandwich_stretches_an_estimated_populations_ridges_too():
    values = {"a": [1.0, 1.0], "b": [1.0, 1.0]}
    once = pincvi.simulate(examples.TWO_SKILLS, model="free-pinc", n=15_000, population=values).responses.to_numpy()
    twice, q = once.repeat(2, 0), examples.TWO_SKILLS
    naive, clustered = (
        pincvi.fit(twice, q, model="free-pinc", cluster=np.arange(len(twice)) // size).population["sd"]
        for size in (1, 2)
    )
    np.testing.assert_allclose(clustered / naive, 2**0.5, rtol=0.15)


def test_marks_stay_with_their_people_however_the_batches_are_cut(monkeypatch):
    monkeypatch.setattr(cohort, "_PART", 64)
    number = np.arange(1, 256)
    signs, marks = 2 * (number[:, None] >> np.arange(8) & 1).astype(np.int8) - 1, np.c_[number, number % 2, number]
    batches = zip(*(np.split(each, [3, 100, 101]) for each in (signs, marks.astype(np.float32))), strict=True)
    people = cohort.DataSet(batches, np.random.default_rng(0), ProcessGroup(examples.signs([1]).device))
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
        ({"counts": np.zeros(3000)}, "Every count is 0"),
        ({"counts": np.full(3000, 1.5)}, "count of person 1 is 1.5.*--weights"),
        ({"counts": np.full(3000, 10**6)}, "over 100,000,000 people"),
        ({"cluster": np.ones(3000)}, "Everyone is in the cluster '1'"),
        ({"group": np.arange(3000)}, "over 30 groups"),
        ({"group": np.arange(3000) % 2, "reference": 2}, "no group '2'.*'0', '1'"),
        ({"reference": 2}, "Give `group` too"),
        ({"release": ["i01"]}, "options of `anchors`"),
    ],
)
def test_a_fault_is_named(options, message):
    with pytest.raises(pincvi.InputError, match=message):
        fit(**options)
