import examples
import numpy as np
import oracle
import pandas as pd
import pytest
import torch
from examples import saved

import pincvi
from pincvi.models.items.priors import ItemPriors
from pincvi.statistics.expectations import Expectations
from pincvi.statistics.frozen.ideals import ideals
from pincvi.statistics.frozen.items import item_draws

NEW = pd.DataFrame([[1, 0], [0, 1], [1, 1]], ["p1", "p2", "p3"], ["A2", "A1"])
SLIP, GUESS = np.array([0.15, 0.25, 0.1]), np.array([0.2, 0.1, 0.3])
KEY = "abcdabcdabcdabc"


def administer(fit, n, **options):
    q = pd.concat([fit.q, NEW]).fillna(0).astype(int)
    items = {"slip": np.r_[fit.items["slip"], SLIP], "guess": np.r_[fit.items["guess"], GUESS]}
    options = {"model": fit.model, "population": fit.population} | options
    return pincvi.simulate(q, n=n, **items, **options).responses, q


def errors(found):
    return np.r_[(found["slip"] - SLIP) / found["slip_sd"], (found["guess"] - GUESS) / found["guess_sd"]]


@pytest.mark.parametrize("kind", ["pinc", "ho-pinc", "ho-dina", "corr-pinc"])
def test_ideal_responses_are_the_exact_posterior_means(kind):
    fit = saved(kind)
    needs = fit.q.to_numpy()[[0, 7, 14]]
    responses, calibration = examples.takers(fit, 200, missing=0.2), fit._contents.calibration
    values, prior = oracle.nodes_of(fit.model, fit.population["mean"].to_numpy(), fit.q.shape[1])
    nodes = np.c_[values, oracle.chance(values, needs, 0, 0)], prior
    exact = oracle.posterior(responses, fit.q, fit.items["slip"], fit.items["guess"], nodes)[0][:, -3:]
    model = Expectations(calibration.scorer, calibration.scorer.program, calibration.mean, 200)
    found = ideals(model, examples.signs(responses).numpy(), torch.tensor(needs))
    assert examples.rms(found.numpy() - exact) < 0.012
    assert np.abs((found.numpy() - exact).mean(0)).max() < 0.002


def test_the_posterior_of_an_item_is_the_exact_one():
    fit = saved("pinc-messages")
    responses, q = administer(fit, 300)
    slip, share = (each.ravel() for each in np.meshgrid(*2 * [(np.arange(60) + 0.5) / 60]))
    values, prior = oracle.jacobi_nodes(5, 1, 1)
    others = oracle.posterior(responses[fit.q.index], fit.q, fit.items["slip"], fit.items["guess"], (values, prior))[0]
    guess, answers = share * (1 - slip), responses["p1"].to_numpy(float)[:, None]
    chance = guess + (1 - slip - guess) * others[:, 1:2]
    weights = np.exp((log := np.log(np.where(answers, chance, 1 - chance)).sum(0)) - log.max())
    mean = np.average([slip, guess], 1, weights)
    sd = np.sqrt(np.average(np.square([slip, guess]), 1, weights) - mean**2)

    signs, needs = examples.signs(responses).numpy(), torch.tensor(q.loc[["p1"]].to_numpy())
    arguments = signs[:, :15], signs[:, 15:16], needs, ItemPriors(), np.random.default_rng(0)
    draws = item_draws(fit._contents.calibration, *arguments)[..., 0].numpy()
    np.testing.assert_allclose(draws.mean(0), mean, atol=0.1 * sd.min())
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.1)


@pytest.mark.parametrize(
    ("kind", "cohort"),
    [("ho-dina", {}), ("pinc-messages", {"model": pincvi.Model(population=pincvi.IndependentBeta(a=2.0, b=1.0))})],
)
@pytest.mark.usefixtures("hurried")
@pytest.mark.usefixtures("unscored")
def test_pretest_items_are_recovered_even_from_an_abler_cohort(kind, cohort):
    fit = saved(kind)
    responses = administer(fit, 20_000, **cohort)[0].astype(float)
    responses.loc[::2, "p3"] = np.nan
    found = pincvi.pretest(fit, responses, NEW)
    assert np.abs(errors(found.items)).max() < 3
    assert found.items[["slip_sd", "guess_sd"]].max(axis=None) < 0.04
    assert found.items["people"].tolist() == [20_000, 20_000, 10_000]
    assert not found.findings
    assert found.fit.items[:15][["slip", "guess"]].equals(fit.items[["slip", "guess"]])


