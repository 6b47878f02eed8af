"""Reading a table of scores back."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from pincvi.data import names
from pincvi.data.formats import files
from pincvi.data.formats.header import Clues
from pincvi.data.formats.memory import as_table
from pincvi.data.formats.opened import Opened, of_frame
from pincvi.data.output.tables import id_names, unescaped
from pincvi.data.source import Source
from pincvi.errors import InputError


class ScoreTable:
    """`ids` names the columns that hold them; by default a frame's index does, a column 'id', or the first."""

    def __init__(self, source: Source, ids: Sequence[str] = ()) -> None:
        self._table, ids = _opened(source, ids)
        self.where, self.names = self._table.where, unescaped(pd.Series(self._table.names)).tolist()
        self._columns = {name: column for column, name in enumerate(self.names) if name}
        names.require_distinct(list(filter(None, self.names)), "column", self.where)
        if source.id is not None:
            self._ids = list(self._table.require([source.id]).values())
        elif ids and set(ids) <= set(self.names):
            self._ids = list(map(self._columns.__getitem__, ids))
        else:
            named = [column for name, column in self._columns.items() if name.lower() == "id"]
            self._ids = [next(iter(named or self._columns.values()), 0)]
        self.columns = [name for name, column in self._columns.items() if column not in self._ids]

    def read(self, numbers: Collection[str], texts: Collection[str]) -> pd.DataFrame:
        """Those columns, by id as text. A cell that should hold a number and holds other text is infinite."""
        parts = []
        for batch in self._table.batches():
            columns = {name: _as_numbers(batch[self._columns[name]]) for name in numbers}
            columns |= {name: unescaped(batch[self._columns[name]]).array for name in texts}
            parts.append(pd.DataFrame(columns, joined_ids([batch[column] for column in self._ids])))
        table = pd.concat(parts) if parts else pd.DataFrame(columns=[*numbers, *texts])
        if (nameless := table.index == "").any():
            if (table.loc[nameless, list(numbers)].notna()).any(axis=None):
                raise InputError(f"{self.where}: data row {nameless.argmax() + 1} has no person id. Give it one.")
            table = table[~nameless]
        if table.index.has_duplicates:
            twice = table.index[table.index.duplicated()].unique()
            raise InputError(
                f"{self.where}: there is more than one row for person {names.listing(twice)}. Keep one; or, if column "
                f"{self.names[self._ids[0]]!r} does not hold the ids, put theirs first."
            )
        return table.rename_axis("id")


def joined_ids(columns: Sequence[pd.Series]) -> pd.Index:
    first, *rest = (unescaped(each) for each in columns)
    for each in rest:
        first = first + ", " + each.array
    return first.rename("id")


def _opened(source: Source, ids: Sequence[str]) -> tuple[Opened, Sequence[str]]:
    if source.path:
        return files.open_file(source.path, source, Clues.naming([*ids, "id", "answered"])), ids
    frame = pd.DataFrame(as_table(source.data, "The scores"))
    if names.labels(frame.index[:1]) is None and len(frame.columns) and f"{frame.columns[0]}_class" not in frame:
        return of_frame(frame, "The scores"), ()  # as read from a file, with the ids in its first column
    ids = id_names(frame.index)
    return of_frame(frame.rename_axis(ids).reset_index(allow_duplicates=True), "The scores"), ids


def _as_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    text = pd.Series(names.as_text(column), dtype="string[pyarrow]").replace({"": None, "NA": None})
    with suppress(pa.ArrowInvalid):
        return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(np.float64, na_value=np.inf)
    return np.where(text.isna(), np.nan, numbers)
