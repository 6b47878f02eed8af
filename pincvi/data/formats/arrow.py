"""Parquet, workbooks, SPSS and Stata."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from pincvi.data.cells import token
from pincvi.data.formats.header import TOP_ROWS, Clues, find_header
from pincvi.data.formats.opened import Opened, from_rows, numbers, of_frame
from pincvi.data.names import fold, label, listing
from pincvi.data.source import Source
from pincvi.errors import InputError

_BATCH_ROWS = 2**16
_BATCH_CELLS = 2**24


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(
            "This format needs the packages of the extra 'formats'. Run: pip install 'pincvi[formats]'"
        ) from None


def open_parquet(path: Path, source: Source, clues: Clues) -> Opened:
    with pyarrow.parquet.ParquetFile(path) as file:
        ranges, order = _parquet_layout(file)
        labels = file.schema_arrow.names

    def batches() -> Iterator[pd.DataFrame]:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            start = 0
            for batch in file.iter_batches(min(_BATCH_ROWS, _BATCH_CELLS // max(len(order), 1))):
                index = [pa.array(each[start : start + len(batch)], pa.int64()) for each in ranges.values()]
                start += len(batch)
                yield pd.DataFrame(dict(enumerate(map(_series, [*index, *batch.select(order).columns]))), copy=False)

    unnamed = ("__index_level_", "__null_dask_index__")
    names = [*ranges, *("" if labels[column].startswith(unnamed) else label(labels[column]) for column in order)]
    return Opened(str(path), "Parquet", names, batches, padded=False)


def _series(column: pa.Array) -> pd.Series:
    """pandas would make floats of integers with gaps, and so round long ids."""
    column.validate(full=True)
    return column.to_pandas(
        types_mapper=pd.ArrowDtype if column.null_count and pa.types.is_integer(column.type) else None
    )


def _parquet_layout(file: pyarrow.parquet.ParquetFile) -> tuple[dict[str, range], list[int]]:
    """An evenly spaced index by its name, since pandas stores no column for it; then the columns, index first."""
    schema, rows = file.schema_arrow, file.metadata.num_rows
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {}
    for level in index:
        if isinstance(level, dict):
            name, labels = str(level["name"] or ""), range(level["start"], level["stop"], level["step"])
            if len(labels) == rows and (name or labels != range(rows)):
                ranges[name] = labels
    labels = schema.names
    return ranges, sorted(range(len(labels)), key=lambda column: labels[column] not in index)


def open_workbook(path: Path, source: Source, clues: Clues) -> Opened:
    with library("python_calamine").CalamineWorkbook.from_path(str(path)) as book:
        if source.sheet is None:
            sheets = {name: sheet for name in book.sheet_names if (sheet := book.get_sheet_by_name(name)).height}
        else:
            names = book.sheet_names
            wanted = [name for name in names if fold(name) == fold(str(source.sheet))]
            wanted = wanted or [name for number, name in enumerate(names, 1) if str(number) == str(source.sheet)]
            if not wanted:
                raise InputError(f"{path} has no sheet {source.sheet!r}. Choose from {listing(names)}.")
            sheets = {wanted[0]: book.get_sheet_by_name(wanted[0])}
        if len(sheets) > 1:
            raise InputError(
                f"{path} has the sheets {listing(sheets)}. Choose one with `sheet` (--sheet, or --q-sheet for the "
                "Q-matrix), or save it on its own."
            )
        rows = [list(map(_cell_text, row)) for sheet in sheets.values() for row in sheet.to_python()]
    top = [[cell.strip() for cell in row] for row in rows[:TOP_ROWS]]
    first, headed = find_header(top, clues, source.header, str(path))
    width, (name,) = len(top[first]), sheets
    frame, names = from_rows(rows[first + headed :], width), list(map(label, top[first])) if headed else numbers(width)
    kind = f"the sheet {name!r} of a workbook, with {'a' if headed else 'no'} header"
    return Opened(str(path), kind, names, lambda: iter([frame][: len(frame)]), () if headed else range(width))


def _cell_text(cell: object) -> str:
    """A workbook holds every number as a float."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def open_spss(path: Path, source: Source, clues: Clues) -> Opened:
    frame, described = library("pyreadstat").read_sav(str(path), user_missing=True, encoding=source.encoding)
    for name, ranges in described.missing_ranges.items():
        for ends in ranges:
            frame[name] = _blanked(frame[name], frame[name].between(ends["lo"], ends["hi"]), clues)
    return _statistical(frame, path, "SPSS")


def open_stata(path: Path, source: Source, clues: Clues) -> Opened:
    frame, described = library("pyreadstat").read_dta(str(path), user_missing=True, encoding=source.encoding)
    for name, letters in described.missing_user_values.items():
        dotted = {letter: f".{letter}" for letter in letters}
        frame[name] = _blanked(frame[name].replace(dotted), frame[name].isin(letters), clues)
    return _statistical(frame, path, "Stata")


def _blanked(column: pd.Series, missing: pd.Series, clues: Clues) -> pd.Series:
    """What the file itself declares missing is blank, unless the user gives that code a meaning."""
    undeclared: list[Any] = [value for value in column[missing].unique() if token(value) not in clues.codes]
    return column.mask(column.isin(undeclared))


def _statistical(frame: pd.DataFrame, path: Path, kind: str) -> Opened:
    """Whole numbers, such as ids, are stored as floats there."""
    return of_frame(frame.convert_dtypes(), str(path), kind, padded=True)
