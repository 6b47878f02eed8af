import numpy as np
import pandas as pd
import pytest

from pincvi import InputError
from pincvi.data.qmatrix import MOST_ATTRIBUTES, MOST_ITEMS, read_q

NEEDS = [[1, 0], [0, 1], [1, 1]]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "q.csv").write_bytes(text.encode())
        return read_q(tmp_path / "q.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "item,add,carry\n01,1,0\n02,0,1\n03,1,1\n",
        "\ufeffQ-matrix;;;\r\n;add ; carry;\r\n01 ;1,0;0;\r\n;;;\r\n02;FALSE;TRUE;\r\n03;1;1;\r\n",
        ",item,add,carry\n1,01,1,0\n2,02,0,1\n3,03,1,1\n",
        "add,carry,item\n1,0,01\n0,1,02\n1,1,03\n",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, text):
    q = read(text)
    assert (q.needs.tolist(), q.items, q.attributes) == (NEEDS, ("01", "02", "03"), ("add", "carry"))


def test_items_without_names_match_by_position(read):
    for q in (read("add,carry\n1,0\n0,1\n1,1\n"), read_q(np.array(NEEDS)), read_q(pd.DataFrame(NEEDS))):
        assert (q.needs.tolist(), q.named) == (NEEDS, False)


def test_parquet_keeps_the_index_as_item_names(tmp_path):
    for index in (["x", "y", "z"], pd.RangeIndex(1, 4)):
        frame = pd.DataFrame(NEEDS, index, ["add", "carry"])
        frame.to_parquet(tmp_path / "q.parquet")
        assert read_q(tmp_path / "q.parquet").to_frame().to_dict() == frame.rename(str).to_dict()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,a,b\nx,1,1\ny,0,0\n", "row of item 'y' is all zeros. Mark"),
        ("item,a,b\nx,1,0\ny,1,0\n", "column of attribute 'b' is all zeros. Mark"),
        ("item,a,b\nx,1,2\ny,1,0\n", "item 'x', attribute 'b' holds '2'. Write 1"),
        ("item,a,b\nx,1,1\ny,1,\n", "item 'y', attribute 'b' holds ''"),
        ("item,a,b\nx,1,1\nx,1,0\n", "duplicate item name 'x'"),
        ("item,a,a\nx,1,1\ny,1,0\n", "duplicate attribute name 'a'"),
        ("x,1,0\ny,0,1\nz,1,1\n", "has no header"),
        ("1,0\n0,1\n1,1\n1,0\n", "has no header"),
        ("a,b\n1,0\n2,1\n1,1\n", "item 'item_2', attribute 'a' holds '2'"),
        ("item,a,b\n", "is empty"),
        ("item,a\n" + "".join(f"i{row},1\n" for row in range(MOST_ITEMS + 1)), "over 50,000 items"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_file_is_refused_with_the_place_and_the_remedy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_limits_are_inclusive():
    assert read_q(np.ones((MOST_ITEMS, MOST_ATTRIBUTES), np.int8)).needs.all()
    with pytest.raises(InputError, match="501 attributes, and the limit is 500"):
        read_q(np.ones((3, MOST_ATTRIBUTES + 1)))
