import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import readings
from readings import TABLE, Q, read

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


def test_partitions_are_columns_of_text():
    TABLE.assign(school=7 * ["007"] + 7 * ["St Mary/East"], year=2026).to_parquet(
        "r", partition_cols=["year", "school"]
    )
    found = read("r", keep=["school", "year"])
    assert (found.is_(TABLE), found.kept["school"][6:8], found.kept["year"][0]) == (
        True,
        ["007", "St Mary/East"],
        "2026",
    )
    assert read("r", Q.to_numpy()).is_(TABLE)
    readings.LONG.to_parquet("long", partition_cols=["item"], index=False)
    assert read("long").is_(TABLE)


@pytest.mark.parametrize("name", ["desktop.ini", "Thumbs.db", "README.txt", "part-0.parquet:Zone.Identifier"])
def test_what_systems_leave_in_a_folder_is_passed_over(tmp_path, name):
    (folder(tmp_path, {"part-0.parquet": TABLE}) / name).write_text("x")
    found = read(tmp_path)
    assert (found.is_(TABLE), f"{name!r} holds no table" in found.said) == (True, True)


def delta(path, *commits, first=0):
    (path / "_delta_log").mkdir()
    for number, actions in enumerate(commits, first):
        (path / f"_delta_log/{number:020}.json").write_text("\n".join(map(json.dumps, actions)))
    return path


PARTS = {
    "k=a b/0.parquet": TABLE[:5],
    "k=a b/1.parquet": TABLE[5:],
    "k=c/2.parquet": TABLE[5:9],
    "k=c/3.parquet": TABLE,
}
WRITTEN = [
    {"protocol": {"minReaderVersion": 1}},
    *({"add": {"path": f"k=a%20b/{part}.parquet", "size": 9}} for part in "01"),
]
REWRITTEN = [{"commitInfo": {}}, {"add": {"path": "k=c/2.parquet"}}, {"remove": {"path": "k=a%20b/1.parquet"}}]
UPGRADED = [{"protocol": {"minReaderVersion": 3, "readerFeatures": ["timestampNtz", "deletionVectors"]}}]


def test_a_delta_table_is_read_as_its_log_says(tmp_path):
    assert read(delta(folder(tmp_path, PARTS), WRITTEN, REWRITTEN, UPGRADED)).is_(TABLE[:9])
    with pytest.raises(InputError, match="belongs to a table whose log"):
        read(tmp_path / "k=c")


@pytest.mark.parametrize(
    ("commits", "first", "cause"),
    [
        ([REWRITTEN], 10, "lacks its early commits"),
        ([WRITTEN, [{"protocol": {"minReaderVersion": 2}}]], 0, "uses column mapping"),
        ([WRITTEN, [{"protocol": {"minReaderVersion": 3, "readerFeatures": ["columnMapping"]}}]], 0, "columnMapping"),
        (
            [WRITTEN, [{"add": {"path": "k=c/2.parquet", "deletionVector": {"storageType": "u"}}}]],
            0,
            "deletion vectors",
        ),
        ([[{"add": {"path": "../other.parquet"}}]], 0, "other folders"),
    ],
)
def test_a_delta_log_that_cannot_be_replayed_is_refused(tmp_path, commits, first, cause):
    with pytest.raises(InputError, match=cause):
        read(delta(folder(tmp_path, PARTS), *commits, first=first))


@pytest.mark.parametrize("log", [".hoodie/1.commit", "metadata/v1.metadata.json", "_spark_metadata/0", "_committed_7"])
def test_other_tables_with_a_log_are_refused(tmp_path, log):
    (folder(tmp_path, {"data/0.parquet": TABLE}) / log).parent.mkdir(exist_ok=True)
    (tmp_path / log).write_text('{"added":[],"removed":["0.parquet"]}')
    for given in (tmp_path, tmp_path / "data"):
        with pytest.raises(InputError, match="says which of its files still count"):
            read(given)
