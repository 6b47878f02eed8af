"""Refusing sampling weights that leave too few effective people, as one stray code such as 9999 does."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data.cells import show
from pincvi.data.source import option
from pincvi.errors import InputError

MAX_WEIGHT = 1e30
# Kish's design effect is the count of people over their effective number. That of a survey's weights is seldom above 3,
# and pooling countries takes it to about 10.
_MAX_EFFECT, _MAX_EFFECT_IN_A_GROUP = 50, 10
_FEW, _MAX_EFFECT_WITH_FEW = 100, 4  # effective people
_MAX_SHARE_OF_SQUARES, _MANY = 0.75, 200  # so one weight among many may not cut the effective number to a quarter


class WeightCheck:
    """Adds up the weights of everyone, and of each group, as the batches go by."""

    def __init__(self) -> None:
        self._sums: list[pd.DataFrame] = []
        self._rows = 0

    def add(
        self,
        weights: NDArray[np.float64],
        counts: NDArray[np.int64] | None,
        groups: NDArray[np.int64],
        people: pd.Index,
    ) -> None:
        """A row stands for as many people as its entry in `counts`, or for one."""
        present = (weights > 0) * (1 if counts is None else counts)
        terms = {"people": present, "total": present * weights, "square": present * weights**2}
        rows = pd.DataFrame(terms | {"heaviest": (present > 0) * weights}).groupby(groups)
        top = rows["heaviest"].idxmax()
        named = [f"data row {self._rows + row + 1:,} (person {show(people[row])})" for row in top]
        self._sums.append(rows[list(terms)].sum().assign(heaviest=rows["heaviest"].max(), row=named))
        self._rows += len(weights)

    def close(self, labels: list[str]) -> None:
        """`labels` are the groups', by number."""
        parts = pd.concat(self._sums)
        if not parts["people"].sum():
            raise InputError("Every weight is 0. Give the people who count a weight above 0.")
        _require_enough(parts, None)
        for number, own in parts.groupby(level=0) if labels else ():
            _require_enough(own, labels[number])


def _require_enough(parts: pd.DataFrame, group: str | None) -> None:
    people, total, square = parts[["people", "total", "square"]].sum()
    if not square:
        return
    effective = total**2 / square
    most = _MAX_EFFECT if effective >= _FEW else _MAX_EFFECT_WITH_FEW if group is None else _MAX_EFFECT_IN_A_GROUP
    stray = people >= _MANY and parts["heaviest"].max() ** 2 > _MAX_SHARE_OF_SQUARES * square
    if stray or people > most * effective:
        top, whom = parts.iloc[parts["heaviest"].argmax()], "" if group is None else f" of group {show(group)}"
        raise InputError(
            f"The weights make the {people:,.0f} people{whom} count as only {effective:,.1f}. The heaviest is "
            f"{top['heaviest']:g}, in {top['row']}, which is {top['heaviest'] / total:.1%} of the total. Correct it if "
            f"it is a mistake or a missing code, or trim the weights. If a row stands for that many people, give the "
            f"column as {option('counts')} instead."
        )
