"""Opening a file, in the format that its name and its signature give."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike as _PathLike
from pathlib import Path

import pandas as pd

from pincvi.data.formats import arrow, fixed_width, statistical, streams, text, workbooks
from pincvi.data.formats.header import Clues
from pincvi.data.formats.opened import Opened
from pincvi.data.source import Source, option
from pincvi.errors import InputError

PathLike = str | _PathLike[str]

MAX_BYTES = 200 * 10**9  # of one table


@dataclass(frozen=True)
class _Format:
    name: str
    open: Callable[[Path, Source, Clues], Opened]
    max_bytes: int = MAX_BYTES  # less for a format that is read whole


_TEXT = _Format("text file", text.open_delimited)
_FIXED = _Format("text file", fixed_width.open_fixed)
_JSON = _Format("file of JSON lines, with one object on each and one type for each key", arrow.open_json, 10**9)
_PARQUET = _Format("Parquet file", arrow.open_parquet)
_WORKBOOK = _Format("workbook", workbooks.open_workbook, 10**8)
_BY_SUFFIX = {
    **dict.fromkeys(arrow.PARQUET_SUFFIXES, _PARQUET),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _WORKBOOK),
    **dict.fromkeys((".jsonl", ".jsonlines", ".ndjson", ".json"), _JSON),
    **dict.fromkeys((".sav", ".zsav"), _Format("SPSS file", statistical.open_spss, 10**9)),
    **dict.fromkeys((".xpt", ".sas7bdat"), _Format("SAS file", statistical.open_sas, 10**9)),
    ".dta": _Format("Stata file", statistical.open_stata, 10**9),
}
_FOREIGN_SUFFIXES = (".rds", ".rda", ".rdata", ".zip", ".numbers", ".pdf", ".pincvi")


def open_file(path: Path, source: Source, clues: Clues) -> Opened:
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    if not path.is_file():
        raise InputError(f"{path} is a folder or a pipe. Give one file.")
    with _reading(path, _TEXT):
        chosen = _format(path, source)
    if (size := path.stat().st_size) > chosen.max_bytes:
        raise InputError(
            f"{path} holds {size / 1e6:,.0f} MB, and the limit of its format is {chosen.max_bytes / 1e6:,.0f} MB. Save "
            "it as CSV or Parquet, which are read in batches."
        )
    if source.sheet is not None and chosen is not _WORKBOOK:
        raise InputError(f"{path} is no workbook, so it has no sheet {source.sheet!r}. Leave the sheet out.")
    with _reading(path, chosen):
        table = chosen.open(path, source, clues)

    def batches() -> Iterator[pd.DataFrame]:
        with _reading(path, chosen):
            yield from table.batches()

    return replace(table, batches=batches)


def _format(path: Path, source: Source) -> _Format:
    """Any name that is no other format's is a text file's. So is a workbook's name on text, as some exports have."""
    signature, packed = streams.signature(path), streams.is_compressed(path)
    suffix = Path(path.stem if packed else path).suffix.lower()
    if signature == arrow.PARQUET_SIGNATURE:
        return _PARQUET
    if suffix in _FOREIGN_SUFFIXES:
        raise InputError(f"{path} is no table in a format that pincvi reads. Save it as CSV or Parquet.")
    named = _BY_SUFFIX.get(suffix, _TEXT)
    if packed and named not in (_TEXT, _JSON):
        raise InputError(f"{path} is a compressed {named.name}, and only text is read that way. Unpack it.")
    if named is _TEXT or (named is _WORKBOOK and signature not in workbooks.SIGNATURES):
        return _FIXED if fixed_width.is_fixed(source) else _TEXT
    return named


@contextmanager
def _reading(path: Path, chosen: _Format) -> Iterator[None]:
    try:
        yield
    except (InputError, Warning):
        raise
    except Exception as error:  # each library fails in its own ways on a damaged file
        if isinstance(error, UnicodeError) and chosen not in (_PARQUET, _WORKBOOK):
            raise InputError(
                f"{path} holds text that cannot be decoded ({error}). Give its {option('encoding')}: Excel writes "
                "cp1252 in western Europe and the Americas, and utf-16 as 'Unicode text'. Or save it as UTF-8."
            ) from None
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} cannot be read ({cause}). Check that it is a whole {chosen.name}.") from None
