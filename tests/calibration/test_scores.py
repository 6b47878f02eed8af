from concurrent.futures import ThreadPoolExecutor

import examples
import numpy as np
import oracle
import pandas as pd
import pytest
from examples import Q, rms
from scipy import stats

import pincvi
from pincvi.calibration.simulation import paper_q

METHODS = ("auto", "amortized", "refined", "exact")


def moments(scores):
    traits = [scores.theta, scores.theta_sd] if hasattr(scores, "theta") else []
    return np.column_stack([scores.mean, scores.sd, *traits])


@pytest.fixture(scope="module")
def wide_fit():
    """As if its grid were too large for `auto` to use throughout."""
    with examples.fitting({"scoring.building._GRID_FOR_ALL": 0}):
        return pincvi.from_parameters(paper_q().assign(slip=0.1, guess=0.1), paper_q(), model="pinc")


def test_a_thinned_grid_serves_everyone_and_is_more_precise_than_particles(wide_fit):
    fit = pincvi.from_parameters(wide_fit.items, paper_q(), model="pinc")
    people = pincvi.simulate(paper_q(), model="pinc", n=200, missing=0.1, seed=1).responses
    people.iloc[0], people.iloc[1] = 0, 1
    auto, refined, exact = (moments(fit.score(people, method=each)) for each in ("auto", "refined", "exact"))
    assert (auto == refined).all()
    assert rms(auto - exact) < rms(moments(wide_fit.score(people, method="refined")) - exact) < 0.004
    assert np.abs(auto - exact).max() < np.abs(moments(fit.score(people, method="amortized")) - exact).max()


@pytest.mark.parametrize(
    ("method", "bar"), [("auto", 0.008), ("amortized", 0.008), ("refined", 0.004), ("exact", 0.002)]
)
def test_scores_are_the_posterior(fit, new, method, bar):
    scores, (mean, sd, _) = fit.score(new, method=method), oracle.posterior_under(fit, new)
    assert rms(scores.mean - mean[:, :3]) < bar
    assert rms(scores.sd - sd[:, :3]) < bar
    if fit.model.name == "ho-pinc":
        assert rms(scores.theta - mean[:, 3]) < 4 * bar
        assert rms(scores.theta_sd - sd[:, 3]) < 4 * bar
    assert scores.answered.tolist() == new.count(axis=1).tolist()


def test_intervals_cover_the_true_mastery(fit):
    people = examples.simulate(fit.model, 5000, seed=7)
    lower, upper = fit.score(people.responses).interval(0.9)
    assert ((lower < people.mastery) & (people.mastery < upper)).mean(axis=None) == pytest.approx(0.9, abs=0.025)


@pytest.mark.slow
def test_scores_from_few_people_carry_the_uncertainty_about_the_items():
    responses = examples.simulate("ho-pinc", 150).responses
    fit = pincvi.fit(responses, Q, model="ho-pinc")
    draws = fit._contents.calibration.guide.sample(300, np.random.default_rng(0))
    case = examples.Case(fit.model, responses.to_numpy(float))
    means, sds, _ = (np.array(part) for part in zip(*map(case.truth, draws), strict=True))
    averaged = np.sqrt((sds**2).mean(0) + means.var(0))[:, :3]
    plugged_in = oracle.posterior_under(fit, responses)[1][:, :3]
    assert rms(fit.score(responses).sd - averaged) < rms(plugged_in - averaged) / 2


@pytest.mark.parametrize("method", METHODS)
def test_a_score_depends_on_that_persons_responses_alone(fit, new, method):
    together = moments(fit.score(new, method=method))
    shuffled = np.random.default_rng(0).permutation(len(new))
    np.testing.assert_allclose(
        moments(fit.score(new.iloc[shuffled, ::-1], method=method)), together[shuffled], atol=1e-5
    )
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda row: moments(fit.score(new.iloc[row], method=method))[0], range(24)))
    np.testing.assert_allclose(alone, together[:24], atol=1e-5)


def test_a_table_of_many_chunks_scores_as_its_rows_do(fit, new):
    many = fit.score(np.tile(new.to_numpy(), (70, 1)), method="amortized", monitor=False)
    np.testing.assert_allclose(moments(many), np.tile(moments(fit.score(new, method="amortized")), (70, 1)), atol=1e-5)
    assert many.answered.tolist() == 70 * new.count(axis=1).tolist()


@pytest.mark.parametrize("method", METHODS)
def test_someone_who_answered_nothing_gets_the_population_and_no_class(fit, method):
    rows = np.array([[np.nan], [1]]).repeat(len(Q), 1)
    scores, (mean, sd, _) = examples.unguarded(fit).score(rows, method=method), oracle.posterior_under(fit, rows)
    np.testing.assert_allclose([scores.mean.iloc[0], scores.sd.iloc[0]], [mean[0, :3], sd[0, :3]], atol=1e-3)
    assert scores.classify().isna().to_numpy().tolist() == [3 * [True], 3 * [False]]
    assert np.isfinite(scores.to_frame(interval=0.9, above=0.5).select_dtypes("number")).all(axis=None)
    assert moments(fit.score(rows[:1], method=method)).tolist() == moments(scores)[:1].tolist()


