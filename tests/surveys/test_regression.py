"""Latent regression, and plausible values that are conditioned on covariates."""

import re

import numpy as np
import pandas as pd
import pytest
from cohorts import ITEMS, TEST, known, levels, mastery, sit
from scipy import optimize, special, stats

import pincvi
from pincvi.calibration.examinees import Examinees
from pincvi.data.responses.covariates import Covariates
from pincvi.data.responses.persons import Facts, Persons
from pincvi.surveys.leverage import cluster_corrections

SES, PRIVATE = np.array([0.5, 0.25, 0]), np.array([0, 0.4, -0.3])


def cohort(people, model="corr-pinc", seed=0):
    """Their responses, their covariates, and their mastery as a function of those."""
    rng, noise = np.random.default_rng([8, seed]), levels(people, seed)
    ses = rng.normal(size=people)
    private = ses + rng.normal(size=people) > 0.5

    def true(ses=ses, private=private):
        return mastery(np.outer(ses, SES) + np.outer(private, PRIVATE) + noise, model)

    responses = sit(true(), seed)
    return responses, pd.DataFrame({"ses": ses, "sector": np.where(private, "private", "Local")}, responses.index), true


@pytest.mark.parametrize("model", ["corr-pinc", "pinc", "ho-pinc", "dina", "ho-dina"])
@pytest.mark.filterwarnings("ignore::pincvi.BatchWarning")  # these people have more than one trait
def test_effects_are_recovered_under_every_model(model):
    (responses, persons, true), ones = cohort(6000, model), np.ones(6000)
    table = pincvi.regress(known(model), responses, covariates=["ses", "sector"], persons=persons)
    ses, private = (table.xs(term, level="term").loc[TEST.columns] for term in ("ses", "sector[private]"))
    by_ses = (true(persons["ses"] + 0.25) - true(persons["ses"] - 0.25)).mean(0) / 0.5
    for own, effect, change in (
        (ses, SES, by_ses),
        (private, PRIVATE, (true(private=ones) - true(private=0 * ones)).mean(0)),
    ):
        assert (abs(own["mastery_change"] - change) < 3.3 * own["mastery_se"]).all()
        assert "dina" in model or (abs(own["effect"] - effect) < 3.3 * own["se"]).all()
    assert ses["mastery_se"].max() < 0.01
    assert ("theta" in table.index) == (model == "ho-pinc")


def test_one_binary_attribute_gives_the_logistic_regression_of_maximum_likelihood():
    q, rng = TEST[["add"]][TEST.sum(axis=1).eq(1) & TEST["add"].eq(1)], np.random.default_rng(0)
    fit, age = (
        pincvi.from_parameters(ITEMS.loc[q.index], q, model="dina", population={"share": 0.5}),
        rng.normal(10, 2, 3000),
    )
    chance = np.stack([fit.items["guess"], 1 - fit.items["slip"]])
    right = rng.random((3000, len(q))) < chance[1 * (rng.random(3000) < special.expit(0.4 * (age - 9)))]
    likelihood = np.where(right[:, None], chance, 1 - chance).prod(2)

    def loss(at):
        mastered = special.expit(at[0] + at[1] * (age - 10))
        return -np.log(likelihood[:, 0] * (1 - mastered) + likelihood[:, 1] * mastered).sum()

    best = optimize.minimize(loss, [0, 0]).x
    curvature = optimize.approx_fprime(best, lambda at: optimize.approx_fprime(at, loss, 1e-4), 1e-4)
    (found,) = pincvi.regress(fit, pd.DataFrame(1 * right, columns=q.index), covariates={"age": age}).itertuples()
    assert found.effect == pytest.approx(best[1], abs=0.1 * found.se)
    assert found.se == pytest.approx(np.linalg.inv(curvature)[1, 1] ** 0.5, rel=0.05)
    assert found.mastery_change == pytest.approx(
        best[1] * stats.logistic.pdf(best[0] + best[1] * (age - 10)).mean(), rel=0.01
    )


