import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pincvi.inference.dataset import DataSet
from pincvi.inference.sample import Sample, booklet_order


def booklets(people, items, count, rng):
    signs = rng.choice(np.int8([-1, 1]), (people, items))
    return torch.tensor(signs * (rng.integers(count, size=(people, 1)) == np.arange(items) * count // items))


@given(people=st.integers(0, 700), items=st.integers(1, 40), count=st.integers(1, 5), per_item=st.integers(1, 5000))
def test_blocks_hold_every_response_once(people, items, count, per_item):
    signs = booklets(people, items, count, np.random.default_rng(0))
    signs = signs[booklet_order(signs)]
    rebuilt, weights = torch.zeros_like(signs), torch.zeros(people)
    for block in Sample(signs, torch.ones(people)).blocks(10, per_item):
        rebuilt[block.people, block.items] += block.signs.T
        weights[block.people] += block.weights
    assert torch.equal(rebuilt, signs)
    assert (weights == 1).all()


def test_blocks_leave_out_other_booklets_items():
    signs = booklets(8000, 100, 10, np.random.default_rng(0))
    blocks = DataSet.of(signs, np.random.default_rng(0)).sample(8000).blocks(64, 64)
    assert sum(block.signs.numel() for block in blocks) < 0.25 * signs.numel()


def test_a_subsample_keeps_rare_items_and_stands_for_everyone():
    signs = torch.ones(100_000, 3, dtype=torch.int8)
    signs[:60_000, 0] = -1  # a sorted file
    signs[50:, 2] = 0
    signs[-1000:] = 0
    cohort = DataSet.of(signs, np.random.default_rng(0))
    sample = cohort.sample(4000)
    assert len(sample) == pytest.approx(4050, rel=0.05)
    assert sample.signs[:, 2].sum() == 50
    assert sample.weights @ (sample.signs[:, 0] == -1).float() == pytest.approx(60_000, rel=0.06)
    assert cohort.sample(cohort.takers).weights.tolist() == [1] * 99_000
