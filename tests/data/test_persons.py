import numpy as np
import pandas as pd
import pytest

from pincvi import InputError
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.persons import Persons
from pincvi.data.responses.reader import Reader

Q = read_q(pd.DataFrame({"skill": 1}, ["A", "B"]))
WIDE = "id,A,B\n07,1,0\n8,0,\n9,1,1\n"
TABLE = "id,w,sex\n9,3,1\n07,1.5,0\n10,9,0\n8,0,1\n"


@pytest.fixture
def read(tmp_path):
    def read(sources, table=None, responses=WIDE):
        files = {}
        for name, given in {"responses": responses, "persons": table}.items():
            files[name] = given
            if isinstance(given, str):
                files[name] = tmp_path / f"{name}.csv"
                files[name].write_bytes(given.encode())
        persons, labels = Persons(sources, files["persons"]), {}
        reader = Reader(Q, "the Q-matrix", "Add it.", list(persons.names.values()))
        ((batch, facts),) = persons.attach(reader.batches(files["responses"]))
        assert batch.signs.tolist() == [[1, -1], [-1, 0], [1, 1]]
        numbers = facts.numbered("group", labels) if "group" in sources else []
        return facts.numbers("weight").tolist(), [list(labels)[number] for number in numbers]

    return read


NAMED = {"weight": "w", "group": "sex"}
FRAME = pd.DataFrame({"A": [1, 0, 1], "w": [1.5, 0, 3], "B": [0, None, 1], "sex": [0.0, 1, 1]}, ["07", "8", "9"])
FORMS = {
    "a table": (NAMED, TABLE),
    "from Excel": (NAMED, "\ufeffPupils;;\r\n" + TABLE.upper().replace(",", ";").replace(".", ",") + ";;\r\n"),
    "from R": (NAMED, '"","sex","id","w"\n"1",1,"9",3\n"2",0," 07",1.5\n"3",1.0,"8",0\n'),
    "a frame": (NAMED, FRAME[::-1]),
    "a frame with a column of ids": (NAMED, FRAME[::-1].reset_index(names="id")),
    "beside the responses": (NAMED, None, "w,id,A,Sex,B\n1.5,07,1,0,0\n0,8,0,1,\n3,9,1,1,1\n"),
    "in the frame of responses": (NAMED, None, FRAME),
    "Series by id": ({"weight": FRAME["w"][::-1], "group": FRAME["sex"].astype("category")},),
    "values in order": ({"weight": np.array([1.5, 0, 3]), "group": [0, "1", 1]},),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_facts(read, form):
    assert read(*FORMS[form]) == ([1.5, 0, 3], ["0", "1", "1"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((NAMED, TABLE.replace("07", "7")), "no row for person '07'"),
        ((NAMED, TABLE + "8,1,1\n"), "more than one row for '8'"),
        ((NAMED, TABLE.replace("sex", "sexe")), "no column 'sex'. Is 'sex' meant to be 'sexe'"),
        ((NAMED, TABLE.replace("1.5", "-1")), "weight of person '07' is '-1'"),
        ((NAMED, TABLE.replace("1.5", "")), "weight of person '07' is empty"),
        ((NAMED, TABLE.replace("1.5", '"1,500"')), "thousands or decimals"),
        ((NAMED, TABLE.replace("8,0,1", "8,0,")), "group of person '8' is empty"),
        ((NAMED,), "no column 'w', besides the items"),
        (({"weight": "A"},), "no column 'A', besides the items"),
        (({"weight": [1, 2]},), "2 values for the weight, and at least 3 people"),
        (({"weight": [1, 2, 3, 4]},), "4 values for the weight, and 3 people"),
        (({"weight": 2.0},), "Cannot use the weight"),
        (({"weight": [1, 2, 3]}, TABLE), "none of its columns is named"),
    ],
)
def test_a_fault_is_named(read, arguments, message):
    with pytest.raises(InputError, match=message):
        read(*arguments)