@pytest.mark.parametrize("model", ["corr-pinc", "ho-pinc", "dina"])
@pytest.mark.filterwarnings("ignore::pincvi.BatchWarning")
def test_conditioned_plausible_values_keep_their_slopes_and_the_others_do_not(model):
    (responses, persons, true), fit = cohort(4000, model), known(model)
    responses, slope = (
        responses.mask(np.random.default_rng(0).random(responses.shape) < 0.5),
        np.polyfit(persons["ses"], true()[:, 0], 1)[0],
    )
    values = [
        fit.with_coding(blank="not_administered").plausible_values(responses, covariates=each)
        for each in (persons, None)
    ]
    conditioned, plain = (np.polyfit(persons["ses"], each.filter(like="add_"), 1)[0].mean() for each in values)
    assert plain + 0.02 < conditioned == pytest.approx(slope, abs=0.015)
    assert list(values[0]) == list(values[1])


def test_a_summary_takes_its_groups_into_the_conditioning_model():
    responses, persons, true = cohort(4000)
    means = pd.DataFrame(true()).groupby(persons["sector"].to_numpy()).mean()
    summaries = [
        pincvi.summarise(known(), responses, group="sector", covariates=each, persons=persons, count=8).loc["private"]
        for each in (None, ["ses"], ["sector", "ses"])
    ]
    for each in summaries:
        assert (abs(each["difference"] - means.diff().iloc[1].to_numpy()) < 3 * each["difference_se"]).all()
        np.testing.assert_allclose(each["sampling_se"], summaries[0]["sampling_se"], rtol=0.12)


def test_standard_errors_follow_the_design():
    """Four copies of everyone say no more than one does, and the units of a covariate change nothing."""
    responses, persons, _ = cohort(1500, "dina")
    single = pincvi.regress(known("dina"), responses, covariates=persons[["ses"]])
    copies, number = np.tile(responses, (4, 1)), np.tile(np.arange(1500), 4)
    zone, half, given = number // 2, number % 2, {"covariates": {"ses": 1e9 + 1000 * np.tile(persons["ses"], 4)}}
    replicates = np.where(zone[:, None] % 250 == np.arange(250), 2 * half[:, None], 1)
    for design in ({"cluster": number}, {"jackknife": (zone, half)}, {"replicates": replicates, "replicate_factor": 1}):
        found = pincvi.regress(known("dina"), copies, **given, **design).drop(columns="p")
        np.testing.assert_allclose(
            1000 * found[["effect", "mastery_change"]], single[["effect", "mastery_change"]], atol=0.01
        )
        np.testing.assert_allclose(1000 * found[["se", "mastery_se"]], single[["se", "mastery_se"]], rtol=0.15)


def test_weights_undo_a_selection_on_mastery():
    responses, persons, true = cohort(12_000, "dina")
    chance = np.where((true()[:, 0] > 0) == (persons["ses"] > 0), 0.25, 0.9)
    chosen, persons = np.random.default_rng(0).random(12_000) < chance, persons.assign(weight=1 / chance)
    whole, plain, weighted = (
        pincvi.regress(known("dina"), some, covariates="ses", persons=persons, weights=weights).iloc[0]
        for some, weights in ((responses, None), (responses[chosen], None), (responses[chosen], "weight"))
    )
    assert 4 * abs(weighted["effect"] - whole["effect"]) < 12 * weighted["se"] < whole["effect"] - plain["effect"]


def test_the_calibrations_error_counts(small):
    """With many people and a small calibration, it is nearly all of the error of a large effect."""
    fit, (responses, persons, _) = small("pinc")[1], cohort(8000)
    exact = pincvi.from_parameters(fit.items[["slip", "guess"]], fit.q, model="pinc")
    own, held = (
        pincvi.regress(each, responses[fit.q.index], covariates=persons[["ses"]])["se"] for each in (fit, exact)
    )
    assert own.iloc[0] > 1.3 * held.iloc[0]