@pytest.mark.usefixtures("hurried")
@pytest.mark.usefixtures("hurried")
def test_options_are_tabulated_by_level_and_nothing_operational_moves():
    fit = saved("ho-pinc").with_coding(key=KEY, omitted="9")
    scored, q = administer(fit, 3000)
    responses, checksum = examples.raw(scored, KEY + "abc"), fit.checksum
    responses.loc[:99, "p1"] = "9"
    before = fit.score(responses[fit.q.index])
    found = pincvi.pretest(fit, responses, NEW, key="abd")
    assert fit.checksum == checksum
    assert fit.score(pincvi.Source(responses, ignore=NEW.index)).to_frame().equals(before.to_frame())

    classes = before.classify()
    for item, level in {"p1": classes["A2"], "p3": classes[["A1", "A2"]].min(axis=1)}.items():
        expected = pd.crosstab(responses[item].replace("9", "(omitted)"), level, normalize="columns")
        table = found.options.loc[item]
        np.testing.assert_allclose(table.loc[expected.index, expected.columns], expected)
    assert found.options.query("key").index.tolist() == [("p1", "a"), ("p2", "b"), ("p3", "d")]
    assert "'c' on 'p3'" in found.findings["likely miskeys"]
    assert "Item 'p3' says little" in found.findings["weak items"]

    long = responses.rename_axis(index="person", columns="item").stack().rename("response").reset_index()
    again = pincvi.pretest(fit, long, q, key=KEY + "abd")
    pd.testing.assert_frame_equal(again.items, found.items)
    pd.testing.assert_frame_equal(again.options, found.options)
    np.testing.assert_array_equal(fit.score(pincvi.Source(long, ignore=NEW.index)).mean, before.mean)


@pytest.mark.usefixtures("hurried")
def test_an_item_with_few_answers_gets_no_estimates():
    fit = saved("ho-dina")
    found = pincvi.pretest(fit, administer(fit, 200)[0].assign(p2=np.nan), NEW)
    assert found.items["slip"].isna().tolist() == [False, True, False]
    assert "item 'p2'" in found.findings["few answers"]


@pytest.mark.parametrize(
    ("q", "coding", "key", "message"),
    [
        (NEW.rename(columns={"A1": "B"}), {}, None, "no attribute 'B'"),
        (NEW.rename({"p3": "item_1"}), {}, None, "'item_1' is operational"),
        (NEW.to_numpy(), {}, None, "Name the items"),
        (NEW, {"trailing": True}, None, "whole form"),
        (NEW, {"key": KEY}, None, "pretest items' `key`"),
        (NEW, {"key": KEY}, {"p1": "a", "p2": "a", "p3": "a", "item_1": "d"}, "operational item 'item_1'"),
        (NEW, {}, None, "No pretest item was answered by 30"),
    ],
)
def test_faulty_pretests_are_refused(q, coding, key, message):
    fit = saved("ho-dina")
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.pretest(fit.with_coding(**coding), administer(fit, 20)[0], q, key=key)


@pytest.mark.parametrize("as_bank", [False, True])
@pytest.mark.usefixtures("unscored")
def test_weights_undo_a_sample_that_favours_right_answers(as_bank, monkeypatch):
    fit = saved("ho-dina")
    if as_bank:
        monkeypatch.setattr("pincvi.inference.plan.MAX_FORM_ITEMS", 5)
    responses, _ = administer(fit, 6000)
    sample = responses[(responses["p1"] == 1) | (responses.index % 3 == 0)]
    design = {"weights": 3.0 - 2 * sample["p1"], "group": sample.index % 2}
    found = pincvi.pretest(fit, sample, NEW, **design)
    assert np.abs(errors(found.items)).max() < 3.5
    share = np.average(sample["p1"], weights=design["weights"])
    assert found.items.loc["p1", "share_correct"] == pytest.approx(share)
    assert found.options.loc[("p1", "1"), ["people", "share"]].tolist() == pytest.approx([sample["p1"].sum(), share])
    assert found.fit.group_means["people"].iloc[0] == (sample.index % 2 == 0).sum()


def test_clusters_of_copies_count_as_one_person_each(monkeypatch):
    fit, arguments = saved("pinc-messages"), (ItemPriors(), np.random.default_rng(0), None, None)
    monkeypatch.setattr("pincvi.inference.plan.MAX_FORM_ITEMS", 5)  # the frozen items count as known
    responses, q = administer(fit, 1000)
    signs, needs = examples.signs(responses).numpy(), torch.tensor(q.loc[["p1"]].to_numpy())
    once, copied = (
        item_draws(fit._contents.calibration, rows[:, :15], rows[:, 15:16], needs, *arguments, clusters).std(0)
        for rows, clusters in ((signs, None), (signs.repeat(4, 0), np.arange(4000) // 4))
    )
    np.testing.assert_allclose(copied, once, rtol=0.05)
