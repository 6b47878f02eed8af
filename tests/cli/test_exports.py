"""Exports on the command line: each gives the clean table's scores and says what it decided, or writes nothing."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from readings import ITEMS, LONG, TABLE, Q, saved, with_rows

import pincvi
from pincvi.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::pincvi.FitWarning")


def canvas():
    parts = [each for item in ITEMS for each in ((TABLE[item] == 0), TABLE[item].rename("1.0"))]
    return saved(pd.concat(parts, axis=1).to_csv())


def attempts():
    table = pd.concat([1 - TABLE[:1], TABLE.astype(str).replace("0", "-")]).rename_axis("Email")
    return with_rows(table, bottom=["Overall average" + 6 * ",0.45"])


def partitioned():
    TABLE.assign(school=7 * ["a"] + 7 * ["b"]).to_parquet("r", partition_cols=["school"])
    return Path(saved("[.ShellClassInfo]", "r/desktop.ini")).parent


def by_bytes():
    ids = TABLE.index.str.replace("p", "é")
    return saved(
        b"".join(
            each.encode().ljust(5) + "".join(map(str, row)).encode() + b"\n"
            for each, row in zip(ids, TABLE.values, strict=True)
        )
    )


# How to write the responses, the options that read them, and what every command says.
READ = {
    "points row": (lambda: with_rows(TABLE, ["Points Possible" + 6 * ",1"]), "", "'Points Possible'"),
    "footnote": (lambda: with_rows(TABLE, bottom=["* Some had more time" + 6 * ","]), "", "is a note"),
    "title": (lambda: saved("Spring\n" + TABLE.to_csv()), "", "line 1 ('Spring')"),
    "true and false": (canvas, "", "hold raw answers"),
    "attempts": (attempts, "--id Email --omitted - --repeats last", "1 further attempts"),
    "partitions": (partitioned, "--keep school", "desktop.ini"),
    "raw beside score": (
        lambda: saved(LONG.assign(item_score=LONG["response"], response=1).to_csv()),
        "",
        "read from column 'item_score'",
    ),
    "bytes": (by_bytes, "--id 1-5 --answers 6-11", "padded by bytes"),
    "text as a workbook": (lambda: saved(TABLE.to_csv(sep="\t").encode("utf-16"), "r.xls"), "--encoding utf-16", ""),
    "json": (lambda: saved("\n".join(map(json.dumps, LONG.to_dict("records"))), "r.jsonl"), "", ""),
}
REFUSED = {
    "has the id '#N/A'": lambda: saved(TABLE.rename({"p03": "#N/A"}).to_csv()),
    "stands above the header": lambda: saved("p99,1,0,1,1,0,1\n" + TABLE.to_csv()),
    "spreadsheet's error": lambda: saved(TABLE.assign(T3="#REF!").to_csv()),
    "--encoding": lambda: saved(TABLE.to_csv(sep="\t").encode("utf-16"), "r.xls"),
}
COMMANDS = (
    "check {} --q q.csv",
    "fit {} --q q.csv --model dina --out new.pincvi",
    "score form.pincvi {} --out out.csv",
)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Q.to_csv("q.csv")
    fit = pincvi.from_parameters(Q.assign(slip=0.1, guess=0.2), Q, model="dina", population={"share": 0.25})
    fit.save("form.pincvi")
    return fit


@pytest.fixture
def run(capsys):
    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("case", READ)
def test_check_fit_and_score_all_say_what_was_decided(case, run, model):
    write, options, phrase = READ[case]
    path = write()
    for command in COMMANDS:
        status, said = run(f"{command.format(path)} {options}")
        assert (status, said.count(phrase) == 1 or not phrase) == (0, True), said
    np.testing.assert_allclose(pd.read_csv("out.csv")[list(Q)], model.score(TABLE).mean, atol=1e-6)
    assert pincvi.load("new.pincvi").provenance["people"] == len(TABLE)
    assert run("verify out.csv")[0] == 0


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_writes_nothing(cause, run):
    path = REFUSED[cause]()
    before = set(Path().iterdir())
    for command in COMMANDS:
        status, said = run(command.format(path))
        assert (status, cause in said) == (2, True)
    assert set(Path().iterdir()) == before


@pytest.mark.usefixtures("hurried")
def test_options_settle_a_q_matrix_and_an_item_with_partial_credit(run):
    Q.assign(area=1 - Q["ratio"], both=1).to_csv("q.csv")
    TABLE.assign(T2=0.5).to_csv("r.csv", header=False)
    line = "fit r.csv --q q.csv --model dina --out new.pincvi --ignore T2"
    assert run(line)[0] == 2
    for option, shape in (("--q-ignore", (5, 2)), ("--q-keep", (5, 3))):
        assert (run(f"{line} {option} both")[0], pincvi.load("new.pincvi").q.shape) == (0, shape)
    assert run("score new.pincvi r.csv --ignore item_2 --out out.csv")[0] == 0


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_untouched_scores_verify_whatever_a_kept_cell_holds(name, model):
    notes = [" =1+1", "\t@a(b)", "'=x", " '=x", "-a\t", "+ 1 ", "a\r\nb", "7.0", "", " ", "\u00a0=x", "=é", "-é", "NA"]
    TABLE.assign(note=notes).to_parquet("r.parquet")
    with pytest.warns(match="apostrophe") if name == "out.csv" else np.errstate():
        model.score_file(pincvi.Source("r.parquet", keep="note"), name)
    assert pincvi.verify(name).passed


def test_labels_that_differ_in_case_or_spaces_are_one_group(model):
    rooms = np.resize(["Year 4a", "year 4A", "Year\u00a04a", "Year 1 12", "Year 11 2"], 14)
    with pytest.warns(pincvi.InputWarning, match="is taken for 'Year 4a'"):
        summary = pincvi.summarise(model, TABLE, group=rooms)
    assert summary["people"].xs("ratio", level=1).to_dict() == {
        "(all)": 14,
        "Year 1 12": 3,
        "Year 4a": 9,
        "Year 11 2": 2,
    }
    with pytest.warns(pincvi.InputWarning, match="is taken for 'Year 4a'"):
        pincvi.report(model, TABLE, "page.html", by=rooms, only="YEAR 4A")
    assert [person in Path("page.html").read_text(encoding="utf-8") for person in TABLE.index[:4]] == [
        True,
        True,
        True,
        False,
    ]