def test_a_sample_with_everyone_s_gradient_gives_the_same_estimate(monkeypatch):
    responses, persons, _ = cohort(9000)
    usual = pincvi.regress(known(), responses, covariates=persons)
    monkeypatch.setattr("pincvi.statistics.populations.estimation._WORKING_PEOPLE", 512)
    monkeypatch.setattr("pincvi.calibration.examinees._PIECE", 2000)
    monkeypatch.setattr("pincvi.data.spool.IN_MEMORY", 0)
    order = persons["sector"].sort_values().index  # a level that the first piece lacks
    staged = pincvi.regress(known(), responses.loc[order], covariates=persons)
    assert (abs(staged["effect"] - usual["effect"]) < 0.4 * usual["se"]).all()
    np.testing.assert_allclose(staged["se"], usual["se"], rtol=0.1)


@pytest.mark.filterwarnings("ignore::pincvi.BatchWarning")  # their slopes are not the model's
def test_a_sample_of_people_with_one_trait_settles_though_their_correlations_reach_1(monkeypatch):
    ses = np.random.default_rng([8, 0]).normal(size=20_000)
    responses = sit(mastery((0.5 * ses[:, None] + levels(len(ses))[:, :1]).repeat(3, 1)))
    monkeypatch.setattr("pincvi.statistics.populations.estimation._WORKING_PEOPLE", 512)
    table = pincvi.regress(known("ho-pinc"), responses, covariates={"ses": ses}).loc[TEST.columns]
    assert (abs(table["effect"] - 0.5) < 3.3 * table["se"]).all()


def test_a_level_of_one_person_has_a_wide_interval():
    responses, persons, _ = cohort(500)
    persons = persons.assign(sector=["home", *persons["sector"][1:]], weight=1 + np.arange(500) % 2)
    persons["sector"] = pd.Categorical(persons["sector"], ["private", "unused", "home", "Local"])
    table = pincvi.regress(known(), responses, covariates="sector", persons=persons, weights="weight").loc["add"]
    assert list(table.index) == ["sector[home]", "sector[Local]"]
    assert table["se"].iloc[0] > 0.5 > 0.2 > table["se"].iloc[1]


def test_a_term_that_few_clusters_decide_gets_bell_and_mccaffreys_error():
    responses, persons, _ = cohort(600, "dina")
    school = np.arange(600) // 50
    persons = persons.assign(school=school, half=school < 6, two=school < 2, one=school == 3)
    fit = known("dina")

    def corrections(name):
        covariates = Covariates(name)
        named = Persons({"cluster": "school"} | covariates.sources, persons)
        return np.ravel(cluster_corrections(Examinees.read(fit, responses, named, covariates, False)))

    # With six schools on each side CR2 is the usual t-test of their means, which has 10 degrees of freedom.
    assert corrections("half") == pytest.approx([np.sqrt(11 / 10), 10])
    assert corrections("two") == pytest.approx([1.27, 1.6], abs=0.03)
    assert corrections("ses") == pytest.approx([1, 10.5], rel=0.05)
    with pytest.warns(pincvi.FitWarning, match="The effect of 'one' rests on a single cluster"):
        table = pincvi.regress(fit, responses, covariates=["ses", "one"], persons=persons, cluster="school")
    assert table[["se", "p", "mastery_se"]].isna().all(axis=1).tolist() == 3 * [False, True]
    with pytest.warns(pincvi.FitWarning, match="All of group 'True' is in one cluster"):
        pincvi.summarise(fit, responses, group="one", persons=persons, cluster="school", count=2)


@pytest.mark.parametrize("values", [[5, 6, 7, 8, 9], [95, 96, 97, 98, 99], [4, 9], [0, 60, 99], [1, 2, 500]])
def test_true_values_are_not_taken_for_codes(values):
    covariates = Covariates("x")
    covariates.read(Facts(pd.RangeIndex(len(values)), {"covariate 'x'": pd.Series(values)}))
    assert covariates.require_no_codes() is None


