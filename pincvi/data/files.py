"""Delimited text and Parquet files, read in batches of rows."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from pincvi.errors import InputError

PathLike = str | os.PathLike[str]

MOST_BYTES = 200 * 10**9  # of one table
PARQUET_SUFFIXES = (".parquet", ".pq")
_FOREIGN_SUFFIXES = (".xlsx", ".xls", ".ods", ".sav", ".dta", ".rds", ".rda", ".rdata", ".zip", ".json")
_SEPARATORS = ",;\t|"
_HEADER_LINES = 20  # how far down the header may be
_LONGEST_HEADER = 2**23  # characters
_BATCH_ROWS = 2**16
_BATCH_CELLS = 2**24
_BATCH_BYTES = 2**22


@dataclass(frozen=True)
class Header:
    names: list[str]  # stripped of spaces; a saved pandas index comes first
    line: int = 0  # of a text file, counted from 1
    separator: str = ","


def table_files(path: Path) -> list[Path]:
    """The files that hold a table: itself, or the Parquet files in a folder and below, with part 2 before part 10."""
    found = [path]
    if path.is_dir():
        # Spark and Dask keep their bookkeeping under names that start with these.
        shown = (each for each in path.rglob("*") if not any(p[0] in "._" for p in each.relative_to(path).parts))
        found = sorted(
            filter(Path.is_file, shown), key=lambda each: re.sub(r"\d+", lambda m: m[0].zfill(20), str(each))
        )
        if not found:
            raise InputError(f"The folder {path} holds no Parquet file. Check the path.")
        if strays := [each for each in found if each.suffix.lower() not in PARQUET_SUFFIXES]:
            raise InputError(f"{strays[0]} is no Parquet file, and a folder is read whole. Move it, or give one file.")
    if (size := sum(each.stat().st_size for each in found if each.exists())) > MOST_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:,.0f} GB, and the limit is {MOST_BYTES / 1e9:,.0f} GB. Calibrate on a random "
            "sample of the people, and score the rest in parts."
        )
    return found


def read_header(path: Path) -> Header:
    with _reading(path):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            with pyarrow.parquet.ParquetFile(path) as file:
                ranges, order = _parquet_layout(file)
                labels = file.schema_arrow.names
                return Header([*ranges, *(_parquet_label(labels[column]) for column in order)])
        with io.TextIOWrapper(pa.input_stream(str(path)), encoding="utf-8-sig") as text:
            lines = list(itertools.islice(iter(lambda: text.readline(_LONGEST_HEADER), ""), _HEADER_LINES))
        candidates = []
        for number, line in enumerate(lines, 1):
            splits = {each: next(csv.reader([line], delimiter=each), []) for each in _SEPARATORS}
            separator = max(splits, key=lambda each: len(splits[each]))
            names = [name.strip() for name in splits[separator]]
            if any(names):
                candidates.append(Header(names, number, separator))
    if not candidates:
        raise InputError(f"{path} is empty. Give a table with a header and at least one row.")
    # A line with nothing beyond its first cell is a title, and so is one several cells short of the rows.
    least = median(len(line.names) for line in candidates) - 1
    return next((line for line in candidates if any(line.names[1:]) and len(line.names) >= least), candidates[0])


def read_batches(path: Path, header: Header) -> Iterator[pd.DataFrame]:
    """The rows under the header, with columns numbered from 0. Text stays text, exactly as typed."""
    with _reading(path):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            with pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
                ranges, order = _parquet_layout(file)
                start = 0
                for batch in file.iter_batches(min(_BATCH_ROWS, _BATCH_CELLS // max(len(order), 1))):
                    index = [pa.array(labels[start : start + len(batch)], pa.int64()) for labels in ranges.values()]
                    start += len(batch)
                    yield _frame([*index, *batch.select(order).columns])
            return
        names = [str(column) for column in range(len(header.names))]
        # Past the first column there are few distinct values, so each is decoded and parsed only once.
        types = dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string())) | {"0": pa.string()}
        ragged: list[pyarrow.csv.InvalidRow] = []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f" \t{header.separator}"):
                return "skip"
            ragged.append(row)
            return "error"

        try:
            with pyarrow.csv.open_csv(
                str(path),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=_BATCH_BYTES, skip_rows=header.line, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=header.separator, newlines_in_values=True, invalid_row_handler=judge
                ),
                pyarrow.csv.ConvertOptions(column_types=types),
            ) as reader:
                yield from (_frame(batch.columns) for batch in reader)
        except pa.ArrowInvalid as error:
            if ragged:
                row = ragged[0]
                raise InputError(
                    f"{path}: line {row.number} ({row.text[:40]!r}) has {row.actual_columns} cells, but the header "
                    f"on line {header.line} has {row.expected_columns}. Give every row one cell for each "
                    "column, and remove any notes above or below the table."
                ) from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise


def _frame(columns: list[pa.Array]) -> pd.DataFrame:
    # pandas would make floats of integers with gaps, and so round long ids.
    series = (
        column.to_pandas(types_mapper=pd.ArrowDtype if column.null_count and pa.types.is_integer(column.type) else None)
        for column in columns
    )
    return pd.DataFrame(dict(enumerate(series)), copy=False)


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


def _parquet_label(name: str) -> str:
    return "" if name.startswith(("__index_level_", "__null_dask_index__")) else name.strip()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is a folder or a pipe. Give one CSV or Parquet file.")
    if path.suffix.lower() in _FOREIGN_SUFFIXES:
        raise InputError(f"{path} is in a format that pincvi does not read. Save it as CSV or Parquet.")
    try:
        yield
    except (UnicodeDecodeError, OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Check that it is a whole Parquet file, or CSV saved as UTF-8."
        ) from None
