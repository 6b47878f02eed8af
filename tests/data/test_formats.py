"""Any table reads back from any format, and any damage gives an InputError."""

import contextlib
import gzip
import warnings

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pincvi import Coding, InputError, InputWarning, Source
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.coding import Coder
from pincvi.data.responses.reader import Reader
from pincvi.data.signs import as_dense

ITEMS = ["a1", "b2", "c3", "d4"]
READER = Reader(read_q(pd.DataFrame({"skill": 1}, ITEMS)), "the Q-matrix", "Add it.")


def strings(table):
    return table.map(lambda cell: " " if np.isnan(cell) else str(int(cell))).sum(axis=1).rename("answers")


def fixed(table, path):
    path.write_text("".join(f"{person:9}x {row}\r\n" for person, row in strings(table).items()), "utf-8")


def long(table):
    return table.reset_index().melt("id", var_name="what", value_name="how")


def workbook(table, path):
    with pd.ExcelWriter(path, engine_kwargs={"options": {"strings_to_formulas": False}}) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="Notes")
        table.iloc[:, ::-1].to_excel(book, sheet_name="Data", startrow=2, startcol=1)


# By file name: how to write a table, and the options that read it.
FORMS = {
    "comma.csv": (lambda table, path: table.to_csv(path), {}),
    "semicolon.csv": (
        lambda table, path: table.iloc[:, ::-1].to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
        {},
    ),
    "unicode.txt": (
        lambda table, path: table.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n"),
        {"encoding": "utf-16"},
    ),
    "spaces.txt": (lambda table, path: table.to_csv(path, sep=" ", na_rep="NA"), {}),
    "headerless.dat": (lambda table, path: table.to_csv(path, sep=" ", na_rep="NA", header=False), {}),
    "packed.csv.gz": (lambda table, path: path.write_bytes(gzip.compress(table.to_csv().encode(), mtime=0)), {}),
    "fixed.dat": (fixed, {"id": "1-9", "answers": "12-15"}),
    "strings.csv": (lambda table, path: strings(table).to_csv(path), {"answers": "answers"}),
    "long.csv": (lambda table, path: long(table).to_csv(path, index=False), {"item": "what", "response": "how"}),
    "wide.parquet": (lambda table, path: table.to_parquet(path), {}),
    "book.xlsx": (workbook, {"sheet": "data"}),
    "spss.sav": (lambda table, path: pyreadstat.write_sav(table.reset_index(), str(path), row_compress=True), {}),
    "sas.xpt": (lambda table, path: pyreadstat.write_xport(table.reset_index(), str(path)), {}),
    "lines.jsonl": (lambda table, path: table.reset_index().to_json(path, orient="records", lines=True), {}),
    "stata.dta": (lambda table, path: table.to_stata(path, version=118), {}),
}
IDS = st.text("0179aZë=,;\"' -.", min_size=1, max_size=8).map(str.strip).filter(bool)


def frame(signs, people):
    return pd.DataFrame(np.where(signs, np.asarray(signs) > 0, np.nan), pd.Index(people, name="id"), ITEMS)


@pytest.mark.parametrize("name", FORMS)
@settings(max_examples=25)
@given(data=st.data(), people=st.lists(IDS, min_size=1, max_size=6, unique=True))
def test_any_table_reads_back_the_same(tmp_path_factory, name, data, people):
    signs = data.draw(arrays(np.int8, (len(people), len(ITEMS)), elements=st.integers(-1, 1)))
    path, (write, options) = tmp_path_factory.getbasetemp() / name, FORMS[name]
    write(frame(signs, people), path)
    responses = READER.read(Source(path, **options))
    assert (as_dense(responses.signs).tolist(), responses.people.tolist()) == (signs.tolist(), people)


# Stray rows by their id, with a cell for each item. A form that holds only 1s and 0s takes only the first few.
STRAY_ROWS = [
    ("KEY", [1, 1, 1, 1]),
    ("Points possible", [1, 1, 1, 1]),
    ("Correct answer", [1, 0, 0, 1]),
    ("Facit", [1, 1, 1, 1]),
    ("#N/A", [1, 0, 1, 0]),
    ("* See the note", 4 * [np.nan]),
    ("Average", [0.5, 0.25, 1, 0.75]),
    ("Yhteensä", [7, 8, 6, 5]),
]
STRAY_COLUMNS = {
    "total": lambda table: table.sum(axis=1),
    "passed": lambda table: (table.sum(axis=1) > 1).astype(float),
    "room": lambda table: "4a",
    "name": lambda table: [f"name {number}" for number in range(len(table))],
    "a1_seconds": lambda table: np.arange(len(table)) * 1.5,
}


