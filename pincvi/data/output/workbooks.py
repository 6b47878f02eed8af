"""Writing a table as an Excel workbook."""

import io
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from pincvi.data.formats.opened import library
from pincvi.errors import InputError

_MAX_ROWS, _MAX_COLUMNS, _LONGEST_TEXT = 2**20, 2**14, 2**15 - 1
_EXACT = 10**15  # Excel rounds a longer number, such as an id


def write_workbook(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    """Text is stored as text, whatever it looks like.

    The workbook is built in memory. XlsxWriter's other modes keep the cells in named temporary files, which a failure
    or a kill would leave behind.
    """
    packed = io.BytesIO()
    book = library("xlsxwriter").Workbook(packed, {"in_memory": True})
    book.set_properties({"author": "pincvi"})
    sheet, done = book.add_worksheet(), 0
    sheet.freeze_panes(1, 1)
    for table in tables:
        if max(done, 1) + len(table) > _MAX_ROWS or table.num_columns > _MAX_COLUMNS:
            raise InputError(f"A sheet holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} cells. Write CSV or Parquet.")
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        for row in rows if done else [table.column_names, *rows]:
            for column, cell in enumerate(row):
                if cell is not None:
                    _write_cell(sheet, done, column, cell)
            done += 1
    book.close()
    file.write(packed.getbuffer())


def is_own_workbook(path: Path) -> bool:
    """Whether pincvi wrote it, and no other program has saved it since."""
    with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as book:
        return b"lastModifiedBy>pincvi<" in book.read("docProps/core.xml")
    return False


def _write_cell(sheet: Any, row: int, column: int, cell: object) -> None:
    text = str(cell)
    if isinstance(cell, int | float) and abs(cell) < _EXACT:
        sheet.write_number(row, column, cell)
    elif len(text) > _LONGEST_TEXT:
        raise InputError(f"A cell holds {_LONGEST_TEXT:,} characters. Write CSV or Parquet.")
    elif text.startswith("<r>"):  # the writer would take it for its own markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
