"""Parquet and JSON lines, which Arrow reads into typed columns."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from pincvi.data.formats import streams
from pincvi.data.formats.header import Clues
from pincvi.data.formats.opened import Opened
from pincvi.data.names import label
from pincvi.data.source import Source
from pincvi.data.vocabulary import id_rank

PARQUET_SUFFIXES, PARQUET_SIGNATURE = (".parquet", ".pq"), b"PAR1"
_BATCH_ROWS = 2**16
_BATCH_CELLS = 2**24
_JSON_BLOCK = 2**24  # bytes; no line may be longer


def open_parquet(path: Path, source: Source, clues: Clues) -> Opened:
    with _parquet(path) as file:
        schema, (ranges, lost) = file.schema_arrow, _stored_ranges(file.schema_arrow, file.metadata.num_rows)
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    order = sorted(range(len(schema)), key=lambda column: schema[column].name not in index)
    labels = [name for name, _ in _flat(schema.empty_table().select(order))]

    def batches() -> Iterator[pd.DataFrame]:
        with _parquet(path) as file:
            start = 0
            for batch in file.iter_batches(_batch_rows(len(labels))):
                ids = [pa.array(each[start : start + len(batch)], pa.int64()) for each in ranges.values()]
                start += len(batch)
                yield _frame([*ids, *(column for _, column in _flat(batch.select(order)))])

    unnamed = ("__index_level_", "__null_dask_index__")
    names = [*ranges, *("" if name.startswith(unnamed) else label(name) for name in labels)]
    return Opened(str(path), "Parquet", names, batches, padded=False, lost_ids=lost)


def open_json(path: Path, source: Source, clues: Clues) -> Opened:
    """It is read whole, since any line may bring a new key."""
    with streams.decoded(path, source.encoding) as text:
        # Python writes NaN, which JSON lacks.
        content = pa.py_buffer(re.sub(r'": ?NaN\b', '":null', text.read()).encode())
    table = pyarrow.json.read_json(pa.BufferReader(content), pyarrow.json.ReadOptions(block_size=_JSON_BLOCK))
    names = [label(name) for name, _ in _flat(table[:0])]

    def batches() -> Iterator[pd.DataFrame]:
        for batch in table.to_batches(_batch_rows(len(names))):
            yield _frame([column for _, column in _flat(batch)])

    return Opened(str(path), "JSON lines", names, batches, padded=False)


def has_lost_ids(table: object) -> bool:
    """As `Opened.lost_ids`, of a table in memory."""
    return isinstance(table, pa.Table) and _stored_ranges(table.schema, len(table))[1]


def _stored_ranges(schema: pa.Schema, rows: int) -> tuple[dict[str, range], bool]:
    """pandas stores an evenly spaced index as a range, and not as a column. This gives it by name, if it holds ids.

    It also says whether such ids are lost, since the range was stored for another set of rows.
    """
    levels = [each for each in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(each, dict)]
    ranges = {str(each["name"] or ""): range(each["start"], each["stop"], each["step"]) for each in levels}
    ranges = {name: ids for name, ids in ranges.items() if name or ids != range(len(ids))}
    whole = {name: ids for name, ids in ranges.items() if len(ids) == rows}
    return whole, rows > 0 and whole != ranges


def _parquet(path: Path) -> pyarrow.parquet.ParquetFile:
    """Arrow would take a relative name with a colon for a URI."""
    return pyarrow.parquet.ParquetFile(path.absolute(), buffer_size=2**16, pre_buffer=False)


def _batch_rows(columns: int) -> int:
    return min(_BATCH_ROWS, _BATCH_CELLS // max(columns, 1))


def _flat(table: pa.Table | pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
    """A mapping, such as that from items to responses, gives a column for each of its keys.

    An id within one keeps the mapping's name, as in school.id, so that it does not pass for the person's.
    """
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if pa.types.is_struct(column.type):
            keys = (f"{name}.{field.name}" if id_rank(field.name) == 1 else field.name for field in column.type)
            yield from zip(keys, column.flatten(), strict=True)
        else:
            yield name, column


def _frame(columns: list[pa.Array]) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(_series, columns))), copy=False)


def _series(column: pa.Array) -> pd.Series:
    column.validate(full=True)
    if pa.types.is_decimal(column.type):
        with suppress(pa.ArrowInvalid):  # a fraction stays a Decimal
            column = column.cast(pa.decimal256(76)).cast(pa.string())
    gaps = column.null_count and pa.types.is_integer(column.type)  # pandas would make floats, and so round long ids
    return column.to_pandas(types_mapper=pd.ArrowDtype if gaps else None)