@pytest.mark.parametrize("cuts", [(0.4, 0.6), (0.25, 0.7)])
def test_auto_keeps_the_encoder_from_deciding_a_class(wide_fit, cuts):
    fit, people = (
        examples.unguarded(wide_fit.with_cuts(cuts)),
        pincvi.simulate(paper_q(), model="pinc", n=1500, seed=1).responses,
    )
    exact, auto, amortized = (fit.score(people, method=method) for method in ("exact", "auto", "amortized"))
    wrong = [(np.digitize(each.mean, cuts) != np.digitize(exact.mean, cuts)).sum() for each in (auto, amortized)]
    assert amortized.classify().equals(auto.classify())
    assert wrong[0] < wrong[1] / 4
    assert (auto.mean == amortized.mean).all(axis=1).any()
    np.testing.assert_allclose(fit.score(people[::-7]).mean, auto.mean[::-7], atol=1e-5)


@pytest.mark.parametrize("kind", ["wide", "pinc", "ho-pinc", examples.slow("corr-pinc")])
def test_auto_lowers_no_class_for_a_right_answer_unless_exact_does(kind, wide_fit):
    fit, rng = examples.unguarded(wide_fit) if kind == "wide" else examples.saved(kind), np.random.default_rng(0)
    rows = examples.takers(fit, 400 if kind == "corr-pinc" else 1500, missing=0.1).to_numpy(float, copy=True)
    rows[::2] = (rng.random(rows.shape) < rng.random((len(rows), 1)))[::2]
    item, better = rng.integers(len(fit.q), size=len(rows)), rows.copy()
    rows[np.arange(len(rows)), item], better[np.arange(len(rows)), item] = 0, 1
    lowered, needed = {}, fit.q.to_numpy(bool)[item]
    for method in ("exact", "auto"):
        before, after = (fit.score(each, method=method, monitor=False) for each in (rows, better))
        lowered[method] = (after.classify() < before.classify()).to_numpy() & needed
        assert (after.classify() > before.classify()).to_numpy()[needed].mean() > 0.1
    assert not (lowered["auto"] & ~lowered["exact"]).any()


def test_a_b_intervals_and_tail_probabilities_are_one_betas(fit, new):
    scores = fit.score(new)
    beta = stats.beta(scores.a, scores.b)
    np.testing.assert_allclose([beta.mean(), beta.std()], [scores.mean, scores.sd])
    np.testing.assert_allclose(scores.interval(0.8), beta.interval(0.8))
    cuts = {"borrow": 0.7, "add": 0.2, "carry": 0.5}
    np.testing.assert_allclose(scores.probability_above(cuts), beta.sf([0.2, 0.5, 0.7]))


def test_classes_follow_each_attributes_cuts(fit, new):
    scores = examples.unguarded(fit).with_cuts({"carry": (0.2, 0.9)}).score(new)
    for name, (lower, upper) in {"add": (0.4, 0.6), "carry": (0.2, 0.9)}.items():
        mean = scores.mean[name]
        expected = np.select([mean < lower, mean > upper], ["non-master", "master"], "undecided")
        assert scores.classify()[name].tolist() == expected.tolist()
    assert fit.cuts.loc["carry"].tolist() == [0.4, 0.6]


def test_changing_a_table_changes_no_score(fit, new):
    scores = fit.score(new)
    before = scores.to_frame()
    for table in (scores.mean, scores.sd, scores.a, scores.answered, fit.cuts, fit.q, fit.items):
        table.iloc[:] = 0
        table.index.name = "changed"
    assert new.index.name == scores.mean.index.name == "id"
    assert scores.to_frame().equals(before)
    assert fit.score(new).to_frame().equals(before)


def test_a_subset_of_items_is_scored_only_on_request(fit, new):
    with pytest.raises(pincvi.InputError, match=r"no column for item 'i02'.*allow_subset"):
        fit.score(new.drop(columns="i02"))
    said = fit.with_coding(blank="not_administered")
    subset = said.score(new.drop(columns="i02"), allow_subset=True)
    assert subset.to_frame().equals(said.score(new.assign(i02=np.nan)).to_frame())
    with pytest.warns(pincvi.InputWarning, match="'extra' is not an item of the calibrated model"):
        fit.score(new.assign(extra=1), allow_subset=True)


def test_batches_of_a_file_score_as_the_whole(fit, new, tmp_path, monkeypatch):
    monkeypatch.setattr("pincvi.data.formats.arrow._BATCH_ROWS", 150)
    new.to_parquet(tmp_path / "new.parquet", index=True)
    batches = list(fit.score_batches(tmp_path / "new.parquet"))
    assert list(map(len, batches)) == [150, 150, 100]
    pd.testing.assert_frame_equal(pd.concat(each.mean for each in batches), fit.score(new).mean, atol=1e-5)


def test_bad_requests_are_refused(fitted):
    fit = fitted("pinc")
    scores = fit.score(np.ones(len(Q)))
    with pytest.raises(pincvi.InputError, match="no scoring method 'best'"):
        fit.score(np.ones(len(Q)), method="best")
    with pytest.raises(pincvi.InputError, match="level is 90"):
        scores.interval(90)
    with pytest.raises(pincvi.InputError, match="one for every attribute"):
        scores.probability_above({"add": 0.5})
    with pytest.raises(AttributeError, match="Fit 'ho-pinc'"):
        _ = scores.theta
