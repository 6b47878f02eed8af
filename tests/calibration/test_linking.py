"""Three cohorts, under the model that is quickest to fit."""

import numpy as np
import oracle
import pytest
from examples import GUESS, SHARES, SLIP, Q, rms

import pincvi

PROFILES = oracle.profile_nodes(SHARES)[0]
ANCHORS = [*Q.index[:6], "i13"]
SHARED = {"share": SHARES}
NEW_Q = Q.rename({item: f"new {item}" for item in Q.index.drop(ANCHORS)})


def shares(year):
    tilted = SHARES * np.exp(0.2 * year * PROFILES.sum(1))
    return tilted / tilted.sum()


def cohort(year, people=4000, guess=GUESS):
    q, population = NEW_Q if year else Q, {"share": shares(year)}
    return pincvi.simulate(
        q, model="dina", n=people, slip=SLIP, guess=guess, population=population, seed=year
    ).responses


@pytest.fixture(scope="module")
def first():
    return pincvi.fit(cohort(0), Q, model="dina", cohort=2024)


@pytest.fixture(scope="module")
def second(first):
    return pincvi.fit(cohort(1), NEW_Q, model="dina", anchors=first, keep_population=True, cohort=2025)


def test_anchors_keep_their_values_and_new_items_join_their_scale(first, second):
    assert second.items.loc[ANCHORS, ["slip", "guess"]].equals(first.items.loc[ANCHORS, ["slip", "guess"]])
    np.testing.assert_allclose(second.items.loc[ANCHORS], first.items.loc[ANCHORS], rtol=0.06)
    assert rms((second.items["guess"] - GUESS) / second.items["guess_sd"]) < 1.5
    assert second.drift.index.tolist() == ANCHORS
    assert second.drift["adjusted_p"].min() > 0.01


def test_a_kept_population_gives_the_old_scores_for_the_same_answers(first, second):
    answers = cohort(1, 200)[ANCHORS]
    assert rms(second.score(answers, allow_subset=True).mean - first.score(answers, allow_subset=True).mean) < 0.004
    assert rms(second.population["mean"] - shares(1)) < rms(second.population["mean"] - shares(0)) / 2


@pytest.mark.usefixtures("unscored")
def test_years_chain_and_a_drifting_anchor_is_flagged_and_released(second, tmp_path):
    second.save(tmp_path / "second")
    responses = cohort(2, guess=GUESS + 0.15 * (Q.index == "i05"))
    with pytest.warns(pincvi.FitWarning, match="Anchor 'i05' drifted"):
        drift = pincvi.fit(responses, NEW_Q, model="dina", anchors=tmp_path / "second").drift
    assert drift["chi_square"].idxmax() == "i05"
    assert drift["guess_difference"]["i05"] == pytest.approx(0.15, abs=3 * drift["guess_difference_se"]["i05"])

    third = pincvi.fit(responses, NEW_Q, model="dina", anchors=second, release=["I05"])
    assert ("i05" in third.drift.index, third.converged) == (False, True)
    for year, since in enumerate(["2024", "2025"]):
        growth = third.growth.loc[since].loc["mastery"]
        assert (abs(growth["change"] - (shares(2) - shares(year)) @ PROFILES) < 3 * growth["se"]).all()
        np.testing.assert_allclose(growth["se"], np.sqrt(2 * 0.25 / 4000), rtol=0.2)  # of two shares near a half


def miskeyed(items):
    """More people of the first year, with those items marked against a distractor."""
    responses, rng = (
        pincvi.simulate(Q, model="dina", n=4000, slip=SLIP, guess=GUESS, population=SHARED, seed=9).responses,
        np.random.default_rng(0),
    )
    return responses.assign(**{item: (1 - responses[item]) * (rng.random(4000) < 1 / 3) for item in items})


@pytest.mark.usefixtures("unscored")
@pytest.mark.parametrize("items", [["i02"], ["i01", "i11"]])
def test_miskeyed_anchors_are_released_and_blame_no_others(first, items, tmp_path):
    with pytest.warns(pincvi.FitWarning, match="drifted and was calibrated anew.*--release"):
        pincvi.fit(miskeyed(items), Q, model="dina", anchors=first).save(tmp_path / "linked")
    linked = pincvi.load(tmp_path / "linked")
    drift, growth = linked.drift, linked.growth.loc["2024"].loc["mastery"]
    assert drift.index[~drift["held"]].tolist() == drift.index[drift["adjusted_p"] < 0.01].tolist() == items
    for name in ("slip", "guess"):
        np.testing.assert_allclose(drift[f"{name}_difference"][items], (linked.items - first.items)[name][items])
        assert (first.items[name] + drift[f"{name}_difference"]).between(0, 1).all()
    assert (abs(growth["change"]) < 3 * growth["se"]).all()
    assert (linked.converged, "LINK IN DOUBT" in str(linked)) == (False, True)


@pytest.mark.usefixtures("unscored")
def test_growth_that_must_rest_on_a_drifted_anchor_is_a_problem(first):
    with pytest.warns(pincvi.FitWarning, match="No anchor needs|Growth rests on anchor .*too few anchors"):
        linked = pincvi.fit(miskeyed(["i01"]), Q, model="dina", anchors=first, release=Q.index.drop(["i01", "i04"]))
    assert linked.drift["held"].all()
    assert linked.problems[-1].startswith("Growth rests on anchor 'i01'")


@pytest.mark.usefixtures("unscored")
def test_growth_carries_the_anchors_errors_together_with_the_old_populations(first):
    """With the very same people, growth has the error of two cohorts, and no more than without anchors at all."""
    again = pincvi.fit(cohort(0), Q, model="dina", anchors=first)
    known = pincvi.from_parameters(first.items[["slip", "guess"]], Q, model="dina", population=first.population)
    alone = pincvi.fit(cohort(0), Q, model="dina", anchors=known).growth["se"].to_numpy()
    assert (abs(again.growth["change"]) < 0.2 * alone).all()
    np.testing.assert_allclose(again.growth["se"], 2**0.5 * alone, rtol=0.07)
    np.testing.assert_allclose(again.population["sd"], first.population["sd"], rtol=0.1)


@pytest.mark.parametrize(
    ("q", "options", "message"),
    [
        (Q, {"model": "ho-dina"}, "Fit the same model"),
        (Q.iloc[:, ::-1], {}, "in that order"),
        (Q.rename("x{}".format), {}, "share neither items nor a population"),
        (Q.assign(add=1), {}, "Anchor 'i02'.* needs other attributes"),
        (Q, {"release": ["i99"]}, "'i99' is to be released, but is no anchor"),
        (Q, {"cohort": "2024"}, "an earlier one's"),
    ],
)
def test_a_fault_is_named(first, q, options, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.fit(cohort(0, 50).to_numpy(), q, **{"model": "dina", "anchors": first} | options)
