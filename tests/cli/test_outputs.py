"""What a command may replace, and what it may send to a terminal."""

import csv
import io
import sys
import tarfile
import tempfile
from pathlib import Path

import examples
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import safetensors.numpy

import pincvi
from pincvi.cli import main
from pincvi.data.output.tables import write_table

WRITERS = {
    "model.csv": "revise form.pincvi --drop item_1 --out",
    "scores.csv": "score form.pincvi r.csv --out",
    "scores.xlsx": "score form.pincvi r.csv --out",
    "items.csv": "show form.pincvi --out",
    "values.parquet": "plausible form.pincvi r.csv --count 1 --out",
    "simulated.csv": "simulate --q q.csv --model pinc --n 30 --out",
    "simulated.parquet": "simulate --q q.csv --model pinc --n 30 --out",
    "simulated.xlsx": "simulate --q q.csv --model pinc --n 30 --out",
    "page.html": "report form.pincvi r.csv --person 1 --out",
    "scorer.csv": "export form.pincvi --onnx",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = examples.saved("ho-pinc")
    fit.save("form.pincvi")
    fit.q.to_csv("q.csv")
    examples.takers(fit, 30).to_csv("r.csv")


def status(line):
    with pytest.raises(SystemExit) as stopped:
        main(line.split())
    return stopped.value.code


@pytest.mark.parametrize("name", [examples.slow(name) if "onnx" in line else name for name, line in WRITERS.items()])
def test_an_output_replaces_its_own_kind_and_no_other_unless_forced(name, capsys):
    last_year, command = pd.read_csv("r.csv"), f"{WRITERS[name]} {name}"
    getattr(last_year, {".xlsx": "to_excel", ".parquet": "to_parquet"}.get(Path(name).suffix, "to_csv"))(
        name, index=False
    )
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert status(command) == 2
    assert "--force" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before

    assert status(f"{command} --force") == 0
    assert Path(name).read_bytes() != before[Path(name)]
    assert status(command) == 0


def test_kinds_of_table_are_told_apart_whatever_their_options():
    assert status("score form.pincvi r.csv --out out.csv") == 0
    assert status("score form.pincvi r.csv --interval 0.9 --out out.csv") == 0
    assert status("plausible form.pincvi r.csv --count 1 --out out.csv") == 2
    assert status("plausible form.pincvi r.csv --count 1 --out values.csv") == 0
    assert status("plausible form.pincvi r.csv --count 2 --out values.csv") == 0
    assert status("score form.pincvi r.csv --out values.csv") == 2


def test_real_responses_do_not_pass_for_simulated_ones_nor_an_archive_for_a_model():
    real = pd.read_csv("r.csv").assign(id=range(101, 131))
    real.to_excel("real.xlsx", index=False)
    real.to_csv("real.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    pyarrow.parquet.write_table(pyarrow.table(real.to_dict("list")), "real.parquet")
    for name in ("real.xlsx", "real.csv", "real.parquet"):
        assert status(f"simulate --q q.csv --model pinc --out {name}") == 2
    with tarfile.open("archive.tar", "w") as archive:
        archive.add("form.pincvi")
    assert status("revise form.pincvi --drop item_1 --out archive.tar") == 2


def test_force_never_replaces_an_input():
    assert status("score form.pincvi r.csv --out r.csv --force") == 2


def test_python_keeps_the_same_promise():
    fit, before = pincvi.load("form.pincvi"), Path("q.csv").read_bytes()
    for write in (fit.save, fit.export_onnx, fit.score("r.csv").save):
        with pytest.raises(pincvi.InputError, match=r"q\.csv exists and is not"):
            write("q.csv")
    assert Path("q.csv").read_bytes() == before
    Path("empty").touch()
    fit.save("empty")
    assert pincvi.load("empty").checksum == fit.checksum


def test_a_workbook_is_never_in_the_temporary_folder(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise AssertionError("a named temporary file outlives a killed process")

    monkeypatch.setattr(tempfile, "mkstemp", refuse)
    write_table([pd.DataFrame({"mean": [0.5]})], "out.xlsx")
    assert pd.read_excel("out.xlsx", engine="openpyxl")["mean"].tolist() == [0.5]


@pytest.fixture
def named():
    """A model, and responses, whose names hold an escape that sets a terminal's title, and Greek."""
    q = pd.DataFrame(4 * [[1]], ["\x1b]0;x\x07a", "β", "c", "d"], ["\x1b[2Jλ"])
    responses = pincvi.simulate(q, model="dina", n=200).responses.rename("\x9b{}".format)
    q.to_csv("q.csv")
    responses.to_csv("r.csv")
    (fit := pincvi.fit(responses, q, model="dina")).save("form.pincvi")
    return fit, responses


@pytest.mark.parametrize("encoding", ["ascii", "utf-8"])
def test_names_reach_a_terminal_as_text_in_any_encoding(named, encoding, monkeypatch):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    for line in ("show form.pincvi", "check r.csv --q q.csv", "assess form.pincvi r.csv", "score form.pincvi r.csv"):
        monkeypatch.setattr(sys, "stdout", Terminal(written := io.BytesIO(), encoding, write_through=True))
        assert status(line) == 0
        text = written.getvalue().decode(encoding)
        assert "\\x1b" in text
        assert all(line.isprintable() for line in text.split("\n"))

    fit, responses = named
    shown = [fit, fit.score(responses), pincvi.explain(fit, responses, "\x9b1"), pincvi.InputError("\x1b[2J")]
    assert all(line.isprintable() for each in shown for line in str(each).split("\n"))


def test_deep_nesting_is_bad_input(capsys):
    Path("deep.toml").write_text("a = " + 5000 * "[" + 5000 * "]")
    safetensors.numpy.save_file({"x": np.ones(1)}, "deep.pincvi", {"pincvi": 100_000 * "["})
    Path("s.csv").write_text("id\n")
    Path("s.csv.provenance.json").write_text(100_000 * "[")
    for line in ("show form.pincvi --config deep.toml", "show deep.pincvi", "verify s.csv"):
        assert status(line) == 2
        assert capsys.readouterr().err.startswith("Error: ")
    assert status("revise form.pincvi --drop item_1 --out deep.pincvi") == 0
