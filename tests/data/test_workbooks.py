"""Cells that hold no value, and cells that lie far apart."""

import datetime
import struct
import time
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt
from examples import slow
from readings import ITEMS, TABLE, Q, read, saved

from pincvi import Coding, InputError

CELLS = {
    (row, column): value
    for row, values in enumerate([["id", *ITEMS], *TABLE.reset_index().to_numpy().tolist()])
    for column, value in enumerate(values)
}
CODES = {"#REF!": 0x17, "#DIV/0!": 0x07, "#N/A": 0x2A}


def xlsx(cells):
    book = openpyxl.Workbook()
    for (row, column), value in cells.items():
        book.active.cell(row + 1, column + 1, value)
    book.save("r.xlsx")
    return "r.xlsx"


def xls(cells):
    sheet = (book := xlwt.Workbook()).add_sheet("Data")
    for (row, column), value in cells.items():
        row = sheet.row(min(row, 2**16 - 1))
        (row.set_cell_error if value in CODES else row.write)(min(column, 255), CODES.get(value, value))
    book.save("r.xls")
    return "r.xls"


def ods(cells):
    def cell(value):
        if isinstance(value, int):
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        kind = 'office:value-type="string"' + ' office:string-value="" calcext:value-type="error"' * (value in CODES)
        return f"<table:table-cell {kind}><text:p>{value}</text:p></table:table-cell>"

    def spaced(places, write, filler):
        gaps = (after - before - 1 for before, after in zip([-1, *places], places, strict=False))
        return "".join(filler.format(gap) * bool(gap) + write(place) for gap, place in zip(gaps, places, strict=True))

    def row(number):
        columns = sorted(column for each, column in cells if each == number)
        filler = '<table:table-cell table:number-columns-repeated="{}"/>'
        return (
            f"<table:table-row>{spaced(columns, lambda column: cell(cells[number, column]), filler)}</table:table-row>"
        )

    body = spaced(sorted({each for each, _ in cells}), row, '<table:table-row table:number-rows-repeated="{}"/>')
    spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text", "calcext"))
    with zipfile.ZipFile("r.ods", "w") as archive:
        archive.writestr(
            "content.xml", f'<office:body {spaces}><table:table table:name="Data">{body}</table:table></office:body>'
        )
    return "r.ods"


def xlsb(cells):
    """By the records of [MS-XLSB]."""

    def record(kind, body=b""):
        return kind.to_bytes(1 + (kind > 0x7F), "little") + bytes([len(body)]) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    sheet = record(0x0191)
    for (row, column), value in sorted(cells.items()):
        kind, body = (
            (3, bytes([CODES[value]]))
            if value in CODES
            else (8, text(value))
            if isinstance(value, str)
            else (5, struct.pack("<d", value))
        )
        sheet += record(0, struct.pack("<I", row)) + record(kind, struct.pack("<II", column, 0) + body)
    with zipfile.ZipFile("r.xlsb", "w") as archive:
        archive.writestr("xl/_rels/workbook.bin.rels", '<r><r Id="r1" Target="worksheets/sheet1.bin"/></r>')
        archive.writestr("xl/workbook.bin", record(0x019C, bytes(8) + text("r1") + text("Data")))
        archive.writestr("xl/worksheets/sheet1.bin", sheet + record(0x0192))
    return "r.xlsb"


WRITERS = pytest.mark.parametrize("write", [xlsx, xls, ods, xlsb])


@WRITERS
@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!"])
def test_an_error_is_refused_where_it_is_read_and_nowhere_else(write, error):
    with pytest.raises(InputError, match=f"data row 3 .* item 'T5' holds {error!r}. That is a spreadsheet's error"):
        read(write(CELLS | {(3, 5): error}))
    with pytest.raises(InputError, match=f"data row 3 has the id {error!r}"):
        read(write(CELLS | {(3, 0): error}))
    assert read(write(CELLS | {(0, 7): "share", (3, 7): error})).is_(TABLE)


@WRITERS
def test_a_column_of_failed_lookups_is_refused_until_it_is_declared(write):
    path = write(CELLS | {(row, 2): "#N/A" for row in range(1, 15)})
    with pytest.raises(InputError, match=r"item 'T2' holds '#N/A' in every row.*--missing"):
        read(path)
    assert read(path, coding=Coding(missing="#N/A")).is_(TABLE.assign(T2=float("nan")))


