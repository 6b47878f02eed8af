import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pincvi.numerics.seeding import Reservoir


@given(st.integers(1, 12), st.lists(st.integers(0, 9), min_size=1, max_size=6), st.integers(0, 1000))
def test_a_lottery_keeps_the_lowest_finite_lots_in_order_however_they_are_cut(most, sizes, seed):
    rng = np.random.default_rng(seed)
    lots = np.where(rng.random(sum(sizes)) < 0.3, np.inf, rng.random(sum(sizes)))
    reservoir, kept = Reservoir(most), np.empty(0, int)
    for people in np.split(np.arange(len(lots)), np.cumsum(sizes)[:-1]):
        old, new = reservoir.enter(lots[people])
        kept = np.concatenate([kept[old], people[new]])
    assert kept.tolist() == sorted(person for person in lots.argsort()[:most] if lots[person] < np.inf)
