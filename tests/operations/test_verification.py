import hashlib
import json
import shutil
from pathlib import Path

import examples
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from examples import FIXTURES, saved
from safetensors import safe_open

import pincvi

KEY = "abcdabcdabcdabc"


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A folder with form.pincvi, raw.csv, and the scores.csv that they gave."""
    (tmp_path / "year").mkdir()
    monkeypatch.chdir(tmp_path / "year")
    fit = saved("ho-pinc").with_coding(key=KEY)
    fit.save("form.pincvi")
    examples.raw(examples.takers(fit, 50, missing=0.1), KEY).rename("s{}".format).to_csv("raw.csv", index_label="id")
    fit.with_cuts((0.3, 0.7)).score_file("raw.csv", "scores.csv", interval=0.9)


def edit(path, row, column, value):
    table = pd.read_csv(path, index_col=0, dtype=str)
    table.loc[row, column] = value(table.loc[row, column])
    table.to_csv(path)


def failed(found):
    assert not found.passed
    return found.checks.query("not passed").index.tolist()


@pytest.mark.usefixtures("archive")
def test_the_record_says_how_scores_were_made_and_an_archive_can_move():
    record = json.loads(Path("scores.csv.provenance.json").read_text())
    for part, name in (("scores", "scores.csv"), ("responses", "raw.csv")):
        assert record[part]["sha256"] == hashlib.sha256(Path(name).read_bytes()).hexdigest()
    assert record["model"]["checksum"] == pincvi.load("form.pincvi").checksum
    assert (record["version"], record["options"]["method"]) == (pincvi.__version__, "auto")
    assert (record["cuts"]["A1"], record["coding"]["scoring"]["omitted"]) == ([0.3, 0.7], "wrong")
    shutil.copytree(".", "../moved")
    Path("raw.csv").unlink()
    assert pincvi.verify("../moved/scores.csv").passed
    with pytest.raises(pincvi.InputError, match=r"raw\.csv, which is gone"):
        pincvi.verify("scores.csv")
    assert pincvi.verify("scores.csv", responses="../moved/raw.csv").passed


@pytest.mark.usefixtures("archive")
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("A2", lambda cell: str(float(cell) + 1e-4)),
        ("A1_class", lambda cell: "master" if cell != "master" else "undecided"),
        ("A3_upper", lambda cell: "high"),
        ("answered", lambda cell: ""),
    ],
)
def test_a_changed_score_is_listed_even_if_its_hash_was_mended(column, value):
    edit("scores.csv", "s7", column, value)
    assert failed(pincvi.verify("scores.csv")) == ["scores file", "scores"]
    record = json.loads((path := Path("scores.csv.provenance.json")).read_text())
    record["scores"]["sha256"] = hashlib.sha256(Path("scores.csv").read_bytes()).hexdigest()
    path.write_text(json.dumps(record))
    assert failed(found := pincvi.verify("scores.csv")) == ["scores"]
    assert found.differences.index.tolist() == [("s7", column)]


@pytest.mark.usefixtures("archive")
def test_lost_and_added_rows_and_columns_are_listed():
    pd.read_csv("scores.csv", index_col=0).rename({"s3": "x"}).drop(columns="theta")[::-1].to_csv("scores.csv")
    found = pincvi.verify("scores.csv")
    assert found.differences["recorded"].to_dict() == {("s3", "(row)"): "absent", ("x", "(row)"): "present"}
    assert "'theta' is missing" in found.checks.loc["scores", "finding"]


@pytest.mark.usefixtures("archive")
def test_a_changed_answer_fails_whether_or_not_it_changes_a_score():
    person = pd.read_csv("raw.csv", index_col=0).query("item_1 == 'b'").index[0]
    edit("raw.csv", person, "item_1", lambda _: "c")
    assert failed(pincvi.verify("scores.csv")) == ["responses file"]
    edit("raw.csv", person, "item_1", lambda _: "a")
    assert failed(found := pincvi.verify("scores.csv")) == ["responses file", "answers", "scores"]
    assert set(found.differences.index.get_level_values("id")) == {person}
    edit("raw.csv", person, "item_1", lambda _: "?")
    assert "item 'item_1' holds '?'" in pincvi.verify("scores.csv").checks.loc["scores", "finding"]


@pytest.mark.usefixtures("archive")
def test_a_changed_or_other_model_fails():
    fit = pincvi.load("form.pincvi")
    assert failed(pincvi.verify("scores.csv", fit.with_cuts((0.2, 0.9)))) == ["model"]
    found = pincvi.verify("scores.csv", pincvi.revise(fit, drop="item_1"))
    assert failed(found) == ["model", "answers", "scores"]
    assert "a later revision" in found.checks.loc["model", "finding"]

    with safe_open("form.pincvi", "numpy") as file:
        metadata, arrays = file.metadata(), safetensors.numpy.load_file("form.pincvi")
    arrays["summary.sd"][3] = np.nextafter(arrays["summary.sd"][3], 1)
    safetensors.numpy.save_file(arrays, "form.pincvi", metadata)
    assert failed(found := pincvi.verify("scores.csv")) == ["model"]
    assert "is damaged" in str(found)


@pytest.mark.filterwarnings("ignore:Ids or names that a spreadsheet")
@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(4),
        pd.Index(["007", "=1+1", "NA", 'é,"x'], name="pupil"),
        pd.Index([1.0, 2.5, 1e20, -3]),
        pd.Index([2**60, 2**60 + 1, 5, 6], name="id"),
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
        pd.date_range("2026-01-01", periods=4),
    ],
)
def test_scores_from_memory_verify_in_every_format_and_with_any_ids(index, ending, tmp_path):
    fit, path = saved("dina-nuts").with_min_answered(4), tmp_path / f"scores.{ending}"
    responses = examples.takers(fit, 4, missing=0.3).astype(float).set_axis(index).assign(room=["1.0", "", "=A1", "b"])
    scores = fit.score(pincvi.Source(responses, keep="room"))
    scores.save(path, above=dict.fromkeys(fit.q.columns, np.float32(0.25)))
    assert pincvi.verify(path, fit, responses).passed
    assert pincvi.diff(path, scores).people == 4
    assert failed(pincvi.verify(path, fit, responses.assign(item_1=1 - responses["item_1"]))) == ["answers", "scores"]
    with pytest.raises(pincvi.InputError, match="responses in memory"):
        pincvi.verify(path)


def test_scores_by_group_from_a_folder_verify(tmp_path):
    fit = saved("free-pinc-linked")
    responses, groups = examples.takers(fit, 6).rename_axis("id"), 3 * list(fit.group_means.index.levels[0][:2])
    (tmp_path / "parts").mkdir()
    for number, part in enumerate([responses[:3], responses[3:]]):
        part.to_parquet(tmp_path / "parts" / f"{number}.parquet")
    pd.DataFrame({"sex": groups}, responses.index).to_csv(persons := tmp_path / "persons.csv")
    fit.score_file(tmp_path / "parts", tmp_path / "scores.csv", group="sex", persons=persons)
    assert pincvi.verify(tmp_path / "scores.csv").passed
    pd.DataFrame({"sex": groups[::-1]}, responses.index).to_csv(persons)
    assert failed(pincvi.verify(tmp_path / "scores.csv")) == ["persons file", "scores"]


@pytest.mark.usefixtures("archive")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"departures": [', '"departures": [1'), "is damaged"),
        (lambda text: json.dumps(json.loads(text) | {"key": "record"}), "is damaged"),
        (lambda text: text.replace('"cuts"', '"cats"'), "is damaged"),
        (lambda text: text.replace('"options": {}', '"options": {"shape": 1}'), "is damaged"),
        (lambda text: text.replace('"record_version": 2', '"record_version": 3'), "Upgrade pincvi"),
    ],
)
def test_a_faulty_record_is_refused(change, message):
    path = Path("scores.csv.provenance.json")
    path.write_text(change(path.read_text()))
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.verify("scores.csv")


@pytest.mark.usefixtures("archive")
def test_a_failure_names_lost_leading_zeros_and_the_recorded_departures():
    fit = pincvi.load("form.pincvi").with_coding(key=None)
    examples.takers(fit, 500).astype(int).assign(item_1=1).rename("{:04}".format).to_csv("leak.csv", index_label="id")
    with pytest.warns(pincvi.BatchWarning):
        fit.score_file("leak.csv", "leaked.csv")
    pd.read_csv("leaked.csv").to_csv("leaked.csv", index=False)
    printed = str(pincvi.verify("leaked.csv"))
    assert "differ only in leading zeros" in printed
    assert "departed from the model on item 'item_1'" in printed
    with pytest.raises(pincvi.InputError, match="Only a file"):
        pincvi.verify(fit.score("leak.csv", monitor=False))


@pytest.mark.usefixtures("archive")
def test_scores_never_replace_their_input():
    fit = pincvi.load("form.pincvi")
    for write in (lambda: fit.score_file("raw.csv", "raw.csv"), lambda: fit.score("raw.csv").save("raw.csv")):
        with pytest.raises(pincvi.InputError, match="would replace another file"):
            write()


@pytest.mark.parametrize("method", ["auto", "amortized", "refined", "exact"])
def test_archived_scores_of_a_revised_model_still_verify(method):
    found = pincvi.verify(FIXTURES / "archive" / f"{method}.csv")
    assert found.passed, found
    assert (found.record["options"]["method"], found.record["model"]["revisions"]) == (method, 2)
