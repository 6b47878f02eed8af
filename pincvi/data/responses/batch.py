"""Some people's responses, as they were read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pincvi.data import names
from pincvi.data.q.matrix import QMatrix
from pincvi.data.signs import Signs, answering, stack


@dataclass(frozen=True)
class Detail:
    """Each cell that the table has, in order of person and item, before any policy is applied."""

    person: NDArray[np.integer]  # the row in the batch
    item: NDArray[np.integer]
    mark: NDArray[np.int8]  # as in `cells`
    choice: NDArray[np.integer]  # the cell's place among the tokens
    tokens: list[str]  # later batches add to the end

    def rows(self, chosen: NDArray[np.intp]) -> "Detail":
        starts, ends = (np.searchsorted(self.person, chosen, side) for side in ("left", "right"))
        person = np.arange(len(chosen)).repeat(ends - starts)
        cells = np.arange(len(person)) + (ends - (ends - starts).cumsum())[person]
        return Detail(person, self.item[cells], self.mark[cells], self.choice[cells], self.tokens)


@dataclass(frozen=True)
class Responses:
    signs: Signs  # (person, item), in the Q-matrix's order; sparse if the table was long, or is very wide
    people: pd.Index
    q: QMatrix  # if it had no item names, it has taken the table's
    spare: Mapping[str, pd.Series] = field(default_factory=dict)  # the reader's spare columns, and the user's to keep
    kept: Sequence[str] = ()  # the names of the latter
    notes: Sequence[str] = ()  # how the table was read
    detail: Detail | None = None
    calibrating: Signs | None = None  # the signs as calibration counts them, where scoring counts otherwise
    blanks: Signs | None = None  # 1 for each blank whose meaning nobody has given; None if there is no such blank
    numbered: bool = False  # whether the table had no ids, so that the `people` are only its rows' numbers

    @property
    def observed(self) -> Signs:
        """The answers that the model describes."""
        return self.signs if self.calibrating is None else self.calibrating

    @property
    def with_blanks(self) -> NDArray[np.intp]:
        """The rows that hold both an answer and an unexplained blank."""
        if self.blanks is None:
            return np.empty(0, np.intp)
        return np.flatnonzero(answering(self.blanks) & answering(self.signs))

    def rows(self, chosen: NDArray[np.intp]) -> "Responses":
        spare = {name: column.iloc[chosen] for name, column in self.spare.items()}
        other, blanks = (None if each is None else each[chosen] for each in (self.calibrating, self.blanks))
        signs, people, detail = self.signs[chosen], self.people[chosen], self.detail and self.detail.rows(chosen)
        return replace(self, signs=signs, people=people, spare=spare, detail=detail, calibrating=other, blanks=blanks)

    def kept_columns(self) -> dict[str, pd.Series]:
        """As text, so that every batch has one type."""
        return {name: _as_typed(self.spare[name]) for name in self.kept}


def joined(batches: Sequence[Responses]) -> Responses:
    first, *rest = batches
    if not rest:
        return first
    people = first.people.append([batch.people for batch in rest])
    spare = {name: pd.concat([batch.spare[name] for batch in batches]) for name in first.spare}
    signs = stack([batch.signs for batch in batches])
    other = None if first.calibrating is None else stack([batch.observed for batch in batches])
    blanks = None
    if any(batch.blanks is not None for batch in batches):
        blanks = stack([_none_like(batch.signs) if batch.blanks is None else batch.blanks for batch in batches])
    detail = None
    if details := [batch.detail for batch in batches if batch.detail]:
        starts = np.cumsum([0, *(len(batch.people) for batch in batches)])
        parts = (
            (each.person + start, each.item, each.mark, each.choice)
            for each, start in zip(details, starts, strict=False)
        )
        person, item, mark, choice = map(np.concatenate, zip(*parts, strict=True))
        detail = Detail(person, item, mark, choice, details[-1].tokens)
    return replace(first, signs=signs, people=people, spare=spare, detail=detail, calibrating=other, blanks=blanks)


def _none_like(signs: Signs) -> Signs:
    return np.zeros_like(signs) if isinstance(signs, np.ndarray) else sparse.csr_array(signs.shape, dtype=np.int8)


def _as_typed(column: pd.Series) -> pd.Series:
    codes, values = column.factorize()
    texts = [each if isinstance(each, str) else names.label(each) for each in values.tolist()]
    return pd.Series(np.array([*texts, ""], object)[codes], dtype="string")
