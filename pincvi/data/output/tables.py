"""Writing tables as CSV, Parquet or workbooks."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from pincvi.data.formats.arrow import PARQUET_SUFFIXES
from pincvi.data.formats.files import PathLike, open_file
from pincvi.data.formats.header import Clues
from pincvi.data.names import as_text, is_text, listing
from pincvi.data.output.destinations import TABLE, Kind, check_output, whole_file
from pincvi.data.output.workbooks import is_own_workbook, write_workbook
from pincvi.data.source import Source
from pincvi.errors import InputError

# Text that a spreadsheet would calculate. Plain tokens such as -17 or -aB_x are harmless and left alone.
_FORMULA = r"^(\s*=|\s*[-+@].*[^\w .@-])"
_WRITER = {b"writer": b"pincvi"}
_OPTIONAL = re.compile(r"difference(_se)?|profile_accuracy|held_out_.*")  # columns that a table has only at times


def write_table(frames: Iterable[pd.DataFrame], path: PathLike, *, force: bool = False) -> None:
    """Writes the frames one under another, index first, as CSV, Parquet or a workbook by the path's ending."""
    check_output(path, TABLE)
    with whole_file(path) as file:
        draft_table(frames, file, path, force=force)


def draft_table(frames: Iterable[pd.DataFrame], file: BinaryIO, path: PathLike, *, force: bool) -> None:
    """Writes to the `file` that is to replace `path`, unless that holds another kind of table."""

    def checked() -> Iterator[pd.DataFrame]:
        for number, frame in enumerate(frames):
            if not number:
                columns = [*id_names(frame.index), *map(str, frame.columns)]
                check_output(path, _kind_of(columns, frame.index[:2].tolist() == [1, 2]), force=force)
            yield frame

    if (suffix := Path(path).suffix.lower()) == ".xlsx":
        write_workbook((_arrow(frame, "iu") for frame in checked()), file)
    else:
        write_stream(checked(), file, parquet=suffix in PARQUET_SUFFIXES)


def _kind_of(columns: Sequence[str], numbered: bool) -> Kind:
    """All scores are one kind of table. Any other kind is a set of columns, as this module wrote them."""

    def signature(header: Sequence[str]) -> frozenset[str] | None:
        if "answered" in header and any(f"{name}_class" in header for name in header):
            return None
        return frozenset(re.sub(r"_pv\d+$", "_pv", name) for name in header if not _OPTIONAL.fullmatch(name))

    def recognises(path: Path) -> bool:
        try:
            header = open_file(path, Source(path), Clues.naming(columns)).names
        except InputError:
            return False
        found = signature(unescaped(pd.Series(header)).tolist())
        return found == signature(columns) and (found is None or _is_as_written(path, numbered))

    name = "a table of scores" if signature(columns) is None else f"pincvi's table of {listing(columns, 3)}"
    return Kind(name, recognises)


def _is_as_written(path: Path, numbered: bool) -> bool:
    """Real responses have the columns of simulated ones, so the file must also bear this module's signs."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        with path.open("rb") as file:
            return pyarrow.parquet.read_schema(file).metadata == _WRITER
    if path.suffix.lower() == ".xlsx":
        return is_own_workbook(path)
    with path.open("rb") as file:  # CSV has no room for a mark, but its header is quoted and its rows `numbered` alike
        header, *rows = (line.partition(b",")[0] for line in itertools.islice(file, 3))
    return header.startswith(b'"') and (rows == [b"1", b"2"] or not numbered)


def write_stream(frames: Iterable[pd.DataFrame], file: BinaryIO, *, parquet: bool = False) -> None:
    with ExitStack() as stack:
        writer, written = None, None
        for frame in frames:
            table = _arrow(frame, "iufM") if parquet else _for_text(_arrow(frame, "iu"))
            if writer is None:
                writer = stack.enter_context(
                    (_parquet_writer if parquet else pyarrow.csv.CSVWriter)(file, table.schema)
                )
                background = stack.enter_context(ThreadPoolExecutor(1))  # it writes while the next frame is made
            if written:
                written.result()
            written = background.submit(writer.write_table, table)
        if written:
            written.result()


def _parquet_writer(file: BinaryIO, schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    """Estimates and ids hardly repeat, so dictionaries of them would only take time, as would estimates' statistics."""
    others = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return pyarrow.parquet.ParquetWriter(
        file, schema.with_metadata(_WRITER), use_dictionary=others[1:], write_statistics=others
    )


def id_names(index: pd.Index) -> list[str]:
    """Of the columns that it is written as."""
    return [
        str(given) if given is not None else f"id_{level + 1}" if index.nlevels > 1 else "id"
        for level, given in enumerate(index.names)
    ]


def _arrow(frame: pd.DataFrame, kept_kinds: str) -> pa.Table:
    """The index becomes the first columns: as text, unless its NumPy kind is one of `kept_kinds`."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    for level, name in enumerate(id_names(frame.index)):
        if name in table.column_names:
            raise InputError(f"The ids' column is named {name!r}, as is a column of results. Rename the ids' column.")
        ids = frame.index.get_level_values(level)
        kept = ids.dtype.kind in kept_kinds or isinstance(ids.dtype, pd.StringDtype)
        table = table.add_column(level, name, pa.array(ids if kept else list(map(str, ids))))
    return table


def unescaped(column: pd.Series) -> pd.Index:
    """`as_text`, without the apostrophes that writing CSV adds, and so the same whichever format held it."""
    if is_text(column):
        text = pc.replace_substring_regex(pa.array(column.astype("string[pyarrow]")), r"\r\n?", "\n")
        column = pc.replace_substring_regex(text, "^'" + _FORMULA[1:], r"\1").to_pandas()
    return as_text(column)


def _for_text(table: pa.Table) -> pa.Table:
    """Seven digits for estimates, and an apostrophe before text that a spreadsheet would run."""
    columns = []
    escaped = any(re.match(_FORMULA, name) for name in table.column_names)
    for column in table.columns:
        if pa.types.is_float64(column.type):
            column = column.cast(pa.float32())
        elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            escaped = escaped or pc.any(pc.match_substring_regex(column, _FORMULA)).as_py()
            column = pc.replace_substring_regex(column, _FORMULA, r"'\1")
        columns.append(column)
    if escaped:
        warnings.warn(
            "Ids or names that a spreadsheet would run as formulas were written with an apostrophe in front. "
            "Write Parquet to keep them unchanged.",
            stacklevel=2,
        )
    return pa.table(columns, [re.sub(_FORMULA, r"'\1", name) for name in table.column_names])
