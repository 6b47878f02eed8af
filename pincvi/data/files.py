"""Delimited text and Parquet files, read in batches of rows."""

import csv
import io
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from pincvi.errors import InputError

PathLike = str | os.PathLike[str]

PARQUET_SUFFIXES = (".parquet", ".pq")
_FOREIGN_SUFFIXES = (".xlsx", ".xls", ".ods", ".sav", ".dta", ".rds", ".rda", ".rdata", ".zip", ".json")
_SEPARATORS = ",;\t|"
_HEADER_LINES = 20  # how far down the header may be
_LONGEST_HEADER = 2**20  # characters
_BATCH_ROWS = 2**16
_BATCH_BYTES = 2**22


@dataclass(frozen=True)
class Header:
    names: list[str]  # stripped of spaces; the column that holds a saved pandas index comes first
    line: int = 0  # of a text file, counted from 1
    separator: str = ","


def read_header(path: Path) -> Header:
    with _reading(path):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            schema = pyarrow.parquet.read_schema(path)
            return Header([_parquet_label(schema.names[column]) for column in _parquet_order(schema)])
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
    # A line with nothing beyond its first cell is a title.
    return next((header for header in candidates if any(header.names[1:])), candidates[0])


def read_batches(path: Path, header: Header) -> Iterator[pd.DataFrame]:
    """The rows under the header, with columns numbered from 0. Text stays text, exactly as typed."""
    with _reading(path):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            with pyarrow.parquet.ParquetFile(path) as file:
                order = _parquet_order(file.schema_arrow)
                for batch in file.iter_batches(_BATCH_ROWS):
                    yield _frame(batch.select(order))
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
                yield from map(_frame, reader)
        except pa.ArrowInvalid as error:
            if ragged:
                row = ragged[0]
                raise InputError(
                    f"{path}: row {row.number} ({row.text[:40]!r}) has {row.actual_columns} cells, but the header "
                    f"on line {header.line} has {row.expected_columns}. Give every row one cell for each "
                    "column, and remove any notes above or below the table."
                ) from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise


def _frame(batch: pa.RecordBatch) -> pd.DataFrame:
    numbered = pa.RecordBatch.from_arrays(batch.columns, [str(column) for column in range(batch.num_columns)])
    return numbered.to_pandas().set_axis(range(batch.num_columns), axis=1)


def _parquet_order(schema: pa.Schema) -> list[int]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return sorted(range(len(schema)), key=lambda column: schema.names[column] not in index)


def _parquet_label(name: str) -> str:
    return "" if name.startswith("__index_level_") else name.strip()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() in _FOREIGN_SUFFIXES:
        raise InputError(f"{path} is in a format that pincvi does not read. Save it as CSV or Parquet.")
    try:
        yield
    except (UnicodeDecodeError, OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Check that it is a whole Parquet file, or CSV saved as UTF-8."
        ) from None
