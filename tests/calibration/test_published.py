"""Scorers from known parameters, and their plausible values and summaries, for which the truth is known too."""

import functools

import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from examples import EVERY_POPULATION, GUESS, SLIP, VALUES, Q, rms

import pincvi

ITEMS = pd.DataFrame({"slip": SLIP, "guess": GUESS}, Q.index)


@functools.cache
def known(name, rule="conjunctive"):
    model = pincvi.Model(population=EVERY_POPULATION[name], rule=rule)
    return pincvi.from_parameters(ITEMS[::-1], Q, model=model, population=VALUES[name])


@pytest.mark.parametrize(
    ("name", "rule"), [examples.slow("corr-pinc", "conjunctive"), ("free-pinc", "disjunctive"), ("dina", "conjunctive")]
)
def test_scores_and_plausible_values_follow_the_true_posterior(name, rule, tmp_path):
    known(name, rule).save(tmp_path / "model")
    fit = pincvi.load(tmp_path / "model")
    simulation = examples.simulate(fit.model, 100_000, missing=0.1)  # enough to estimate their population closely
    some = simulation.responses[:200]
    truth = oracle.posterior_under(fit, some)[0]
    for method, tolerance in {"amortized": 0.012, "refined": 0.004, "exact": 2e-4}.items():
        assert rms(fit.score(some, method=method).mean - truth) < tolerance

    values = fit.plausible_values(simulation.responses, count=4, seed=1)
    first, second, *_ = every = [values.filter(like=f"_pv{number}").to_numpy() for number in range(1, 5)]
    expected, scores = simulation.mastery.cov().to_numpy(), fit.score(simulation.responses)
    tolerance = 0.04 * expected[0, 0]
    np.testing.assert_allclose(np.cov(np.concatenate(every).T), expected, atol=tolerance)
    assert (scores.mean.var() < expected.diagonal() - 2 * tolerance).all()
    assert np.var(first - second) / 2 == pytest.approx((scores.sd**2).mean(axis=None), rel=0.06)


@pytest.mark.usefixtures("unscored")
def test_a_file_with_sds_gives_them_back(tmp_path):
    table = ITEMS.assign(slip_sd=0.02, guess_sd=0.03)
    table.rename(columns=str.title).to_csv(tmp_path / "items.csv", sep=";", decimal=",")
    fit = pincvi.from_parameters(tmp_path / "items.csv", Q, model="dina", population=VALUES["dina"])
    np.testing.assert_allclose(fit.items[table.columns], table, rtol=0.005)


@pytest.mark.parametrize(
    ("items", "population", "message"),
    [
        (ITEMS[1:], VALUES["dina"], "no row for item 'i01'"),
        (ITEMS.assign(slip=10.0), VALUES["dina"], "slip of item 'i01' is 10.0"),
        (ITEMS.assign(slip=0.9), VALUES["dina"], "sum is at most 1"),
        (ITEMS[["slip"]], VALUES["dina"], "no column 'guess'"),
        (ITEMS, None, "population's 'share' too"),
    ],
)
def test_a_fault_is_named(items, population, message):
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.from_parameters(items, Q, model="dina", population=population)


def test_a_summary_is_the_textbook_formula_where_answers_show_mastery_without_error():
    items = pd.DataFrame({"slip": 0.001, "guess": 0.001}, Q.index)
    fit, rng = pincvi.from_parameters(items, Q, model="dina", population=VALUES["dina"]), np.random.default_rng(0)
    truth = pincvi.simulate(Q, model="dina", n=6000, slip=0, guess=0, population=VALUES["dina"])
    weights, zone, half = rng.uniform(1, 5, 6000), np.arange(6000) // 400, np.arange(6000) // 200 % 2
    doubled = [weights * np.where(zone == each, 2 * half, 1) for each in range(15)]
    dropped = [weights * (zone != each) for each in range(15)]
    designs = [
        ({"jackknife": (zone, half)}, doubled, 1),
        ({"replicates": np.transpose(doubled), "replicate_factor": 0.5}, doubled, 0.5),
        ({"cluster": zone}, dropped, 14 / 15),
    ]
    for options, replicates, factor in designs:
        row = pincvi.summarise(fit, truth.responses, weights=weights, count=6, **options).loc["(all)", "add"]
        whole, *others = (np.average(truth.mastery["add"], 0, each) for each in (weights, *replicates))
        error = np.sqrt(factor * np.square(others - whole).sum())
        np.testing.assert_allclose(row[:2], [6000, whole], rtol=1e-6)
        np.testing.assert_allclose(row[2:], error, rtol=0.005)
    alone = pincvi.summarise(fit, truth.responses, group=half).loc["(all)", "add"]
    assert alone["sampling_se"] == pytest.approx(truth.mastery["add"].std() / 6000**0.5, rel=0.05)
