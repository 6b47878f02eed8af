"""A sheet of a workbook as a table."""

import re
import warnings
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, time
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pincvi.data.cells import UNCALCULATED, error_remedy
from pincvi.data.formats.header import TOP_ROWS, Clues, find_header
from pincvi.data.formats.opened import Opened, numbers, text_frame
from pincvi.data.formats.sheets import Cell, Sheets, sheets_of
from pincvi.data.names import fold, label, listing
from pincvi.data.source import Source
from pincvi.errors import InputError

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MAX_GAP = 256  # empty rows or columns within a table
_MAX_EMPTY, _SMALL = 1000, 2**24  # cells of a table for each that holds something, unless it has this few in all
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")  # as Excel stores a control character


def open_workbook(path: Path, source: Source, clues: Clues) -> Opened:
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):  # of styles and other parts that are not read
        sheets = sheets_of(path, stack)
        name = _chosen(sheets, source.sheet, path, clues)
        rows, columns, texts = array("q"), array("q"), list[str]()
        for row, column, text in _filled(sheets[name]()):
            rows.append(row)
            columns.append(column)
            texts.append(text)
    if not texts:
        raise InputError(f"{path} is empty. Give a table with at least one row.")
    (down, lines), (across, _) = _closed_up(np.array(rows)), _closed_up(np.array(columns))
    near = across < _table_width(across)
    if not near.all():
        far = listing(texts[cell] for cell in np.flatnonzero(~near))
        clues.notes.warn(f"{path}: {far} stands far to the right of the table, and is left out.")
        (down, lines), across = _closed_up(np.array(rows)[near]), across[near]
    if len(lines) * (width := int(across.max()) + 1) > max(_MAX_EMPTY * len(down), _SMALL):
        raise InputError(f"{path} has few cells, over many rows and columns. Give a long table, with a row an answer.")
    grid = np.full((width, len(lines)), len(texts), np.int32)
    grid[across, down] = np.flatnonzero(near)
    values = [*texts, ""]

    top = [[values[cell].strip() for cell in row] for row in grid.T[:TOP_ROWS]]
    first, headed = find_header(top, lines[:TOP_ROWS].tolist(), clues, source.header, str(path))
    if headed and UNCALCULATED in top[first]:
        raise InputError(f"{path}: its header holds {UNCALCULATED!r}. {error_remedy(UNCALCULATED)}")
    frame = text_frame(map(pa.array(values, pa.string()).take, grid[:, first + headed :]))
    kind = f"the sheet {name!r} of a workbook, with {'a' if headed else 'no'} header"
    names = top[first] if headed else numbers(width)
    return Opened(str(path), kind, names, lambda: iter([frame][: len(frame)]), () if headed else range(width))


def _chosen(sheets: Sheets, wanted: str | int | None, path: Path, clues: Clues) -> str:
    if wanted is None:
        found = [name for name, cells in sheets.items() if len(sheets) == 1 or next(_filled(cells()), None)]
        if len(found) > 1 and len(named := [name for name in found if _has_names(sheets[name](), clues)]) == 1:
            clues.notes.tell(f"{path}: the sheet {named[0]!r} is read, since no other names the columns.")
            found = named
        if len(found) > 1:
            raise InputError(
                f"{path} has the sheets {listing(found)}. Choose one with `sheet` (--sheet, or --q-sheet for the "
                "Q-matrix), or save it on its own."
            )
        return [*found, *sheets][0]
    found = [name for name in sheets if fold(name) == fold(str(wanted))]
    found += [name for number, name in enumerate(sheets, 1) if str(number) == str(wanted)]
    if not found:
        raise InputError(f"{path} has no sheet {wanted!r}. Choose from {listing(sheets)}.")
    return found[0]


def _has_names(cells: Iterator[Cell], clues: Clues) -> bool:
    rows = islice(groupby(_filled(cells), itemgetter(0)), TOP_ROWS)
    return any(clues.count([text for _, _, text in row]) > 1 for _, row in rows)


def _filled(cells: Iterator[Cell]) -> Iterator[tuple[int, int, str]]:
    for row, column, value in cells:
        if isinstance(value, str):
            if value.strip():
                yield row, column, _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
        else:
            yield row, column, label(value.date() if isinstance(value, datetime) and value.time() == time() else value)


def _closed_up(places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The places counted from the first, with each long gap cut short; and the sheet's number for each new place."""
    used, which = np.unique(places, return_inverse=True)
    closed = np.diff(used, prepend=used[0]).clip(max=_MAX_GAP + 1).cumsum()
    every = np.arange(closed[-1] + 1)
    return closed[which], 1 + every + (used - closed)[np.searchsorted(closed, every, "right") - 1]


def _table_width(columns: NDArray[np.int64]) -> int:
    """Up to the first long gap that has most of the cells on its left."""
    used, counts = np.unique(columns, return_counts=True)
    ends = (np.diff(used, append=used[-1] + 2 * _MAX_GAP) > _MAX_GAP) & (2 * counts.cumsum() > len(columns))
    return int(used[ends.argmax()]) + 1
