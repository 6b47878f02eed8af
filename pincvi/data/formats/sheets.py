"""The cells of each sheet of a workbook. Only those that hold something are given, however far apart they lie."""

import io
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import compress, count, repeat
from operator import is_not
from pathlib import Path
from typing import Any, TypeAlias
from xml.etree import ElementTree

from pincvi.data.cells import UNCALCULATED
from pincvi.data.formats.opened import library
from pincvi.errors import InputError

Cell: TypeAlias = tuple[int, int, object]  # its row and column from 0, and its value; an error is text, such as #REF!
Sheets: TypeAlias = dict[str, Callable[[], Iterator[Cell]]]

_MIN_PLACEHOLDERS = 5  # formulas of one column that must all hold 0, where other columns hold results
_MAX_REPEATED = 10**8  # cells that the repeats of an ODS sheet may stand for


def sheets_of(path: Path, stack: ExitStack) -> Sheets:
    """They can be read until the `stack` is closed. The format is told by what the file holds."""
    if not zipfile.is_zipfile(path):
        return _xls(path, stack)
    archive = stack.enter_context(zipfile.ZipFile(path))
    if "content.xml" in archive.namelist():
        return _ods(archive)
    return _xlsb(path, stack) if "xl/workbook.bin" in archive.namelist() else _xlsx(path, archive, stack)


def _xlsx(path: Path, archive: zipfile.ZipFile, stack: ExitStack) -> Sheets:
    def load(results: bool) -> Any:
        file = stack.enter_context(path.open("rb"))
        return library("openpyxl").load_workbook(file, read_only=True, data_only=results, keep_links=False)

    def rows(sheet: Any, values_only: bool) -> Iterator[tuple[int, tuple[Any, ...]]]:
        sheet.reset_dimensions()  # or every row is as wide as the widest
        return enumerate(sheet.iter_rows(values_only=values_only))

    def cells(sheet: Any) -> Iterator[Cell]:
        formulas = defaultdict(list)
        for row, values in rows(sheet, True):
            for column in compress(count(), map(is_not, values, repeat(None))):
                value = values[column]
                if hasattr(value, "ref") or (isinstance(value, str) and value.startswith("=")):
                    formulas[row].append(column)
                else:
                    yield row, column, value
        if formulas:  # openpyxl gives either them or their results
            stored = rows(load(True)[sheet.title], False)
            results = [(row, column, _result(each[column])) for row, each in stored for column in formulas[row]]
            settings = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
            yield from _without_placeholders(results) if re.search(rb'CalcOnLoad="[1t]', settings) else results

    return {sheet.title: partial(cells, sheet) for sheet in load(False).worksheets}


def _result(formula: Any) -> object:
    if formula.value is None:
        return "" if formula.data_type == "str" else UNCALCULATED
    return formula.value


def _without_placeholders(results: list[Cell]) -> Iterator[Cell]:
    """A program that cannot calculate stores 0 for each formula, and asks Excel to calculate them on loading."""
    formulas = Counter(column for _, column, _ in results)
    calculated = {column for _, column, value in results if value not in (0, "", UNCALCULATED)}
    for row, column, value in results:
        sound = column in calculated or (calculated and formulas[column] < _MIN_PLACEHOLDERS)
        yield row, column, value if sound else UNCALCULATED


def _xls(path: Path, stack: ExitStack) -> Sheets:
    xlrd = library("xlrd")
    if "EncryptedPackage".encode("utf-16-le") in (content := path.read_bytes()):
        raise InputError(f"{path} is protected by a password. Save a copy without one.")
    if content.startswith(b"PK"):
        raise zipfile.BadZipFile("its end is missing")
    book = xlrd.open_workbook(file_contents=content, ragged_rows=True, logfile=stack.enter_context(io.StringIO()))
    values: dict[int, Callable[[Any], object]] = {
        xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.get,
        xlrd.XL_CELL_BOOLEAN: bool,
        xlrd.XL_CELL_DATE: partial(xlrd.xldate_as_datetime, datemode=book.datemode),
    }

    def cells(sheet: Any) -> Iterator[Cell]:
        for row, each in enumerate(sheet.get_rows()):
            for column, cell in enumerate(each):
                yield row, column, values[cell.ctype](cell.value) if cell.ctype in values else cell.value

    return {sheet.name: partial(cells, sheet) for sheet in book.sheets()}


def _xlsb(path: Path, stack: ExitStack) -> Sheets:
    book, records = stack.enter_context(library("pyxlsb").open_workbook(path)), library("pyxlsb.biff12")

    def cells(name: str) -> Iterator[Cell]:
        with book.get_sheet(name) as sheet:
            row = 0
            for kind, record in sheet._reader:  # `rows` would make every row as wide as the widest
                if kind == records.ROW:
                    row = record.r
                elif kind in (records.BOOLERR, records.FORMULA_BOOLERR):
                    yield row, record.c, library("xlrd").error_text_from_code.get(int(record.v, 16), "#ERROR!")
                elif records.BLANK < kind < records.FORMULA_BOOLERR:
                    yield row, record.c, book.stringtable[record.v] if kind == records.STRING else record.v

    return {name: partial(cells, name) for name in book.sheets}


def _ods(archive: zipfile.ZipFile) -> Sheets:
    """The libraries for this format either write out every repeated cell, or take an error for an empty cell."""
    sheets, row, total = dict[str, list[Cell]](), 0, 0
    cells: list[Cell] = []
    with archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag.endswith("}table-row"):
                column, rows = 0, int(_attributes(element).get("number-rows-repeated", 1))
                for cell in element:
                    columns = int((attributes := _attributes(cell)).get("number-columns-repeated", 1))
                    if (value := _ods_value(cell, attributes)) != "":
                        if (total := total + rows * columns) > _MAX_REPEATED:
                            raise ValueError(f"it holds over {_MAX_REPEATED:,} cells")
                        cells += ((row + down, column + on, value) for down in range(rows) for on in range(columns))
                    column += columns
                row += rows
                element.clear()
            elif element.tag.endswith("}table"):
                sheets[_attributes(element).get("name", "")], cells, row = cells, [], 0
    return {name: each.__iter__ for name, each in sheets.items()}


def _attributes(element: ElementTree.Element) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}


def _ods_value(cell: ElementTree.Element, attributes: dict[str, str]) -> object:
    kind, paragraphs = attributes.get("value-type"), cell.findall("{*}p")
    if kind in ("float", "percentage", "currency") and "value" in attributes:
        return float(attributes["value"])
    if kind == "boolean":
        return attributes["boolean-value"] == "true"
    if "formula" in attributes and kind is None and not paragraphs:
        return UNCALCULATED
    for spaces in cell.iterfind(".//{*}s"):
        spaces.text = " " * min(int(_attributes(spaces).get("c", 1)), 2**15)
    return attributes.get("date-value") or "\n".join("".join(each.itertext()) for each in paragraphs)
