"""The Q-matrix: which attributes each item needs."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, files, names
from pincvi.data.tables import TableLike, as_table
from pincvi.errors import InputError

MOST_ITEMS = 50_000
MOST_ATTRIBUTES = 500


@dataclass(frozen=True)
class QMatrix:
    needs: NDArray[np.int8]  # (item, attribute)
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    named: bool  # False where the item names are made up, so that items match by position

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.needs.copy(), self.item_index(), self.attribute_index())

    def item_index(self) -> pd.Index:
        return pd.Index(self.items, name="item")

    def attribute_index(self) -> pd.Index:
        return pd.Index(self.attributes, name="attribute")


def read_q(source: TableLike) -> QMatrix:
    where, hint = "Q-matrix", ""
    if isinstance(source, str | os.PathLike):
        where, hint = (
            f"Q-matrix {source}",
            " The header names the attributes, and the first column the items.",
        )
        frame = _read_file(Path(source), where)
    else:
        frame = pd.DataFrame(as_table(source, where))
    if frame.empty:
        raise InputError(f"{where} is empty. Give a row for each item and a column for each attribute.{hint}")
    for count, most, kind in zip(frame.shape, (MOST_ITEMS, MOST_ATTRIBUTES), ("items", "attributes"), strict=True):
        if count > most:
            raise InputError(
                f"{where} has {count:,} {kind}, and the limit is {most:,}. Check that its rows are items and its "
                "columns attributes, or split the test."
            )
    given = names.labels(frame.index)
    items = given or [f"item_{row + 1}" for row in range(len(frame))]
    attributes = names.labels(frame.columns) or [f"A{column + 1}" for column in range(frame.shape[1])]
    names.require_distinct(items, "item", where, hint)
    names.require_distinct(attributes, "attribute", where, hint)

    signs = cells.to_signs(frame)
    if faulty := cells.first_invalid(np.where(signs == 0, np.int8(cells.INVALID), signs)):
        row, column = faulty
        raise InputError(
            f"{where}: item {items[row]!r}, attribute {attributes[column]!r} holds "
            f"{cells.show(frame.iat[row, column])}. Write 1 where the item needs the attribute and 0 where it does "
            "not; in a DataFrame, item names belong in the index."
        )
    needs = np.ascontiguousarray(signs > 0, np.int8)
    if idle := [item for item, row in zip(items, needs, strict=True) if not row.any()]:
        raise InputError(
            f"{where}: the row of item {names.listing(idle)} is all zeros. Mark an attribute that it needs, or "
            "remove the item here and from the responses."
        )
    if idle := [name for name, column in zip(attributes, needs.T, strict=True) if not column.any()]:
        raise InputError(
            f"{where}: the column of attribute {names.listing(idle)} is all zeros. Mark an item that needs it, "
            "or remove the column."
        )
    return QMatrix(needs, tuple(items), tuple(attributes), named=given is not None)


def _read_file(path: Path, where: str) -> pd.DataFrame:
    header = files.read_header(path)
    if (columns := sum(map(bool, header.names))) > MOST_ATTRIBUTES + 2:  # the others may be names and row numbers
        raise InputError(
            f"{where} has {columns:,} columns, and the limit is {MOST_ATTRIBUTES:,} attributes. Check that its rows "
            "are items and its columns attributes."
        )
    parts, rows = [], 0
    for batch in files.read_batches(path, header):
        text = batch.astype(object).fillna("").map(lambda cell: str(cell).strip())
        parts.append(text[(text != "").any(axis=1)])
        rows += len(parts[-1])
        if rows > MOST_ITEMS:
            raise InputError(
                f"{where} has over {MOST_ITEMS:,} items, which is the limit. Check that this is the Q-matrix and "
                "not the responses, or split the test."
            )
    if not rows:
        return pd.DataFrame()
    frame = pd.concat(parts)
    # Spreadsheets leave empty, unnamed columns beside a table.
    used = [column for column, name in enumerate(header.names) if name or (frame[column] != "").any()]
    # Item names are in the first column, unless that is one of 0s and 1s. Then they are elsewhere, or absent.
    # R and pandas put unnamed row numbers before them.
    worded = [column for column in used if cells.first_invalid(cells.to_signs(frame[[column]]))]
    distinct = [column for column in worded if rows > 2 and frame[column].is_unique]
    if not header.names[used[0]] and len(distinct) > 1:
        used = used[1:]
    naming, repeated = used[:1], frame[used[:1]][frame[used[0]].duplicated()]
    if len(repeated) and not cells.first_invalid(cells.to_signs(repeated)):
        naming = [column for column in distinct if column in used][:1]
    attributes = [header.names[column] for column in used if column not in naming]
    if len(attributes) > 1 and set(attributes) <= {"0", "1"}:
        raise InputError(f"{where} has no header. Add a first line that names the attributes.")
    table = frame[used].set_index(naming) if naming else frame[used].reset_index(drop=True)
    return table.set_axis(attributes, axis=1)
