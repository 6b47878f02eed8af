import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cohorts
import examples
import numpy as np
import oracle
import pandas as pd
import pytest

import pincvi
from pincvi.calibration.simulation import paper_q
from pincvi.cli import main

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs a command in a folder that holds q.csv, form.pincvi and new.csv. -> exit status, stdout, stderr"""
    monkeypatch.chdir(tmp_path)
    examples.Q.to_csv("q.csv")
    shutil.copy(FIXTURE / "ho-pinc.pincvi", "form.pincvi")
    shutil.copy(FIXTURE / "responses.csv", "new.csv")

    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        sys.stdout.flush()
        return stop.value.code, *capfd.readouterr()

    return run


@pytest.mark.usefixtures("hurried")
def test_simulate_fit_show_and_score(run):
    assert run("simulate --q q.csv --model pinc --beta 2 2 --n 3000 --out r.parquet --truth truth.csv") == (0, "", "")
    status, printed, _ = run(
        "fit r.parquet --q q.csv --model pinc --beta 2 2 --cuts add=0.2,0.3 --cuts 0.5,0.5 --out m"
    )
    assert status == 0
    assert printed.startswith("Fitted pinc to 3,000 people, 13 items and 3 skills")
    status, printed, _ = run("show m --out items.csv")
    assert printed.startswith("pinc, a = 2, b = 2: 3,000 people, 13 items, 3 attributes\nConverged")
    items = pd.read_csv("items.csv", index_col="item")
    assert examples.rms([(items[name] - 0.1) / items[f"{name}_sd"] for name in ("slip", "guess")]) < 1.5
    assert pincvi.load("m").cuts.to_numpy().tolist() == [[0.2, 0.3], [0.5, 0.5], [0.5, 0.5]]

    status, printed, said = run("score m r.parquet --out scores.parquet")
    assert (status, printed, said.startswith("Note: The test measures 'add'")) == (0, "", True)
    scores, truth = pd.read_parquet("scores.parquet"), pd.read_csv("truth.csv")
    assert scores["id"].tolist() == truth["id"].tolist()
    assert examples.rms((scores["add"] - truth["add"]) / scores["add_sd"]) == pytest.approx(1, abs=0.05)


def test_scores_on_stdout_are_the_librarys(run):
    status, printed, _ = run("score form.pincvi new.csv --method refined --interval 0.8 --above 0.7")
    table = pd.read_csv(io.StringIO(printed), dtype={"id": str})
    expected = pincvi.load("form.pincvi").score("new.csv", method="refined").to_frame(interval=0.8, above=0.7)
    assert status == 0
    assert table.columns[:9].tolist() == [
        "id",
        "A1",
        "A1_sd",
        "A1_a",
        "A1_b",
        "A1_class",
        "A1_lower",
        "A1_upper",
        "A1_above",
    ]
    assert table.columns[-3:].tolist() == ["theta", "theta_sd", "answered"]
    assert table["id"].tolist()[:2] == ["001", "002"]
    assert table["A1_class"].fillna("").tolist()[:3] == ["", "master", "non-master"]
    numbers = expected.select_dtypes("number")
    np.testing.assert_allclose(table[numbers.columns], numbers, rtol=1e-6, atol=1e-30)


@pytest.mark.usefixtures("hurried")
def test_a_constant_item_warns_in_plain_words(run):
    examples.simulate("pinc", 200).responses.assign(i03=1).to_csv("r.csv")
    status, _, messages = run("fit r.csv --q q.csv --model pinc --out m")
    assert status == 0
    assert messages.startswith("Warning: Everyone who took item 'i03' got it right")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit new.csv --q q.csv --model pinc --out form.pincvi", "is not an item of the Q-matrix"),
        ("fit new.csv --q q.csv --model pinc --out new.csv", "would replace another file"),
        ("fit new.csv --q q.csv --model ho-pinc --beta 1 1 --out m", "Leave out --beta"),
        ("fit new.csv --q q.csv --model pinc --cuts high --out m", "Cannot read --cuts high"),
        ("score form.pincvi absent.csv --out s.csv", "There is no file absent.csv"),
        ("score form.pincvi new.csv --interval 90 --out s.csv", "level is 90"),
        ("score form.pincvi new.csv --out new.csv", "would replace another file"),
        ("score new.csv form.pincvi", "give the saved model first"),
        ("growth form.pincvi new.csv ./new.csv", "each in a file of its own"),
        ("growth form.pincvi new.csv q.csv --table transitions", "Only binary mastery has transitions"),
        ("growth form.pincvi new.csv q.csv --out q.csv", "would replace"),
        ("regress form.pincvi new.csv --covariates ses", "no column 'ses'"),
        ("simulate --q q.csv --model pinc --slip 2", "impossible"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_changes_no_file(run, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, printed, messages = run(command)
    assert (status, printed) == (2, "")
    assert re.fullmatch(f"Error: .*{message}.*\n", messages)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_demo_scores_about_as_well_as_the_true_parameters_would(run):
    status, printed, _ = run("demo")
    rows = re.findall(r"^A\d +(\S+) +(\S+) +(\S+)$", printed, re.MULTILINE)
    error, _, coverage = np.array(rows, float).T
    people = pincvi.simulate(paper_q(), model="ho-pinc", n=10_000, seed=1)
    nodes = oracle.theta_nodes(np.full(5, 1.5), np.linspace(-1, 1, 5), count=201)
    ideal = oracle.posterior(people.responses, paper_q(), 0.1, 0.1, nodes)[0][:, :5] - people.mastery
    assert status == 0
    assert float(re.search(r"^slip +0.100 +(\S+)", printed, re.MULTILINE)[1]) == pytest.approx(0.1, abs=0.012)
    np.testing.assert_allclose(error, np.sqrt((ideal**2).mean()), rtol=0.1)
    assert coverage.mean() == pytest.approx(0.9, abs=0.03)  # pooled: one attribute's people share its items' errors


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"], ["--version"]])
def test_help_does_not_import_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pincvi", *arguments], capture_output=True, text=True
    )
    assert (result.returncode, "pincvi" in result.stdout) == (0, True)
    assert "typer" in result.stderr
    assert "torch" not in result.stderr


@pytest.mark.usefixtures("hurried")
def test_binary_models_are_simulated_fitted_scored_and_compared(run):
    run("simulate --q q.csv --model ho-dina --n 800 --out r.csv")
    run("simulate --q q.csv --model ho-dina --n 300 --seed 1 --out other.csv")
    for model in ("dina", "ho-dina"):
        assert run(f"fit r.csv --q q.csv --model {model} --out {model}.pincvi")[0] == 0
    scores = pd.read_csv(io.StringIO(run("score dina.pincvi r.csv")[1]))
    assert list(scores.columns[:5]) == ["id", "add", "add_sd", "add_profile", "add_class"]
    status, _, message = run("score dina.pincvi r.csv --interval 0.9")
    assert (status, "no Beta or interval" in message) == (2, True)

    status, printed, _ = run("compare dina.pincvi ho-dina.pincvi r.csv --held-out other.csv --out c.csv --items i.csv")
    table, items = pd.read_csv("c.csv", index_col=0), pd.read_csv("i.csv", index_col=0)
    assert status == 0
    assert re.findall("^(Conditional|Marginal)", printed, re.MULTILINE) == ["Conditional", "Marginal", "Marginal"]
    np.testing.assert_allclose(items.sum(), table["conditional_-2LCPO"], rtol=1e-5)
    assert table["held_out_difference"].max() == 0
    assert "End the command with the responses" in run("compare dina.pincvi ho-dina.pincvi")[2]
    assert "are not the ones" in run("compare dina.pincvi other.csv")[2]


@pytest.mark.usefixtures("hurried")
def test_validate_exits_with_1_for_an_under_trained_fit(run):
    run("simulate --q q.csv --model pinc --n 300 --out r.csv")
    status, _, warning = run("fit r.csv --q q.csv --model pinc --steps 5 --out m")
    assert (status, "Allow more steps" in warning) == (0, True)
    status, printed, _ = run("validate m r.csv --chains 1 --warmup 40 --draws 60 --out table.csv")
    assert status == 1
    assert re.findall(r"^(\w+)  (\w+):", printed, re.MULTILINE)[:2] == [("FAIL", "sampler"), ("OPEN", "means")]
    assert re.search("RMSE of mastery, amortized.*missed", printed)
    assert pd.read_csv("table.csv", index_col=0)["error"].abs().max() > 1


def test_the_demo_of_a_binary_model_recovers_profiles(run):
    status, printed, _ = run("demo --model dina")
    assert status == 0
    assert float(re.search(r"^A1 .* (\S+)$", printed, re.MULTILINE)[1]) > 0.9


def test_the_item_prior_is_an_option_of_fit(run):
    assert run("simulate --q q.csv --model dina --n 300 --out r.csv")[0] == 0
    assert run("fit r.csv --q q.csv --model dina --item-prior learned --out form")[0] == 0
    assert pincvi.load("form").model.item_prior == "learned"


@pytest.mark.usefixtures("hurried")
def test_a_programme_builds_links_and_summarises(run):
    pd.DataFrame({"slip": 0.1, "guess": 0.1}, examples.Q.index).to_csv("published.csv")
    model = "--q q.csv --model ho-dina --rule disjunctive"
    assert run(f"build published.csv {model} --population slope=1.5 --population intercept=0 --out old")[0] == 0
    assert run(f"simulate {model} --population intercept=-1 --n 2000 --out r.csv --truth truth.csv")[0] == 0
    number = np.arange(1, 2001)
    pd.DataFrame({"w": number % 3 + 1, "sex": number % 2, "school": number // 10}, number)[::-1].to_csv("p.csv")
    design = "--persons p.csv --weights w --group sex --cluster school"
    status, printed, _ = run(
        f"fit r.csv {model} {design} --anchors old --release i01 --slip-prior i01=3000,7000 --out new"
    )
    assert status == 0
    assert "Sandwich standard errors, with weights and 201 clusters" in printed
    assert pincvi.load("new").items["slip"]["i01"] > 0.2

    assert run("show new --table growth --out growth.csv")[0] == 0
    growth, truth = (
        pd.read_csv("growth.csv").query("parameter == 'mastery'"),
        pd.read_csv("truth.csv")[examples.Q.columns],
    )
    np.testing.assert_allclose(growth["change"], truth.mean() - 0.5, atol=0.05)
    assert run(f"summarise new r.csv {design} --out summary.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("summary.csv")["mean"][:3], truth.mean(), atol=0.05)
    status, printed, _ = run("plausible new r.csv --count 2 --seed 4")
    with pytest.warns(pincvi.BatchWarning, match="'i01'"):  # whose prior is far from the truth
        values = pincvi.load("new").plausible_values("r.csv", count=2, seed=4)
    np.testing.assert_array_equal(pd.read_csv(io.StringIO(printed), index_col=0), values)


def test_check_assess_and_report(run):
    pincvi.simulate(pincvi.load("form.pincvi").q, model="ho-pinc", n=200).responses.assign(room="4b").to_csv("r.csv")
    pincvi.load("form.pincvi").q.to_csv("q.csv")
    status, printed, _ = run("check r.csv --q q.csv")
    assert (status, "extra columns: 'room'" in printed, "200 people, 15 items, 3,000 answers" in printed) == (
        0,
        True,
        True,
    )
    status, _, messages = run("assess form.pincvi r.csv --cuts 0.5,0.5 --out attributes.csv")
    assert (status, messages.count("Warning:"), pd.read_csv("attributes.csv")["undecided"].sum()) == (0, 1, 0)
    assert run("report form.pincvi r.csv --by room --out rooms.html") == (0, "", "")
    assert "200 examinees" in Path("rooms.html").read_text(encoding="utf-8")


def test_scores_are_verified_revised_compared_and_explained(run):
    assert run("score form.pincvi new.csv --min-answered 2 --min-answered A1=0,A3=1 --out old.csv")[0] == 0
    status, printed, _ = run("verify old.csv")
    assert (status, printed.splitlines()[-1]) == (0, "Verified.")

    assert "would replace" in run("revise form.pincvi --drop item_1 --out form.pincvi")[2]
    assert run("revise form.pincvi --drop item_1,item_2 --credit item_3 --reason misprint --out two.pincvi")[0] == 0
    assert "misprint" in run("show two.pincvi --table revisions --out changes.csv")[1]
    assert pd.read_csv("changes.csv")["change"].tolist() == ["dropped", "dropped", "credited"]
    assert run("show two.pincvi --table revisions")[1] == Path("changes.csv").read_text("utf-8")
    assert "is 2.5. Give a whole" in run("score form.pincvi new.csv --min-answered 2.5")[2]
    status, printed, _ = run("verify old.csv two.pincvi --out cells.csv")
    assert (status, printed.splitlines()[-1]) == (1, "NOT VERIFIED.")
    assert list(pd.read_csv("cells.csv")) == ["id", "column", "recorded", "rescored"]
    assert "would replace" in run("verify old.csv --out new.csv")[2]

    run("score two.pincvi new.csv --out new.parquet")
    status, printed, _ = run("diff old.csv new.parquet --out changed.csv")
    assert (status, "min_answered.A2: 2, then none." in printed) == (0, True)
    assert set(pd.read_csv("changed.csv")["direction"]) <= {"up", "down", "given"}
    assert "credited" in run("explain two.pincvi new.csv --person 003 --out why.csv")[1]
    assert pd.read_csv("why.csv", index_col=0).loc["item_3", "A3_effect"] > 0.02


@pytest.mark.usefixtures("hurried")
def test_a_revision_says_what_becomes_of_the_coding(run):
    fit = examples.saved("pinc-messages")
    fit.with_coding(key=15 * "a", options="ab").save("keyed.pincvi")
    examples.takers(fit, 300).astype(int).to_csv("marked.csv")
    assert "Give the raw answers" in run("revise keyed.pincvi marked.csv --scored --rekey item_1=b --out v2")[2]
    assert "keeps its saved key" in run("revise keyed.pincvi marked.csv --scored --recalibrate item_1 --out v2")[2]
    assert pincvi.load("v2").coding.key["item_1"] == ("a",)
    assert "keeps the coding given: omitted." in run("revise keyed.pincvi --drop item_1 --omitted 9 --out v3")[1]


def test_regress_and_growth_give_the_librarys_tables(run):
    fit, levels = cohorts.known("dina"), cohorts.levels(200)
    autumn, spring = (cohorts.sit(cohorts.mastery(levels + each, "dina"), each).astype(int) for each in (0, 1))
    persons = pd.DataFrame({"=ses": levels[:, 0].round(2), "room": np.arange(200) % 2}, autumn.index)
    fit.save("dina.pincvi")
    for name, table in {"autumn": autumn, "spring": spring.join(persons["room"]), "persons": persons}.items():
        table.to_csv(f"{name}.csv")
    assert run("regress dina.pincvi autumn.csv --persons persons.csv --covariates =ses,room --out r.parquet")[::2] == (
        0,
        "",
    )
    pd.testing.assert_frame_equal(
        pd.read_parquet("r.parquet"), pincvi.regress(fit, autumn, covariates=persons).reset_index(), check_dtype=False
    )
    status, printed, _ = run("growth dina.pincvi autumn.csv spring.csv --later-model dina.pincvi --out g.csv")
    growth = pincvi.growth(fit, {"autumn": autumn, "spring": spring})
    assert (status, printed) == (0, f"{growth}\n")
    np.testing.assert_allclose(pd.read_csv("g.csv")["add_gain"], growth.gain["add"], atol=1e-5)
    assert run("report dina.pincvi spring.csv --earlier autumn.csv --by room --out r.html") == (0, "", "")
    assert "The share of masters rose" in Path("r.html").read_text(encoding="utf-8")
