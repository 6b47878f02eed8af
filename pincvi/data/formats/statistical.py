"""SPSS, Stata and SAS files."""

from pathlib import Path
from typing import Any

import pandas as pd

from pincvi.data.cells import token
from pincvi.data.formats.header import Clues
from pincvi.data.formats.opened import Opened, library, of_frame
from pincvi.data.source import Source


def open_spss(path: Path, source: Source, clues: Clues) -> Opened:
    """What the file itself declares missing is blank, unless the user gives that code a meaning."""
    frame, described = library("pyreadstat").read_sav(str(path), user_missing=True, encoding=source.encoding)
    for name, ranges in described.missing_ranges.items():
        for ends in ranges:
            codes = frame[name][frame[name].between(ends["lo"], ends["hi"])].unique()
            undeclared: list[Any] = [code for code in codes if token(code) not in clues.codes]
            frame[name] = frame[name].mask(frame[name].isin(undeclared))
    return _opened(frame, path, "SPSS")


def open_stata(path: Path, source: Source, clues: Clues) -> Opened:
    """Every missing value is blank, except one such as .a that the user gives a meaning.

    pandas finds those. Asked for them, pyreadstat 1.3.9 gives an arbitrary number for a plain . that follows one.
    """
    frame = library("pyreadstat").read_dta(str(path), encoding=source.encoding)[0]
    if codes := [code for code in clues.codes if code.startswith(".") and code[1:].isalpha()]:
        coded = pd.read_stata(path, convert_missing=True, convert_categoricals=False, convert_dates=False)
        for name, column in coded.select_dtypes(object).items():
            text = column.map(str)
            frame[name] = frame[name].convert_dtypes().astype(object).mask(text.isin(codes), text)
    return _opened(frame, path, "Stata")


def open_sas(path: Path, source: Source, clues: Clues) -> Opened:
    read = getattr(library("pyreadstat"), "read_xport" if path.suffix.lower() == ".xpt" else "read_sas7bdat")
    return _opened(read(str(path), encoding=source.encoding)[0], path, "SAS")


def _opened(frame: pd.DataFrame, path: Path, kind: str) -> Opened:
    """Whole numbers, such as ids, are stored as floats there."""
    return of_frame(frame.convert_dtypes(), str(path), kind, padded=True)
