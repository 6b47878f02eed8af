"""The Q-matrix: which attributes each item needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, names
from pincvi.data.formats.memory import TableLike
from pincvi.data.notes import Notes
from pincvi.data.q.limits import check_size
from pincvi.data.q.tables import q_table
from pincvi.data.q.totals import without_margins
from pincvi.data.source import Source
from pincvi.errors import InputError


@dataclass(frozen=True)
class QMatrix:
    needs: NDArray[np.int8]  # (item, attribute)
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    named: bool  # False where the item names are made up, so that items match by position
    left_out: Mapping[str, int] = field(default_factory=dict)  # items that the user ignores, with the rows they had

    @cached_property
    def numbered(self) -> bool:
        """Whether the names only count the rows, from 0 or 1."""
        first = int(self.items[0] == "1")
        return all(item == str(row) for row, item in enumerate(self.items, first))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.needs.copy(), self.item_index(), self.attribute_index())

    def item_index(self) -> pd.Index:
        return pd.Index(self.items, name="item")

    def attribute_index(self) -> pd.Index:
        return pd.Index(self.attributes, name="attribute")


QLike: TypeAlias = TableLike | QMatrix


def read_q(table: QLike, responses: TableLike | None = None, *, partial: bool = False) -> QMatrix:
    """A `partial` one may leave attributes idle.

    The `responses` are looked at only if it may be transposed. The items that they `ignore` are left out.
    """
    if isinstance(table, QMatrix):
        return table
    source, answers, notes = Source.of(table), None if responses is None else Source.of(responses), Notes()
    where = f"Q-matrix {source.path}" if source.path else "Q-matrix"
    hint = " The header names the attributes, and the first column the items." * bool(source.path)
    frame = q_table(source, answers, where, notes)
    if frame.empty:
        raise InputError(f"{where} is empty. Give a row for each item and a column for each attribute.{hint}")
    check_size(len(frame), frame.shape[1], where)
    frame, signs = without_margins(frame, list(source.keep), where, notes)
    given = names.labels(frame.index)
    items = given or [f"item_{row + 1}" for row in range(len(frame))]
    attributes = names.labels(frame.columns) or [f"A{column + 1}" for column in range(frame.shape[1])]
    names.require_distinct(items, "item", where, hint)
    names.require_distinct(attributes, "attribute", where, hint)

    ignored = {names.speller(items)(name): name for name in answers.ignore} if answers else {}
    left_out = {ignored[item]: row for row, item in enumerate(items) if item in ignored}
    if left_out:
        notes.tell(f"{where}: item {names.listing(left_out)} is ignored in the responses, so it is left out here too.")
        rest = np.delete(np.arange(len(items)), list(left_out.values()))
        frame, signs, items = frame.iloc[rest], signs[rest], [items[row] for row in rest]
    if faulty := cells.first_invalid(np.where(signs == 0, np.int8(cells.INVALID), signs)):
        row, column = faulty
        remedy = cells.error_remedy(frame.iat[row, column]) or (
            "Write 1 where the item needs the attribute and 0 where it does not. Name a column that is no attribute in "
            "`ignore` (--q-ignore). For a list of pairs, give the `layout` 'pairs' (--q-layout)."
        )
        raise InputError(
            f"{where}: item {items[row]!r}, attribute {attributes[column]!r} holds "
            f"{cells.show(frame.iat[row, column])}. {remedy}"
        )
    needs = np.ascontiguousarray(signs > 0, np.int8)
    if idle := [item for item, row in zip(items, needs, strict=True) if not row.any()]:
        raise InputError(
            f"{where}: the row of item {names.listing(idle)} is all zeros. Mark an attribute that it needs, or "
            "remove the item here and from the responses."
        )
    if idle := [name for name, column in zip(attributes, needs.T, strict=True) if not (partial or column.any())]:
        raise InputError(
            f"{where}: the column of attribute {names.listing(idle)} is all zeros. Mark an item that needs it, "
            "or remove the column."
        )
    return QMatrix(needs, tuple(items), tuple(attributes), given is not None, left_out)
