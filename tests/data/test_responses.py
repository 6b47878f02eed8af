import gzip
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pincvi import InputError
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.reader import Reader
from pincvi.data.signs import tally

Q = pd.DataFrame({"skill": 1}, ["A", "B", "7"])
READER = Reader(read_q(Q), "the Q-matrix", "Add the column.")
UNNAMED = Reader(read_q(Q.to_numpy()), "the Q-matrix", "Add the column.")
CLEAN = "id,A,B,7\n007,1,0,1\nNA,,1,0\nZoë,0,0,\n"
PEOPLE, SIGNS = ["007", "NA", "Zoë"], [[1, -1, 1], [0, 1, -1], [-1, -1, 0]]
FRAME = pd.DataFrame([[1, 0, 1], [np.nan, 1, 0], [0, 0, np.nan]], PEOPLE, Q.index)


@pytest.fixture
def read(tmp_path):
    def read(content, name="responses.csv", reader=READER):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return reader.read(tmp_path / name)

    return read


FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "full-width digits": CLEAN.replace(",1", ",１"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": "id;A;B;7\n007;1,0;0,0;1,0\nNA;;1,0;0,0\nZoë;0,0;0,0;\n",
    "title and empty rows": "Spring form,,,\n\n" + CLEAN.replace("\nNA", "\n,,,\n\nNA") + "\n , ,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces round ids": "id,A,B,7\n 007 ,1,0,1\nNA ,,1,0\nZoë\u00a0,0,0,\n",
    "spaces and letter case": "id, a , b,7 \n007, 1, 0, 1\nNA, , 1, 0\nZoë, 0, 0, \n",
    "R": '"","A","B","7"\n"007",TRUE,FALSE,TRUE\n"NA",NA,TRUE,FALSE\n"Zoë",FALSE,FALSE,NA\n',
    "items in another order": "id,7,A,B\n007,1,1,0\nNA,0,,1\nZoë,,0,0\n",
    "a title with a comma": "My test, spring\n" + CLEAN,
    "row numbers before the ids": ",id,A,B,7\n1,007,1,0,1\n2,NA,,1,0\n3,Zoë,0,0,\n",
    "an empty first column": "," + CLEAN.rstrip().replace("\n", "\n,"),
    "spaces": 'id  A B\t7\n 007 1 0 1 \nNA NA 1 0\n"Zoë" 0 0 NA\n',
    "R's write.table": '"A" "B" "7"\n"007" 1 0 1\n"NA" NA 1 0\n"Zoë" 0 0 NA\n',
    "no header": CLEAN.partition("\n")[2],
    "no header, and trailing separators": CLEAN.partition("\n")[2].replace("\n", ",\n"),
    "a trailing separator on one row": CLEAN.replace("0,1\n", "0,1,\n"),
    "a trailing separator on the header": CLEAN.replace("7\n", "7,\n", 1),
    "a wide title": "Form,spring,2026,grade 4\n" + CLEAN,
    "a name as Excel stores a number": CLEAN.replace(",7\n", ",7.0\n"),
    "ids last": "7,B,A,id\n1,0,1,007\n0,1,,NA\n,0,0,Zoë\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    responses = read(FORMS[form])
    assert responses.signs.tolist() == SIGNS
    assert responses.people.tolist() == PEOPLE


def test_gzip_and_parquet(read):
    as_column = FRAME.rename_axis("id").reset_index().to_parquet(index=False)
    for content, name in (
        (gzip.compress(CLEAN.encode()), "a.csv.gz"),
        (FRAME.to_parquet(), "a.parquet"),
        (FRAME.astype("boolean").to_parquet(), "a.parquet"),
        (as_column, "a.parquet"),
    ):
        responses = read(content, name)
        assert (responses.signs.tolist(), responses.people.tolist()) == (SIGNS, PEOPLE)


@pytest.mark.parametrize("reader", [READER, UNNAMED])
def test_a_file_without_ids_numbers_its_rows(read, reader):
    responses = read(FRAME.to_csv(index=False), reader=reader)
    assert (responses.signs.tolist(), responses.people.tolist()) == (SIGNS, [1, 2, 3])


TABLES = {
    "nullable": FRAME.astype("Int8"),
    "boolean": FRAME.astype("boolean"),
    "arrow": FRAME.astype("float32[pyarrow]"),
    "objects": FRAME.astype(object).where(FRAME.notna(), None),
    "categories": FRAME.astype("category"),
    "a number for a name": FRAME.rename(columns={"7": 7}).iloc[:, ::-1],
    "Arrow table": pa.Table.from_pandas(FRAME.iloc[:, ::-1]),
    "columns": FRAME.iloc[:, ::-1].to_dict("list"),
    "records": FRAME.iloc[:, ::-1].to_dict("records"),
    "record array": FRAME.iloc[:, ::-1].to_records(index=False),
    "rows": [row for _, row in FRAME.iloc[:, ::-1].iterrows()],
    "array": FRAME.to_numpy(),
    "masked": np.ma.masked_equal(FRAME.fillna(9).to_numpy(int), 9),
    "lists": [[1, 0, True], [None, 1, 0], [0, 0, None]],
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_in_memory(form):
    assert READER.read(TABLES[form]).signs.tolist() == SIGNS


def test_a_q_matrix_without_names_takes_the_tables():
    for columns in (("A", "B", "7"), ("item_1", "item_3", "item_2")):
        responses = UNNAMED.read(FRAME.set_axis(columns, axis=1))
        assert (responses.q.items, responses.signs.tolist()) == (columns, SIGNS)


def test_items_numbered_from_0_under_a_heading_match_by_name():
    reader = Reader(read_q(Q.set_axis(pd.RangeIndex(3, name="item"))), "the Q-matrix", "")
    assert reader.read(FRAME.set_axis(["0", "1", "2"], axis=1).iloc[:, ::-1]).signs.tolist() == SIGNS


@pytest.mark.parametrize("index", [pd.RangeIndex(1001, 1004), pd.RangeIndex(2, -1, -1), pd.RangeIndex(3, name="id")])
def test_evenly_spaced_ids_survive_parquet(read, index, monkeypatch):
    monkeypatch.setattr("pincvi.data.formats.arrow._BATCH_ROWS", 2)
    assert read(FRAME.set_axis(index).to_parquet(), "a.parquet").people.tolist() == index.tolist()
    with_column = FRAME.rename_axis("pupil").reset_index().set_axis(index.rename(None))
    assert read(with_column.to_parquet(), "a.parquet").people.tolist() == PEOPLE


def test_long_ids_survive_a_blank_row_in_parquet(read, monkeypatch):
    monkeypatch.setattr("pincvi.data.formats.arrow._BATCH_ROWS", 2)
    ids = [2**53 + 1, 2**53 + 3, 2**53 + 7]
    table = FRAME.reindex([*PEOPLE, "blank"]).set_axis(pd.Index([*ids, None], "Int64", name="id"))
    assert read(table.to_parquet(), "a.parquet").people.tolist() == ids


def test_items_that_differ_only_in_case_stay_apart():
    reader = Reader(read_q(Q.set_axis(["a", "A", "b"])), "the Q-matrix", "")
    assert reader.read(pd.DataFrame({"A": [1], "a": [0], "B": [np.nan]})).signs.tolist() == [[-1, 1, 0]]


IDS = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=8).filter(str.strip)


@given(data=st.data(), separator=st.sampled_from(",;\t"), order=st.permutations(Q.index.tolist()))
def test_any_table_survives_a_csv_file(tmp_path_factory, data, separator, order):
    people = data.draw(st.lists(IDS, min_size=1, max_size=8, unique=True))
    signs = data.draw(arrays(np.int8, (len(people), 3), elements=st.integers(-1, 1)))
    path = tmp_path_factory.getbasetemp() / "any.csv"
    pd.DataFrame(np.where(signs, signs > 0, np.nan), people, Q.index)[order].to_csv(path, sep=separator)
    responses = READER.read(path)
    assert (responses.signs.tolist(), responses.people.tolist()) == (signs.tolist(), people)


FAULTS = {
    "id,A,B,7\nx,1,0,1\ny,1,2,0\n": r"row 2 \(person 'y'\), item 'B' holds '2'. Write 1 for right",
    "id,A,B,7\nx,1,0,0.5\n": r"item '7' holds '0.5'",
    "id,A,B,7\nx,1,0,-1\n": r"item '7' holds '-1'",
    "id,A,B,7\nx,1,0,1\nx,1,1,0\n": "duplicate person id 'x'. Give each row",
    "id,A,B,7\n,1,0,1\n": "row 1 has responses but no person id",
    "id,A,a,7\nx,1,0,1\n": "duplicate item name 'A'",
    "id,A,7\nx,1,0\n": "no column for item 'B' of the Q-matrix. Add the column",
    "AA,B,7\n1,0,1\n": "Is 'AA' meant to be 'A'",
    "id,A,B,007\nx,1,0,1\n": "lose their leading zeros",
    "id,A,B,7,\nx,1,0,1,1\n": "column 5 has values but no name",
    "id,A,B,7\nx,1,0\n": "line 2 .* has 3 cells, but the table has 4 columns",
    "x,1,0,1,1\ny,1,1,0,1\n": "5 item columns, but the Q-matrix has 3",
    "1,0,1,1\n1,1,0,1\n": "4 item columns, but the Q-matrix has 3",
    'id,room,A,B,7\nx,",1,1,1\ny,",0,0,0\n': "a quotation mark joins several rows",
    "id,A,B,7\nMax,1,1,1\nx,1,0,1\n": "'Max', seems to be no examinee",
    "s1,8,9,M\ns2,1,1,0\n": "item 'A' holds '8'",
    "x 101\ny 110\n": "--answers",
    "id,A,B,7\nx,1,0,1\ny,1,1,0,1\n": "line 3 .* has 5 cells",
    "id,A,B,7\n": "the table is empty",
    "id,A,B,7": "the table is empty",
    "": "is empty",
    CLEAN.encode("utf-16"): "--encoding",
    CLEAN.encode("cp1252"): "--encoding",
}


@pytest.mark.parametrize("content", FAULTS)
def test_a_faulty_file_is_refused_with_the_place_and_the_remedy(read, content):
    with pytest.raises(InputError, match=FAULTS[content]):
        read(content)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.fillna(9), r"row 2 \(person 'NA'\), item 'A' holds 9.0"),
        (FRAME.fillna(np.inf), "holds inf"),
        (np.full((1, 3), 257), "holds 257"),
        (FRAME.set_axis(list("xyx")), "duplicate person id 'x'"),
        (FRAME[:0], "empty"),
        (np.ones((2, 4)), "4 item columns, but the Q-matrix has 3 items"),
        (np.ones((2, 3, 1)), "is no table"),
        ([[1, 0, 1], [1]], "rows of equal length"),
        (None, "is no table"),
        (os.devnull, "is a folder or a pipe"),
        ("absent.csv", "There is no file absent.csv"),
    ],
)
def test_a_faulty_table_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        READER.read(table)


def test_files_of_other_kinds_are_refused(read):
    with pytest.raises(InputError, match="Save it as CSV or Parquet"):
        read(b"PK", "book.rds")
    with pytest.raises(InputError, match="whole Parquet file"):
        read(FRAME.to_parquet()[:-20], "cut.parquet")


def test_faults_are_placed_across_batches(read, monkeypatch):
    monkeypatch.setattr("pincvi.data.formats.text._BLOCK", 256)
    rows = "id,A,B,7\n" + "".join(f"p{row},1,0,{row % 2}\n" for row in range(1, 201))
    assert read(rows).signs[:, 2].tolist() == 100 * [1, -1]
    with pytest.raises(InputError, match="duplicate person id 'p3'"):
        read(rows + "p3,1,1,1\n")
    with pytest.raises(InputError, match=r"row 201 \(person 'p201'\)"):
        read(rows + "p201,200,0,100\n")


@pytest.mark.parametrize("people", [0, 5, 127, 40_000])
def test_a_tally_counts_more_people_than_a_byte_holds(people):
    given = np.random.default_rng(0).integers(-1, 2, (people, 3), np.int8)
    given[:, 0] = 1
    np.testing.assert_array_equal(tally(given), [(given == 1).sum(0), (given == -1).sum(0)])
