"""Opening a file or a folder, in the format that its name gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike as _PathLike
from pathlib import Path

import pandas as pd

from pincvi.data.formats import arrow as formats
from pincvi.data.formats import fixed_width as strings
from pincvi.data.formats import text
from pincvi.data.formats.header import Clues
from pincvi.data.formats.opened import Opened
from pincvi.data.names import in_order
from pincvi.data.source import Source, option
from pincvi.errors import InputError

PathLike = str | _PathLike[str]

MOST_BYTES = 200 * 10**9  # of one table
PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# By suffix: the format, its reader, and the most bytes of one that is read whole.
_FORMATS = {
    **dict.fromkeys(PARQUET_SUFFIXES, ("Parquet file", formats.open_parquet, MOST_BYTES)),
    **dict.fromkeys(_WORKBOOK_SUFFIXES, ("workbook", formats.open_workbook, 10**8)),
    **dict.fromkeys((".sav", ".zsav"), ("SPSS file", formats.open_spss, 10**9)),
    ".dta": ("Stata file", formats.open_stata, 10**9),
}
_TEXT = ("text file", text.open_delimited, MOST_BYTES)
_FOREIGN_SUFFIXES = (".rds", ".rda", ".rdata", ".sas7bdat", ".zip", ".json", ".numbers", ".pdf", ".pincvi")


def table_files(path: Path) -> list[Path]:
    """The files that hold a table: itself, or the Parquet files in a folder and below, with part 2 before part 10."""
    found = [path]
    if path.is_dir():
        # Spark and Dask keep their bookkeeping under names that start with these.
        shown = (each for each in path.rglob("*") if not any(p[0] in "._" for p in each.relative_to(path).parts))
        found = sorted(filter(Path.is_file, shown), key=lambda each: in_order(str(each)))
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


def open_file(path: Path, source: Source, clues: Clues) -> Opened:
    """Any name that is no other format's is a text file's."""
    suffix = path.suffix.lower()
    kind, opener, most = _FORMATS.get(suffix, _TEXT)
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is a folder or a pipe. Give one file.")
    if suffix in _FOREIGN_SUFFIXES:
        raise InputError(f"{path} is no table in a format that pincvi reads. Save it as CSV or Parquet.")
    if (size := path.stat().st_size) > most:
        raise InputError(
            f"{path} holds {size / 1e6:,.0f} MB, and the limit of a {kind} is {most / 1e6:,.0f} MB. Save it as CSV "
            "or Parquet, which are read in batches."
        )
    if source.sheet is not None and suffix not in _WORKBOOK_SUFFIXES:
        raise InputError(f"{path} is no workbook, so it has no sheet {source.sheet!r}. Leave the sheet out.")
    with _reading(path, kind):
        fixed = suffix not in _FORMATS and strings.is_fixed(source)
        table = strings.open_fixed(path, source) if fixed else opener(path, source, clues)

    def batches() -> Iterator[pd.DataFrame]:
        with _reading(path, kind):
            yield from table.batches()

    return replace(table, batches=batches)


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # each library fails in its own ways on a damaged file, and Rust's by a panic
        if isinstance(error, UnicodeError) and kind != "Parquet file":
            raise InputError(
                f"{path} cannot be decoded ({error}). Give its {option('encoding')}: Excel writes cp1252 in western "
                "Europe and the Americas, and utf-16 as 'Unicode text'. Or save it as UTF-8."
            ) from None
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} cannot be read ({cause}). Check that it is a whole {kind}.") from None
