import csv

import openpyxl
import pandas as pd
import pytest

from pincvi import InputError
from pincvi.data.output.tables import write_table


def frame(ids):
    return pd.DataFrame({"mean": -0.25}, pd.Index(ids, name="id"))


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_ids_are_written_as_typed(tmp_path):
    ids = ["007", "-17", 'a,"b"', "Zoë", "NA", "two\nlines", "a@b.example"]
    write_table([frame(ids[:2]), frame(ids[2:])], tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv") == [["id", "mean"], *([each, "-0.25"] for each in ids)]


@pytest.mark.parametrize(
    ("index", "written"),
    [
        (pd.MultiIndex.from_tuples([("a", 20240001.0), (7, 20240002.0)]), [["a", "20240001.0"], ["7", "20240002.0"]]),
        (pd.period_range("2024-01", periods=2, freq="M"), [["2024-01"], ["2024-02"]]),
        (pd.CategoricalIndex(["b", "a"]), [["b"], ["a"]]),
    ],
)
def test_ids_of_other_types_are_written_in_full(tmp_path, index, written):
    write_table([pd.DataFrame({"mean": 0.5}, index)], tmp_path / "out.csv")
    assert [row[:-1] for row in rows(tmp_path / "out.csv")[1:]] == written


def test_formulas_stay_text_in_csv_and_unchanged_in_parquet(tmp_path):
    ids = ["=1+1", "+SUM(A1:A2)", "@SUM(A1)", "-2+3", " =A1"]
    table = frame(ids).rename(columns={"mean": "=B2"})
    with pytest.warns(UserWarning, match="apostrophe"):
        write_table([table.set_axis(table.index.astype("category"))], tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv") == [["id", "'=B2"], *([f"'{each}", "-0.25"] for each in ids)]
    write_table([table], tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").set_index("id").equals(table)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.xlsx"])
def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(tmp_path, name):
    def frames():
        yield frame(["a"])
        raise KeyboardInterrupt

    (tmp_path / name).write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), tmp_path / name, force=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "earlier"}


@pytest.mark.parametrize(("name", "message"), [("out.sav", "End the name with"), ("no/out.csv", "Create it first")])
def test_a_destination_that_cannot_be_used_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_table([frame(["a"])], tmp_path / name)


def test_a_workbook_holds_text_as_text(tmp_path):
    ids = ["=1+1", "007", "{=A1}", "http://a.example", "<r>x</r>"]
    write_table([frame(part).assign(**{"=B2": "@A1"}) for part in (ids[:2], ids[2:])], tmp_path / "out.xlsx")
    found = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows)
    assert [[cell.value for cell in row] for row in found] == [
        ["id", "mean", "=B2"],
        *([each, -0.25, "@A1"] for each in ids),
    ]
    assert {cell.data_type for row in found for cell in row} == {"s", "n"}
