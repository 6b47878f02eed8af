"""Which columns are the items, which the ids, and which neither."""

import pandas as pd
import pytest

from pincvi import InputError, InputWarning, Source
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.reader import Reader

Q = read_q(pd.DataFrame({"skill": 1}, ["item 1", "item 2", "item 3"]))
TABLE = pd.DataFrame(
    {"school": "x", "sex": [0, 1, 1], "code": ["07", "08", "09"], "Item1": 1, "item 2": 0, "item  3": [1, 0, 1]}
)
SIGNS = [[1, -1, 1], [1, -1, -1], [1, -1, 1]]


@pytest.fixture(params=["file", "frame"])
def read(request, tmp_path):
    def read(table, remedy="Add it.", **options):
        table.to_csv(tmp_path / "r.csv", index=False)
        return Reader(Q, "the Q-matrix", remedy).read(
            Source(tmp_path / "r.csv" if request.param == "file" else table, **options)
        )

    return read


def test_extra_columns_are_listed_once_and_are_never_items(read, monkeypatch):
    monkeypatch.setattr("pincvi.data.formats.text._BLOCK", 40)
    with pytest.warns(InputWarning, match="column 'school', 'sex', 'total' is not an item") as caught:
        responses = read(TABLE.assign(total=[2, 1, 2]))
    assert len(caught) == 1
    assert (responses.signs.tolist(), responses.people.tolist()) == (SIGNS, ["07", "08", "09"])


def test_columns_can_be_kept_or_ignored(read):
    responses = read(TABLE.assign(id=[7, 8, 9]), id="Code", keep=["SEX", "item 2"], ignore=["school", "id"])
    assert responses.people.tolist() == ["07", "08", "09"]
    assert pd.DataFrame(responses.kept_columns()).to_dict("list") == {"SEX": ["0", "1", "1"], "item 2": 3 * ["0"]}


def test_a_total_is_no_id(read):
    with pytest.warns(InputWarning, match="'total'"):
        assert read(TABLE.iloc[:, 3:].assign(total=[12, 11, 10])).people[-1] in (2, 3)


def test_a_misspelt_item_does_not_pass_for_an_extra_column_and_a_missing_item(read):
    misspelt = TABLE.iloc[:, 2:].rename(columns={"item 2": "itme 2"})
    with pytest.raises(InputError, match="Is 'itme 2' meant to be 'item 2'"):
        read(misspelt, remedy=None)
    assert read(misspelt, remedy=None, ignore="itme 2").signs[0].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "shcool"}, "no column 'shcool'. Is 'shcool' meant to be 'school'"),
        ({"id": "item 2"}, "column 'item 2' is an item"),
        ({"id": "school", "ignore": ["sex", "code"]}, "duplicate person id 'x'.*column 'school'.*--id"),
        ({"encoding": "klingon"}, "no encoding 'klingon'"),
        ({"encoding": "hex"}, "no encoding 'hex'"),
        ({"repeats": "best"}, "Choose from 'first', 'last'"),
    ],
)
def test_a_faulty_option_is_named(read, options, message):
    with pytest.raises(InputError, match=message):
        read(TABLE, **options)


@pytest.mark.parametrize(
    ("others", "options"),
    [
        ({"No": [1, 2, 3], "StudentID": ["07", "08", "09"]}, {}),
        ({"StartDate": list("abc"), "ResponseId": ["07", "08", "09"]}, {}),
        ({"name": list("abc"), "id": ["07", "08", "09"]}, {"keep": "id"}),
    ],
)
def test_the_surest_name_gives_the_ids(read, others, options):
    with pytest.warns(InputWarning):
        assert read(pd.DataFrame(others).join(TABLE.iloc[:, 3:]), **options).people.tolist() == ["07", "08", "09"]


def test_a_filtered_frame_keeps_its_column_of_ids(read):
    assert read(TABLE.iloc[:, 2:].rename(columns={"code": "id"}).drop(1)).people.tolist() == ["07", "09"]
