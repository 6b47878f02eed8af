"""Scores that the first release wrote, for 300 people each. They reach every way of scoring and of person fit."""

import shutil

import numpy as np
import pandas as pd
import pytest
from examples import FIXTURES, slow

import pincvi

GOLDEN = FIXTURES / "golden"


@pytest.mark.parametrize(
    "scores",
    [slow(path) if path.stem == "nine-pinc-auto" else path for path in sorted(GOLDEN.glob("*.parquet"))],
    ids=lambda path: path.stem,
)
def test_issued_scores_come_out_the_same(scores):
    result = pincvi.verify(scores)
    assert result.passed, result
    assert result.record["record_version"] == 1


def test_every_golden_file_is_there():
    assert len(list(GOLDEN.glob("*.parquet"))) == len(list(GOLDEN.glob("*.provenance.json"))) == 19


def test_the_first_rule_gave_classes_that_a_new_model_withholds():
    old, source = pincvi.load(FIXTURES / "ho-pinc.pincvi"), pincvi.Source(GOLDEN / "responses.csv", ignore="half")
    issued = pd.read_parquet(GOLDEN / "ho-pinc-auto.parquet").filter(like="_class").notna().to_numpy()
    assert (issued == old.score(source, monitor=False).classify().notna()).all(axis=None)
    assert (issued > old.with_classes(require_answer=True).score(source, monitor=False).classify().notna()).any(
        axis=None
    )
    assert old.attributes["reported"].all()


def test_people_scored_in_several_chunks_get_their_issued_scores():
    issued = pd.read_parquet(GOLDEN / "pinc-skewed-amortized.parquet")
    crowd = np.tile(pd.read_csv(GOLDEN / "responses.csv", index_col=0).drop(columns="half"), (50, 1))
    mean = pincvi.load(FIXTURES / "pinc-skewed.pincvi").score(crowd, method="amortized", monitor=False).mean
    np.testing.assert_allclose(mean, np.tile(issued[mean.columns], (50, 1)), atol=1e-5)


def test_a_model_that_was_saved_again_still_verifies_its_scores_and_is_kept_from_its_revisions(tmp_path):
    path = shutil.copy(FIXTURES / "ho-pinc.pincvi", tmp_path)
    revised = pincvi.revise(pincvi.load(path), drop="item_1")
    pincvi.load(path).save(path)
    assert pincvi.verify(GOLDEN / "ho-pinc-refined.parquet", path).passed
    assert not pincvi.verify(GOLDEN / "ho-pinc-refined.parquet", revised).checks["passed"]["model"]
    with pytest.raises(pincvi.InputError, match="holds a model that this one revises"):
        revised.save(path)
