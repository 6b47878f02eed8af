"""A fit depends on the answers, and not on how they are stored, ordered or cut into pieces."""

import pickle
import subprocess
import sys

import examples
import pandas as pd
import pytest
from examples import Q, apart


@pytest.fixture
def little_memory(monkeypatch):
    """Makes 20,000 people as many pieces, in memory and on disk, as tens of millions are."""
    monkeypatch.setattr("pincvi.data.formats.arrow._BATCH_ROWS", 1500)
    monkeypatch.setattr("pincvi.data.spool.IN_MEMORY", 50_000)
    monkeypatch.setattr("pincvi.inference.dataset._PART", 2**16)
    monkeypatch.setattr("pincvi.inference.dataset._RESIDENT", {"cpu": 2**16, "cuda": 2**16})


@pytest.mark.usefixtures("little_memory")
def test_a_folder_sorted_by_score_and_spilt_to_disk_agrees_with_a_table_in_memory(fit, tmp_path):
    responses = examples.simulate(fit.model, 20_000).responses
    for score, group in responses.groupby(responses.sum(axis=1)):
        group.to_parquet(tmp_path / f"score-{score}.parquet")
    streamed = examples.posterior(tmp_path, Q, model=fit.model)
    assert apart(streamed, fit).max() < 0.5
    assert streamed.provenance["data_fingerprint"] == fit.provenance["data_fingerprint"]
    scores = pd.concat(batch.to_frame() for batch in fit.score_batches(tmp_path))
    pd.testing.assert_frame_equal(scores.sort_index(), fit.score(responses).to_frame(), atol=1e-5, rtol=1e-3)


@pytest.mark.slow
def test_a_cohort_larger_than_every_subsample_agrees_sorted_by_booklet_and_shuffled():
    responses = examples.simulate("ho-pinc", 300_000).responses.astype("float32")
    responses.iloc[:200_000, :3] = responses.iloc[200_000:, 3:6] = None
    by_booklet = responses.iloc[(responses.sum(axis=1) + 100 * responses["i01"].isna()).argsort()]
    fits = [
        examples.posterior(table, Q, model="ho-pinc")
        for table in (by_booklet, responses.sample(frac=1, random_state=0))
    ]
    assert apart(*fits).max() < 0.5


def test_a_long_table_gives_the_very_fit_of_a_wide_one(small):
    responses, fit = small("ho-pinc")
    long = responses.stack().rename_axis(["id", "item"]).to_frame("response")
    assert examples.posterior(long, Q, model="ho-pinc").parameters.equals(fit.parameters)
    assert fit.score(long).to_frame().equals(fit.score(responses).to_frame())


@pytest.mark.parametrize("model", ["pinc", examples.slow("ho-pinc")])
def test_another_process_scores_with_a_pickled_fit(model, fitted):
    fit, new = fitted(model), examples.simulate(model, 400, missing=0.15, seed=1).responses
    work = "import pickle, sys; f, r = pickle.load(sys.stdin.buffer); pickle.dump(f.score(r).mean, sys.stdout.buffer)"
    expected = fit.score(new).mean  # whatever scoring caches must not hinder pickling
    done = subprocess.run([sys.executable, "-c", work], input=pickle.dumps((fit, new)), capture_output=True, check=True)
    pd.testing.assert_frame_equal(pickle.loads(done.stdout), expected, atol=1e-6)
