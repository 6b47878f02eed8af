from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pincvi import InputError
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.reader import Reader
from pincvi.data.signs import as_dense

READER = Reader(read_q(pd.DataFrame({"skill": 1}, ["A", "B"])), "the Q-matrix", "Add the column.")
WIDE = pd.DataFrame({"A": [1, 0, 1, 1, 0, 0], "B": [0, 0, 1, 0, 1, 1]}, pd.Index(list("uvwxyz"), name="id"))
LONG = WIDE.reset_index().melt("id", var_name="item", value_name="response")


def folder(path, parts):
    for name, part in parts.items():
        (path / name).parent.mkdir(exist_ok=True)
        part.to_parquet(path / name)
    return path


@pytest.mark.parametrize(
    "parts",
    [
        {"part-2.parquet": WIDE[:2], "part-9.parquet": WIDE[:0], "part-10.parquet": WIDE[2:][["B", "A"]]},
        {"school=1/0.parquet": WIDE[:3], "school=2/0.parquet": WIDE[3:], "_temporary/0.parquet": WIDE},
        {"first.parquet": LONG[:7], "second.parquet": LONG[7:]},
    ],
)
def test_a_folder_reads_as_its_files_in_order(tmp_path, parts):
    for name in ("_SUCCESS", ".part-2.parquet.crc"):
        (tmp_path / name).touch()
    responses = replace(READER, spare=["school"]).read(folder(tmp_path, parts))
    assert responses.people.equals(WIDE.index)
    assert np.array_equal(as_dense(responses.signs), 2 * WIDE - 1)


def test_people_without_ids_are_numbered_across_files(tmp_path):
    nameless = WIDE.reset_index(drop=True)
    assert READER.read(folder(tmp_path, {"a.pq": nameless, "b.pq": nameless})).people.tolist() == list(range(1, 13))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({}, "holds no Parquet file"),
        ({"a.parquet": WIDE, "notes.csv": WIDE}, r"notes\.csv is no Parquet file"),
        ({"a.parquet": WIDE, "b.parquet": WIDE[-1:]}, "duplicate person id 'z'"),
        ({"a.parquet": WIDE[:3], "b.parquet": WIDE[3:][["A"]]}, r"b\.parquet: there is no column for item 'B'"),
        ({"a.parquet": WIDE[:3], "b.parquet": WIDE[3:] * 2}, r"b\.parquet: data row 1 \(person 'x'\)"),
        ({"a.parquet": LONG, "b.parquet": WIDE}, r"b\.parquet is laid out otherwise"),
        ({"a.parquet": WIDE, "b.parquet": LONG}, r"b\.parquet is laid out otherwise"),
        ({"a.parquet": WIDE, "b.parquet": WIDE.reset_index(drop=True)}, r"b\.parquet is laid out otherwise"),
        ({"a.parquet": LONG[:6].assign(id=range(6)), "b.parquet": LONG[6:]}, r"b\.parquet is laid out otherwise"),
    ],
)
def test_a_fault_is_named_with_its_file(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        READER.read(folder(tmp_path, parts))


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(201 * 10**9)  # a hole, which takes no room
    with pytest.raises(InputError, match="holds 201 GB, and the limit is 200 GB"):
        READER.read(tmp_path / "huge.csv")