def test_covariates_are_read_alike_from_a_frame_and_from_files(tmp_path):
    responses, persons, _ = cohort(300, "dina")
    persons = persons.round(2).assign(region=np.arange(300) % 3 + 9)
    options = {"covariates": ["ses", "sector", "region"], "categorical": "region"}
    expected = pincvi.regress(known("dina"), responses, persons=persons, **options)
    assert list(expected.loc["add"].index) == ["ses", "sector[private]", "region[10]", "region[11]"]
    text = persons[::-1].to_csv(sep=";", decimal=",").replace(";-", "; −")
    (tmp_path / "persons.csv").write_text(text, "utf-8-sig")
    responses.join(persons).to_parquet(tmp_path / "all.parquet")
    for given, table in ((responses, tmp_path / "persons.csv"), (tmp_path / "all.parquet", None)):
        pd.testing.assert_frame_equal(pincvi.regress(known("dina"), given, persons=table, **options), expected)


NUMBER = np.arange(60)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (np.where(NUMBER == 7, np.nan, NUMBER), "The covariate 'other' of person 'p7' is empty"),
        (np.where(NUMBER == 7, " ", NUMBER.astype(str)), "The covariate 'other' of person 'p7' is empty"),
        (np.where(NUMBER == 7, "NA", NUMBER.astype(str)), "The covariate 'other' of person 'p7' is 'NA'"),
        (["a", "b", None] * 20, "The covariate 'other' of person 'p2' is empty"),
        (["a", "b", "NA"] * 20, "of person 'p2' is 'NA', which may mean that it is missing"),
        (["1", "2", "3+"] * 20, "'other' holds numbers, such as '1', and also '3+'"),
        (["1", "2", "#DIV/0!"] * 20, "spreadsheet's error"),
        (["1,000", "2,500", "300"] * 20, "may mark thousands"),
        (np.where(NUMBER == 7, np.inf, NUMBER), "of person 'p7' is inf"),
        (pd.date_range("2015-01-01", periods=60), "'other' holds dates"),
        (pd.date_range("2015-01-01", periods=60).astype(str), "'other' holds amounts or dates, such as '2015-01-01'"),
        (["45%", "7.5 %", "100%"] * 20, "'other' holds amounts or dates"),
        (np.where(NUMBER == 7, -999, NUMBER), "of person 'p7' is -999, and the usual values run from 0 to 59"),
        ([1, 2, 3, 4, 9] * 12, "of person 'p4' is 9, and the usual values run from 1 to 4"),
        ([20, 30, 98, 99] * 15, "of person 'p2' is 98"),
        (60 * [0.1], "'other' is the same for everyone"),
        (60 * ["a"], "'other' is the same for everyone"),
        (lambda persons: 3 * persons["ses"] + 1, "'other' is collinear with 'ses', so"),
        (
            lambda persons: persons["ses"] - (persons["sector"] == "Local"),
            "'other' is collinear with 'ses' and 'sector', so",
        ),
        (lambda persons: persons["sector"] + np.where(NUMBER % 2, "1", "2"), "'other' is collinear with 'sector', so"),
    ],
)
def test_a_faulty_covariate_is_named(other, message):
    responses, persons, _ = cohort(60)
    with pytest.raises(pincvi.InputError, match=re.escape(message)):
        pincvi.regress(known(), responses, covariates=persons.assign(other=other))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": []}, "needs a covariate"),
        ({"covariates": ["ses", "ses"]}, "'ses' is given twice"),
        ({"covariates": ["sse"]}, "'sse'"),
        ({"covariates": np.ones((400, 2))}, "Cannot use the covariates"),
        ({"covariates": "ses", "categorical": ["room"]}, "'room' is to be categorical, but is no covariate"),
        ({"covariates": "ses", "categorical": ["ses"]}, "over 300 terms.*'ses' alone has 400 levels"),
        (
            {"covariates": "sector", "weights": "local"},
            "'sector' is the same for everyone who has an answer and any weight",
        ),
    ],
)
def test_faulty_options_are_named(options, message):
    responses, persons, _ = cohort(400)
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.regress(known(), responses, persons=persons.assign(local=1 * (persons["sector"] == "Local")), **options)