@pytest.mark.filterwarnings("ignore::pincvi.InputWarning")
@pytest.mark.parametrize("name", FORMS)
def test_a_table_with_strays_reads_back_the_same_or_is_refused(tmp_path, name):
    rng, path, (write, options), same = np.random.default_rng(0), tmp_path / name, FORMS[name], 0
    plain = name in ("fixed.dat", "strings.csv")
    for _ in range(20):
        signs = rng.choice([-1, 0, 1], (rng.integers(30, 40), 4), p=[0.45, 0.1, 0.45])
        people = [f"p{number}" for number in rng.permutation(len(signs))]
        table = frame(signs, people)
        for person, cells in (STRAY_ROWS[each] for each in rng.choice(6 if plain else 8, rng.integers(3), False)):
            parts = [table, pd.DataFrame([cells], pd.Index([person], name="id"), ITEMS, float)]
            table = pd.concat(parts[:: rng.choice([-1, 1])])
        for column in () if plain or rng.random() < 0.5 else rng.choice(list(STRAY_COLUMNS), rng.integers(3), False):
            table.insert(rng.integers(table.shape[1] + 1), str(column), STRAY_COLUMNS[column](table[ITEMS]))
        write(table, path)
        with contextlib.suppress(InputError):
            responses = READER.read(Source(path, **options))
            assert (as_dense(responses.signs).tolist(), responses.people.tolist()) == (signs.tolist(), people)
            same += 1
    assert same >= 3


@pytest.mark.parametrize("name", FORMS)
def test_damage_gives_an_input_error_or_nothing(tmp_path, name):
    rng, path, (write, options) = np.random.default_rng(0), tmp_path / name, FORMS[name]
    write(frame(rng.integers(-1, 2, (8, 4)), [f"p{number}" for number in range(8)]), path)
    whole, refused = path.read_bytes(), 0
    for trial in range(40):
        content, at = bytearray(whole), rng.integers(len(whole))
        content[at : None if trial % 4 == 0 else at + trial % 3] = rng.bytes(trial % 4)
        path.write_bytes(content)
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            with contextlib.suppress(InputError):
                read_q(Source(path, encoding=options.get("encoding"), sheet=options.get("sheet")))
            try:
                READER.read(Source(path, **options))
            except InputError:
                refused += 1
    assert refused > 10


def test_a_workbook_keeps_numbers_as_names_and_its_sheet_is_the_one_that_names_the_items(tmp_path):
    workbook(frame([[1, -1, 0, 1]], [12345678901]).set_axis([7, 8.0, "9", 10], axis=1), tmp_path / "book.xlsx")
    reader = Reader(read_q(pd.DataFrame({"skill": 1}, ["7", "8", "9", "10"])), "the Q-matrix", "Add it.")
    responses = reader.read(Source(tmp_path / "book.xlsx", sheet=2))
    assert (responses.signs.tolist(), responses.people.tolist()) == ([[1, -1, 0, 1]], ["12345678901"])
    assert reader.read(tmp_path / "book.xlsx").signs.tolist() == [[1, -1, 0, 1]]
    with pytest.raises(InputError, match=r"the sheets 'Notes', 'Data'.*--sheet"):
        read_q(tmp_path / "book.xlsx")


def test_what_a_statistics_file_declares_missing_is_blank_unless_the_user_says_more(tmp_path):
    table = pd.DataFrame([[1.0, 8, 9, 0]], columns=ITEMS)
    pyreadstat.write_sav(table, str(tmp_path / "r.sav"), missing_ranges={item: [{"lo": 8, "hi": 9}] for item in ITEMS})
    lettered = table.astype(object).assign(b2="a", c3="b")
    lettered = pd.concat([lettered, table.assign(b2=1, c3=1)], ignore_index=True)
    pyreadstat.write_dta(lettered, str(tmp_path / "r.dta"), missing_user_values={"b2": ["a"], "c3": ["b"]})
    omitting = Reader(READER.q, "the Q-matrix", "", (), Coder(Coding(omitted=[9, ".b"]), "scoring"))
    for name in ("r.sav", "r.dta"):
        assert READER.read(tmp_path / name).signs[0].tolist() == [1, 0, 0, -1]
        assert omitting.read(tmp_path / name).signs[0].tolist() == [1, 0, -1, -1]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("01 1010\n02 1110\n103 1011\n", {"id": "1-2", "answers": "4-7"}, "line 3 runs on past position 7"),
        ("01 1010\n", {"id": "1-2", "answers": "4-8"}, "5 item columns, but the Q-matrix has 4"),
        ("01 1010\n", {"id": "1-2", "answers": "5-8"}, "position 8 of the answers is blank on every line"),
        ("10101\n01101\n", {"answers": "1-5"}, "5 item columns"),
        ("01 1010\n", {"id": "1-4", "answers": "4-7"}, "overlap"),
        ("01 1010\n", {"id": "name", "answers": "4-7"}, "'name' gives no positions"),
        ("id,answers\nx,1010\ny,110\n", {"answers": "answers"}, "data row 2 has the answers '110', which are not 4"),
    ],
)
def test_strings_of_answers_cannot_slip_out_of_place(tmp_path, text, options, message):
    (tmp_path / "r.dat").write_text(text)
    with pytest.raises(InputError, match=message):
        READER.read(Source(tmp_path / "r.dat", **options))
