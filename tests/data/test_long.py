import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pincvi import InputError, InputWarning, Source
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.reader import Reader

READER = Reader(read_q(pd.DataFrame({"skill": 1}, ["A", "B", "7"])), "the Q-matrix", "Add the column.")
CLEAN = "person,item,response\n007,A,1\nNA,B,1\n007,7,0\nZoë,A,\nNA,7,0\n"
PEOPLE, SIGNS = ["007", "NA", "Zoë"], [[1, 0, -1], [0, 1, -1], [0, 0, 0]]
FRAME = pd.DataFrame(
    {"person": ["007", "NA", "007", "Zoë", "NA"], "item": ["A", "B", 7, "A", 7], "response": [1, 1, 0, None, 0]}
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "long.csv").write_bytes(text.encode())
        return READER.read(tmp_path / "long.csv")

    return read


FORMS = {
    "clean": CLEAN,
    "from Excel": "\ufeffSpring;;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n") + ";;\r\n",
    "other names": CLEAN.replace("person,item,response", "Student ID, Item_ID ,SCORE"),
    "another order": "resp,item,id\n1,A,007\n1,B,NA\n0,7,007\n,A,Zoë\n0,7,NA\n",
    "R": '"","id","item","resp"\n"1","007","A",TRUE\n"2","NA","B",TRUE\n"3","007","7",FALSE\n"4","Zoë","A",NA\n'
    '"5","NA","7",FALSE\n',
    "spaces and letter case": CLEAN.replace(",A,", ", a , "),
    "spaces round one row's id": CLEAN.replace("007,7", " 007\u00a0,7"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_users_save_it_reads_as_a_clean_one(read, form):
    responses = read(FORMS[form])
    assert (responses.people.tolist(), responses.signs.toarray().tolist()) == (PEOPLE, SIGNS)


@pytest.mark.parametrize(
    "table", [FRAME, FRAME.astype("category"), FRAME.set_index("person"), FRAME.set_index(["person", "item"])]
)
def test_a_frame_may_keep_people_and_items_in_its_index(table):
    responses = READER.read(table)
    assert (responses.people.tolist(), responses.signs.toarray().tolist()) == (PEOPLE, SIGNS)


@given(signs=arrays(np.int8, (9, 3), elements=st.integers(-1, 1)), order=st.permutations(range(27)))
def test_rows_in_any_order_give_the_wide_table_however_they_are_batched(signs, order):
    person, item = np.divmod(order, 3)
    response = np.array([np.nan, 1, 0])[signs[person, item]]
    table = pd.DataFrame({"person": person, "item": np.array(READER.q.items)[item], "response": response})
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "responses.reader._LONG_ROWS": 5,
            "responses.gathering._PEOPLE": 4,
            "spool.IN_MEMORY": 40,
        }.items():
            patch.setattr(f"pincvi.data.{name}", value)
        responses = READER.read(table)
    assert responses.people.tolist() == list(dict.fromkeys(person))
    assert np.array_equal(responses.signs.toarray(), signs[responses.people])
    assert responses.signs.nnz == np.count_nonzero(signs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Al,A,9\n", r"data row 6 \(person 'Al'\), item 'A' holds '9'"),
        (CLEAN + "Al,C,1\n", r"data row 6 \(person 'Al'\), item 'C' is not an item of the Q-matrix"),
        (CLEAN + "007,A,0\n", "person '007' has more than one row for item 'A'"),
        (CLEAN + "007,A,1\n", "person '007' has more than one row for item 'A'"),
        (CLEAN + ",A,1\n", "data row 6 has no person id"),
        (CLEAN + "Al,,1\n", "data row 6 has no item"),
        ("person,item,response\n", "the table is empty"),
        ("who,school,item,response\n1,x,A,1\n", "holds the id is unclear.*--id"),
        ("id,kid_id,item,score\n1,x,A,1\n", "holds the id is unclear"),
        ("name,subject,item,score\nx,maths,A,1\n", "holds the id is unclear"),
        ("who,what,how\n1,A,1\n", "name the columns person, item and response"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_wide_table_may_have_items_named_like_a_long_ones_columns():
    reader = Reader(read_q(pd.DataFrame({"skill": 1}, ["person", "item", "response"])), "the Q-matrix", None)
    assert reader.read({"person": [1], "item": [0], "response": [1]}).signs.tolist() == [[1, -1, 1]]


@pytest.mark.parametrize(("repeats", "sign"), [("first", 1), ("last", -1)])
def test_one_of_repeated_answers_can_be_chosen(repeats, sign):
    again = pd.DataFrame({"person": "007", "item": "A", "response": [None, 0]})
    responses = READER.read(Source(pd.concat([FRAME, again], ignore_index=True), repeats=repeats))
    assert responses.signs.toarray().tolist() == [[sign, 0, -1], *SIGNS[1:]]


def test_named_columns_and_a_value_for_each_person():
    table = FRAME.set_axis(["who", "what", "how"], axis=1).assign(room=["4a", "4b", None, "4a", "4b"], seconds=9)
    options = {"id": "who", "item": "what", "response": "how", "keep": "room"}
    with pytest.warns(InputWarning, match="column 'seconds'"):
        responses = READER.read(Source(table, **options))
    assert (responses.signs.toarray().tolist(), responses.spare["room"].tolist()) == (SIGNS, ["4a", "4b", "4a"])
    with pytest.raises(InputError, match="person '007' has both '4a' and '5' in column 'room'"):
        READER.read(Source(table.fillna({"room": "5"}), ignore="seconds", **options))
