import pickle

import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from examples import GUESS, INTERCEPT, SLIP, SLOPE, Q, rms

import pincvi

SHIFT = {"north": 0.0, "south": -0.7}
BIASED = "i04"


def true_mean(group):
    nodes, weights = oracle.theta_nodes(SLOPE, INTERCEPT + SHIFT[group])
    return weights @ nodes[:, :3]


@pytest.fixture(scope="module")
def responses():
    parts = []
    for seed, (group, shift) in enumerate(SHIFT.items()):
        guess, population = GUESS + 0.25 * seed * (Q.index == BIASED), {"slope": SLOPE, "intercept": INTERCEPT + shift}
        simulation = pincvi.simulate(
            Q, model="ho-pinc", n=3000, slip=SLIP, guess=guess, population=population, seed=seed
        )
        parts.append(simulation.responses.assign(region=group))
    return pd.concat(parts[::-1], ignore_index=True)


@pytest.fixture(scope="module")
def grouped(responses):
    return pincvi.fit(responses, Q, model="ho-pinc", group="region")


def test_group_means_and_their_difference_are_recovered(grouped):
    north, south = (grouped.group_means.loc[group] for group in SHIFT)
    assert (north["difference"] == 0).all()
    assert (abs(north["mean"] - true_mean("north")) < 3 * north["se"]).all()
    assert (abs(south["difference"] - (true_mean("south") - true_mean("north"))) < 3 * south["difference_se"]).all()
    assert (south["difference"] > 4 * south["difference_se"]).all()


def test_the_biased_item_stands_out(grouped):
    tests = grouped.functioning.loc["south"]
    assert tests["chi_square"].idxmax() == BIASED
    assert tests["adjusted_p"][BIASED] < 0.01
    assert tests["guess_difference"][BIASED] == pytest.approx(0.25, abs=2.5 * tests["guess_difference_se"][BIASED])


def test_a_score_depends_on_the_group_only_on_request(grouped, responses):
    some = responses[2900:3100]
    common, items = grouped.score(some).mean, some[Q.index]
    assert common.equals(grouped.score(some.assign(region="north")).mean)
    own = grouped.score(some, group="region").mean
    assert rms(common - oracle.posterior_under(grouped, items)[0][:, :3]) < 0.01 < rms(own - common)
    for group, rows in some.groupby("region").groups.items():
        assert rms(own.loc[rows] - oracle.posterior_under(grouped, items.loc[rows], group)[0][:, :3]) < 0.004
    with pytest.raises(pincvi.InputError, match=r"no group 'east'.*'north', 'south'"):
        grouped.score(some.assign(region="east"), group="region")


def test_the_common_population_is_the_groups_together(grouped):
    nodes, weights = oracle.nodes_of(grouped.model, grouped.population.query("group.isna()")["mean"].to_numpy(), 3)
    np.testing.assert_allclose(
        weights @ nodes[:, :3], grouped.group_means["mean"].unstack().mean()[Q.columns], atol=0.01
    )


def test_a_summary_by_plausible_values_agrees_with_the_model(grouped, responses):
    summary = pincvi.summarise(grouped, responses, group="region").loc["south"].loc[Q.columns]
    model = grouped.group_means.loc["south"]
    assert (abs(summary["difference"] - model["difference"]) < model["difference_se"]).all()


@pytest.mark.usefixtures("hurried", "unscored")
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_numbered_groups_go_in_the_order_of_their_numbers(responses):
    some, grades = responses[Q.index][:300], np.tile(["grade 10", "grade 9"], 150)
    result = pincvi.fit(some, Q, model="ho-dina", group=grades)
    means = result.group_means
    assert list(means.index.unique(0)) == ["grade 9", "grade 10"]
    assert (means.loc["grade 9", "difference"] == 0).all()
    assert list(pincvi.summarise(result, some, group=grades).index.unique(0))[1:] == ["grade 9", "grade 10"]


def test_it_saves_whole(grouped, responses, tmp_path):
    grouped.save(tmp_path / "model")
    for copy in (pincvi.load(tmp_path / "model"), pickle.loads(pickle.dumps(grouped))):
        for table in ("parameters", "population", "group_means", "functioning"):
            assert getattr(copy, table).equals(getattr(grouped, table))
        assert copy.score(responses[:9], group="region").mean.equals(grouped.score(responses[:9], group="region").mean)
    assert grouped.to_datatree()["posterior"]["slope|south"].shape == (4, 512, 3)


def test_groups_that_share_no_item_are_refused_by_name(responses):
    apart = responses[Q.index].mask((responses["region"] == "north").to_numpy()[:, None] == (Q.index < "i07"))
    with pytest.raises(pincvi.InputError, match=r"2 parts.*group 'south' \(items 'i01'.*; group 'north' \(items 'i07'"):
        pincvi.fit(apart, Q, model="ho-pinc", group=responses["region"])


@pytest.mark.usefixtures("hurried", "unscored")
@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.slow
def test_under_pinc_the_scale_rests_on_no_label():
    q = examples.TWO_SKILLS
    usual, able = (
        pincvi.simulate(q, model="pinc", n=3000),
        pincvi.simulate(q, model="free-pinc", n=100, population={"a": 8, "b": 1}, seed=1),
    )
    responses, truth = np.vstack([usual.responses, able.responses]), able.mastery.mean() - usual.mastery.mean()
    for label in "az":
        means = pincvi.fit(responses, q, model="pinc", group=3000 * ["m"] + 100 * [label]).group_means
        np.testing.assert_allclose(means.loc[label, "mean"] - means.loc["m", "mean"], truth, atol=0.06)


@pytest.mark.usefixtures("hurried", "unscored")
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_the_reference_only_chooses_what_differences_are_taken_from(responses):
    north, south = (pincvi.fit(responses[::10], Q, model="ho-dina", group="region", reference=each) for each in SHIFT)
    assert north.parameters.equals(south.parameters)
    np.testing.assert_allclose(
        north.group_means.loc["south", "difference"], -south.group_means.loc["north", "difference"]
    )


@pytest.mark.usefixtures("unscored")
def test_an_item_that_is_miskeyed_for_one_group_blames_no_others():
    responses, group = examples.simulate("dina", 6000).responses, np.arange(6000) % 2
    responses["i02"] = (responses["i02"] + group) % 2
    tests = pincvi.fit(responses, Q, model="dina", group=group).functioning.loc["1"]
    assert tests.index[tests["adjusted_p"] < 0.01].tolist() == ["i02"]
    # The nearest item that never falls with mastery is flat, at the share that is now right.
    right = responses["i02"][group == 1].mean()
    found = tests.loc["i02", ["slip_difference", "guess_difference"]]
    np.testing.assert_allclose(found, [1 - right - SLIP[1], right - GUESS[1]], atol=0.04)
