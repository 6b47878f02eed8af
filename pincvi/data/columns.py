"""Tables of further facts about people or items, and their cells as numbers or labels."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, files, names
from pincvi.data.tables import TableLike, as_table
from pincvi.errors import InputError

_THOUSANDS = r"[1-9]\d{0,2},\d{3}"

Place = Callable[[int], str]  # says where a row is, for a message


def places(header: Iterable[str], wanted: Iterable[str]) -> dict[str, int]:
    """Where each of the `wanted` names that `header` has is, in any letter case."""
    folded = [name.casefold() for name in header]
    return {name: folded.index(name.strip().casefold()) for name in wanted if name.strip().casefold() in folded}


def read_keyed(source: TableLike, key: str, needed: Sequence[str], optional: Sequence[str], where: str) -> pd.DataFrame:
    """Some columns, by the text of a key: the column named `key`, or else a file's first or a frame's index."""
    if isinstance(source, str | os.PathLike):
        where, header = f"{where} {source}", files.read_header(Path(source))
        found = places(header.names, [*needed, *optional])
        first = next((column for column, name in enumerate(header.names) if name and column not in found.values()), 0)
        keyed = places(header.names, [key]).get(key, 0 if first > 1 else first)
        used, given = [keyed, *found.values()], header.names
        parts = [batch[used].set_axis(range(len(used)), axis=1) for batch in files.read_batches(Path(source), header)]
        table = (pd.concat(parts) if parts else pd.DataFrame(columns=range(len(used)))).set_index(0)
    else:
        whole = pd.DataFrame(as_table(source, where))
        given = names.labels(whole.columns) or []
        found, keyed = places(given, [*needed, *optional]), places(given, [key]).get(key, -1)
        table = whole.iloc[:, list(found.values())].set_axis(whole.index if keyed < 0 else whole.iloc[:, keyed])
    if lacking := [name for name in needed if name not in found]:
        raise InputError(
            f"{where} has no column {names.listing(lacking)}.{names.hint(lacking, given)} Its columns are "
            f"{names.listing(filter(None, given))}."
        )
    return by_text(table.set_axis(list(found), axis=1), where)


def by_text(table: pd.DataFrame, where: str) -> pd.DataFrame:
    """Indexed by the text of its index, without the rows that have none."""
    table = table.set_axis(as_text(table.index))
    table = table[table.index != ""]
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()].unique()
        raise InputError(f"{where}: there is more than one row for {names.listing(twice)}. Keep one.")
    return table


def as_text(values: pd.Index | pd.Series) -> pd.Index:
    """7, 7.0 and " 7" are all "7", and a missing value is ""."""
    index = pd.Index(np.asarray(values) if values.dtype == "category" else values).to_flat_index()
    if index.dtype.kind in "iu" and not index.hasnans:
        return index.astype(str)
    text = index.astype(object).map(str).str.strip().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.where(~index.isna(), "")


def as_labels(column: pd.Series, place: Place, remedy: str) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's number among the labels, and those. Two of them may be the same."""
    codes, values = column.factorize()
    labels = as_text(values).tolist()
    if (empty := np.array([*(not label for label in labels), True])[codes]).any():
        raise InputError(f"{place(int(empty.argmax()))} is empty. {remedy}")
    return codes, labels


def as_numbers(column: pd.Series, place: Place, remedy: str, most: float = np.inf) -> NDArray[np.float64]:
    """Finite numbers from 0 to `most`. Text may have a decimal comma."""
    values = column
    if column.dtype.kind not in "biuf":
        text = column.astype(object).map(str).str.strip()
        commas = text.str.contains(",")
        if commas.any() and text[commas].str.fullmatch(_THOUSANDS).all():
            row = int(commas.argmax())
            raise InputError(
                f"{place(row)} is {cells.show(text.iloc[row])}, whose comma may mark thousands or decimals. Write a "
                "decimal point, and nothing between thousands."
            )
        values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    if (wrong := ~(np.isfinite(numbers) & (numbers >= 0) & (numbers <= most))).any():
        row = int(wrong.argmax())
        raise InputError(f"{place(row)} is {cells.show(column.iloc[row])}. {remedy}")
    return numbers