def test_an_error_is_no_wrong_answer_and_no_entry_of_a_q_matrix():
    with pytest.raises(InputError, match="spreadsheet's error"):
        read(saved(TABLE.replace(0, "#NAME?").to_csv()), coding=Coding(key="111111", options="any"))
    with pytest.raises(InputError, match="attribute 'carry' holds '#REF!'"):
        read(TABLE, Q.assign(carry="#REF!"))


def with_formulas(stored):
    with xlsxwriter.Workbook("r.xlsx") as book:
        sheet = book.add_worksheet()
        for (row, column), value in CELLS.items():
            if row and column:
                sheet.write_formula(row, column, f"=1*{value}", None, stored(column, value))
            else:
                sheet.write(row, column, value)
    return "r.xlsx"


def test_formulas_count_only_once_they_are_calculated():
    assert read(with_formulas(lambda column, value: value)).is_(TABLE)
    for item, write in (
        ("T1", lambda: with_formulas(lambda column, value: 0)),
        ("T4", lambda: with_formulas(lambda column, value: value * (column != 4))),
        ("T2", lambda: xlsx(CELLS | {(5, 2): "=1*1"})),
    ):
        with pytest.raises(InputError, match=f"item {item!r} .* never calculated. Open the workbook, recalculate it"):
            read(write())
    with pytest.raises(InputError, match=r"its header holds .* never calculated"):
        read(xlsx(CELLS | {(0, 2): '="T"&2'}))


def test_a_formula_whose_result_is_empty_text_is_a_blank():
    with (
        zipfile.ZipFile(with_formulas(lambda column, value: value or "gap")) as old,
        zipfile.ZipFile("s.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v>gap</v>", b"<v></v>"))
    assert read("s.xlsx").is_(TABLE.where(TABLE == 1))


@WRITERS
@pytest.mark.parametrize("far", [(1999, 16383), slow((2**20 - 1, 0)), slow((2**20 - 1, 16383))])
def test_a_far_cell_costs_next_to_nothing(write, far):
    path = write(CELLS | {far: " "})
    read(path)
    tracemalloc.start()
    start, found = time.process_time(), read(path)
    peak, seconds = tracemalloc.get_traced_memory()[1], time.process_time() - start
    tracemalloc.stop()
    assert (found.is_(TABLE), peak < 2**25, seconds < 20) == (True, True, True)


@pytest.mark.parametrize("write", [xlsx, ods, xlsb])
def test_far_cells_that_hold_something_are_not_lost(write):
    moved = {(row + 50_000 * (row > 12), column): value for (row, column), value in CELLS.items()}
    found = read(write(moved | {(4000, 9000): "checked"}))
    assert (found.is_(TABLE), "'checked' stands far to the right" in found.warned) == (True, True)


def test_workbooks_of_other_writers_keep_their_dates_and_spaces():
    table = TABLE.assign(day=datetime.date(2026, 5, 4), room="4  a", sat=True)
    for name in ("r.xlsx", "r.ods"):
        table.to_excel(name)
        found = read(name, keep=["day", "room", "sat"])
        assert (found.is_(TABLE), [each[0] for each in found.kept.values()]) == (True, ["2026-05-04", "4  a", "True"])


def test_a_file_is_read_by_what_it_holds_whatever_workbook_it_is_named_as():
    path = saved(TABLE.to_csv(sep="\t").encode("utf-16"), "r.xls")
    with pytest.raises(InputError, match=r"holds text in UTF-16.*--encoding"):
        read(path)
    assert read(path, encoding="utf-16").is_(TABLE)
    assert read(saved(TABLE.to_csv(), "r.xlsx")).is_(TABLE)
    pd.DataFrame(TABLE).to_excel("r.xlsx")
    with open("r.xlsx", "rb") as file:  # noqa: PTH123
        assert read(saved(file.read(), "r.xls")).is_(TABLE)
    with pytest.raises(InputError, match="is a web page"):
        read(saved(TABLE.to_html(), "r.xls"))
