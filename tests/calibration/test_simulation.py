import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from examples import GUESS, SLIP, Q
from scipy import special, stats

import pincvi


def test_response_patterns_have_the_models_probabilities(case):
    items = [0, 1, 9, 11, 12]
    people = examples.simulate(case.model, 200_000, seed=3)
    patterns, counts = np.unique(people.responses.iloc[:, items], axis=0, return_counts=True)
    log_chance = oracle.posterior(patterns, Q.iloc[items], SLIP[items], GUESS[items], case.nodes(case.constrained))[2]
    assert stats.chisquare(counts, 200_000 * np.exp(log_chance)).pvalue > 0.001
    chance = oracle.chance(people.mastery.to_numpy(), Q, SLIP, GUESS)
    assert np.polyfit(chance.ravel(), people.responses.to_numpy().ravel(), 1) == pytest.approx([1, 0], abs=0.005)


def test_the_seed_decides_the_data_and_gaps_come_at_the_rate_asked():
    one, same, other = (examples.simulate("pinc", 5000, missing=0.3, seed=seed).responses for seed in (1, 1, 2))
    assert one.equals(same)
    assert not one.equals(other)
    assert one.isna().mean(axis=None) == pytest.approx(0.3, abs=0.01)


def test_parameters_in_a_series_match_by_name():
    slip = pd.Series(0.0, Q.index[::-1]).mask(Q.index[::-1] == "i02", 1.0)
    responses = pincvi.simulate(Q, model="pinc", n=500, slip=slip, guess=0).responses
    assert responses.columns[responses.sum() == 0].tolist() == ["i02"]


def test_a_fits_own_tables_can_be_simulated_from(fitted):
    fit = fitted("ho-pinc")
    people = pincvi.simulate(Q, model=fit.model, n=5, population=fit.population[::-1])
    slope, intercept = fit.population["mean"].to_numpy().reshape(2, -1)
    np.testing.assert_allclose(special.logit(people.mastery), slope * people.traits.to_numpy() - intercept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "number of people is 0"),
        ({"n": 10**12}, "the limit"),
        ({"slip": 0.6, "guess": 0.6}, "sum is at most 1"),
        ({"slip": [0.1, 0.2]}, "one for each of 'i01'"),
        ({"missing": 1.5}, "share missing is 1.5"),
        ({"population": {"slope": -1}}, "slope given is outside.*0 or more"),
        ({"model": "dina", "population": {"share": 0.2}}, "sum to 1"),
        ({"population": pincvi.HigherOrder()}, "belongs in model="),
        ({"population": {"a": 1}}, "no population parameter 'a'"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.simulate(Q, **{"model": "ho-pinc", "n": 10} | options)
