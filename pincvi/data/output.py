"""Writing files so that each appears whole or not at all."""

import errno
import os
import re
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from pincvi.data.files import PARQUET_SUFFIXES, PathLike
from pincvi.data.workbooks import write_workbook
from pincvi.errors import InputError

# Text that a spreadsheet would calculate. Plain tokens such as -17 or -aB_x are harmless and left alone.
_FORMULA = r"^(\s*=|\s*[-+@].*[^\w .@-])"


def check_destination(path: PathLike, *, table: bool = False) -> Path:
    """The file that writing to `path` would make or replace."""
    target = Path(path).resolve()
    if table and Path(path).suffix.lower() not in (".csv", ".xlsx", *PARQUET_SUFFIXES):
        raise InputError(f"Cannot tell which format to write {path} in. End the name with .csv, .parquet or .xlsx.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InputError(f"Cannot write {path}: there is no writable folder {target.parent}. Create it first.")
    return target


def check_output(path: PathLike, others: Iterable[Path | None], *, table: bool) -> None:
    """Refuses, before any work is done, an output that cannot be written or would replace another file in use."""
    target, used = check_destination(path, table=table), {other.resolve() for other in others if other}
    if target in used:
        raise InputError(f"Writing {path} would replace another file of this command. Choose another name.")
    if used & set(target.parents):
        raise InputError(f"{path} is inside the folder of responses, which is read whole. Choose another place.")


@contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends without an exception."""
    target = check_destination(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
    try:
        with _drafting(draft, mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(mode)
        draft.replace(target)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"There is no room for {path} ({error.strerror}). Any earlier file of that name is intact."
        ) from None
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _drafting(draft: Path, mode: int) -> Iterator[BinaryIO]:
    """On Linux's local disks the file has no name until it is whole, so that even a killed process leaves nothing."""
    try:
        descriptor, named = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, mode), False
    except (AttributeError, OSError):
        descriptor, named = os.open(draft, os.O_CREAT | os.O_WRONLY | getattr(os, "O_BINARY", 0), mode), True
    with os.fdopen(descriptor, "wb") as file:
        yield file
        if not named:  # given any directory descriptor, Python follows the link under /proc
            os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)


def write_table(frames: Iterable[pd.DataFrame], path: PathLike) -> None:
    """Writes the frames one under another, index first, as CSV, Parquet or a workbook by the path's ending."""
    check_destination(path, table=True)
    suffix = Path(path).suffix.lower()
    with whole_file(path) as file:
        if suffix == ".xlsx":
            write_workbook((_arrow(frame, "iu") for frame in frames), file)
        else:
            write_stream(frames, file, parquet=suffix in PARQUET_SUFFIXES)


def write_stream(frames: Iterable[pd.DataFrame], file: BinaryIO, *, parquet: bool = False) -> None:
    with ExitStack() as stack:
        writer = None
        for frame in frames:
            table = _arrow(frame, "iufM") if parquet else _for_text(_arrow(frame, "iu"))
            if writer is None:
                writer = stack.enter_context(
                    (_parquet_writer if parquet else pyarrow.csv.CSVWriter)(file, table.schema)
                )
            writer.write_table(table)


def _parquet_writer(file: BinaryIO, schema: pa.Schema) -> pyarrow.parquet.ParquetWriter:
    """Estimates hardly repeat, so dictionaries and statistics of them would only take time."""
    others = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=others, write_statistics=others)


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


def unescaped(text: pd.Series) -> pd.Series:
    """Without the apostrophes that writing CSV adds."""
    return text.str.replace("^'" + _FORMULA[1:], r"\1", regex=True) if text.str.startswith("'").any() else text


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
