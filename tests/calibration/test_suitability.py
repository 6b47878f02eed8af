"""Whether a fit notices that its population does not suit the data."""

import examples
import numpy as np
import pandas as pd
import pytest
from designs import Bank

import pincvi
from pincvi.statistics.population_fit import residual_variance

LONG = pd.DataFrame(12 * [[1, 0], [0, 1], [1, 1]], [f"i{number}" for number in range(36)], ["add", "carry"])


def beta_cohort(a, b, q=examples.TWO_SKILLS):
    return pincvi.simulate(q, model="free-pinc", n=2000, population={"a": a, "b": b}).responses


@pytest.mark.parametrize(
    ("a", "b", "q", "message"),
    [
        (19, 1, examples.TWO_SKILLS, "far abler, which forces the median guess up to 0.[78]"),
        (1, 12, examples.TWO_SKILLS, "far weaker, which forces the median slip up"),
        (2, 0.8, LONG, "at 0.50, and the answers put it near 0.[67]"),
    ],
)
@pytest.mark.usefixtures("hurried")
def test_a_cohort_that_is_far_from_uniform_gets_no_classes_from_pinc(a, b, q, message):
    with pytest.warns(pincvi.FitWarning, match=f"{message}.*Fit corr-pinc.*All classes are withheld"):
        fit = pincvi.fit(responses := beta_cohort(a, b, q), q, model="pinc")
    assert fit.attributes["reason"].tolist() == 2 * ["unsuitable population"]
    assert fit.score(responses, monitor=False).classify().isna().all(axis=None)
    with pytest.warns(pincvi.FitWarning, match="These estimates are biased.*Fit corr-pinc"):
        fit.plausible_values(responses[:90], count=1)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.slow
def test_the_model_that_is_named_finds_the_masters_of_a_cohort_at_the_ceiling():
    fit = pincvi.fit(responses := beta_cohort(19, 1), examples.TWO_SKILLS, model="corr-pinc")
    assert (fit.attributes["reliability"] < 0.5).all()
    assert (fit.score(responses).classify() == "master").mean().min() > 0.95


@pytest.mark.usefixtures("hurried")
def test_a_fixed_population_that_is_the_true_one_passes():
    model = pincvi.Model(population=pincvi.IndependentBeta(a=2, b=0.8))
    assert pincvi.fit(beta_cohort(2, 0.8, LONG), LONG, model=model).findings == {}


@pytest.mark.usefixtures("hurried")
def test_skills_that_vary_beyond_one_trait_are_found():
    truth = pincvi.simulate(LONG, model="corr-pinc", n=2000, population={"correlation": 0.7})
    with pytest.warns(pincvi.FitWarning, match="vary beyond the one trait.*Fit corr-pinc.*All classes are withheld"):
        fit = pincvi.fit(truth.responses, LONG, model="ho-pinc")
    lower, upper = fit.score(truth.responses).interval(0.9)
    covered = ((lower < truth.mastery) & (truth.mastery < upper)).mean(axis=None)
    found = residual_variance(fit._contents.calibration, examples.signs(truth.responses).numpy(), np.ones(2000))
    assert covered < found.coverage < 0.8


def test_a_bank_is_judged_too():
    bank = Bank.simulate("pinc", 3000, 300, 2, 30)
    with pytest.warns(pincvi.FitWarning, match="vary beyond the one trait"):
        pincvi.fit(bank.responses, bank.q, model="ho-pinc")


def test_data_from_the_model_give_no_finding(fit):
    assert "unsuitable population" not in fit.findings


def test_the_test_of_one_trait_keeps_its_level(fitted):
    calibration = fitted("ho-pinc")._contents.calibration
    cohorts = np.split(examples.signs(examples.takers(fitted("ho-pinc"), 200_000, missing=0.2)).numpy(), 200)
    assert sum(residual_variance(calibration, each, np.ones(len(each))).significant for each in cohorts) <= 6
