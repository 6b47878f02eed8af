"""What the provenance of scores gives away, and which scores it can vouch for."""

import json
import shutil
from pathlib import Path

import examples
import pytest

import pincvi
from pincvi.calibration import record, scoring
from pincvi.cli import main

KEY = "abcdabcdabcdabc"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = examples.saved("ho-pinc")
    fit.save("plain.pincvi")
    fit.with_coding(key=KEY).save("keyed.pincvi")
    for seed, name in enumerate(["first", "second"]):
        examples.takers(fit, 40, seed).to_csv(f"{name}.csv")
    examples.raw(examples.takers(fit, 40), KEY).to_csv("raw.csv")


def test_the_record_holds_no_key_and_verify_takes_it_from_the_model():
    pincvi.load("keyed.pincvi").score_file("raw.csv", "scores.csv")
    written = json.loads(Path("scores.csv.provenance.json").read_text())
    assert (written["key"], "item_" in str(written), "key" in written["coding"]) == ("model", False, False)
    assert pincvi.verify("scores.csv").passed


@pytest.mark.parametrize("model", ["plain.pincvi", "keyed.pincvi"])
def test_a_key_that_was_given_for_the_run_must_be_given_again(model, capsys):
    other = "b" + KEY[1:]
    fit = pincvi.load(model).with_coding(key=other)
    fit.score("raw.csv").save("scores.csv")
    assert "item_" not in Path("scores.csv.provenance.json").read_text()
    with pytest.raises(pincvi.InputError, match="--key"):
        pincvi.verify("scores.csv")
    assert pincvi.verify("scores.csv", fit).passed
    assert not pincvi.verify("scores.csv", key=KEY).passed
    with pytest.raises(SystemExit, match="0"):
        main(["verify", "scores.csv", "--key", other])
    assert "Verified." in capsys.readouterr().out


def test_diff_does_not_repeat_the_key_of_an_old_record():
    golden = examples.FIXTURES / "golden"
    rekeyed = pincvi.load(golden / "revised.pincvi").with_coding(key="b" + KEY[1:])
    notes = pincvi.diff(golden / "revised-keyed.parquet", rekeyed.score(golden / "raw.csv", monitor=False)).notes
    assert any("cuts" in note for note in notes)
    assert not any("item_" in note for note in notes)


def test_the_rule_of_a_run_is_recorded():
    pincvi.load("plain.pincvi").with_classes(confidence=0.8, require_answer=True).score_file("first.csv", "scores.csv")
    assert pincvi.verify("scores.csv").passed


def test_a_second_writer_cannot_get_its_scores_under_the_first_ones_record(monkeypatch):
    fit, describe = pincvi.load("plain.pincvi"), record.describe_fit

    def meanwhile(own):
        monkeypatch.setattr(record, "describe_fit", describe)
        fit.score_file("second.csv", "scores.csv")
        return describe(own)

    monkeypatch.setattr(record, "describe_fit", meanwhile)
    fit.score_file("first.csv", "scores.csv")
    result = pincvi.verify("scores.csv")
    assert (result.passed, result.record["responses"]["path"].name) == (True, "first.csv")


@pytest.mark.parametrize(("moment", "kept"), [("before the record", "first.csv"), ("between renames", "second.csv")])
def test_ctrl_c_leaves_a_pair_from_one_run(monkeypatch, moment, kept):
    fit, rename = pincvi.load("plain.pincvi"), Path.replace
    fit.score_file("first.csv", "scores.csv")

    def interrupt(*arguments):
        monkeypatch.setattr(Path, "replace", rename)
        if moment == "between renames":
            rename(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(*((Path, "replace") if moment == "between renames" else (record, "describe_fit")), interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.score_file("second.csv", "scores.csv")
    result = pincvi.verify("scores.csv")
    assert (result.passed, result.record["responses"]["path"].name) == (True, kept)


def test_no_reader_takes_a_mixed_pair_for_sound():
    fit = pincvi.load("plain.pincvi")
    fit.score_file("first.csv", "scores.csv")
    fit.with_cuts((0.2, 0.9)).score_file("first.csv", "other.csv")
    shutil.copy("other.csv.provenance.json", "scores.csv.provenance.json")
    assert not pincvi.verify("scores.csv").passed
    assert pincvi.diff("scores.csv", "other.csv").notes == (
        "scores.csv is not the file that its provenance describes, so how it was made is unknown.",
    )


@pytest.mark.parametrize("replace", [shutil.copy2, shutil.move])
@pytest.mark.parametrize(
    "score", [lambda fit: fit.score_file("first.csv", "scores.csv"), lambda fit: fit.score("first.csv")]
)
def test_an_input_that_is_replaced_while_it_is_read_is_refused(monkeypatch, replace, score):
    batches = scoring.Reader.batches

    def then_replaced(*arguments):
        yield from batches(*arguments)
        replace("second.csv", "first.csv")

    monkeypatch.setattr(scoring.Reader, "batches", then_replaced)
    with pytest.raises(pincvi.InputError, match=r"first\.csv was changed or replaced while it was being read"):
        score(pincvi.load("plain.pincvi"))
    assert not list(Path().glob("scores*"))
