"""The examples in the docs run as written."""

import functools
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest

import pincvi
from pincvi.cli import main

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.usefixtures("hurried")
def test_getting_started_gives_the_same_scores_from_the_shell_and_from_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _install, commands = examples("docs/getting-started.md", "sh")
    setting, *lines = commands.splitlines()
    subprocess.run(["sh", "-ec", setting], check=True)
    for line in lines:
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
    monkeypatch.setattr(pincvi, "fit", functools.cache(pincvi.fit), raising=False)  # both pages make the same call
    for page in ("docs/getting-started.md", "README.md"):
        names = {}
        exec("".join(examples(page, "python")), names)
        assert names["scores"].classify().notna().mean(axis=None) > 0.95
        assert abs(names["scores"].mean["add"].to_numpy() - pd.read_csv("scores.csv")["add"]).max() < 0.01


@pytest.mark.usefixtures("hurried")
def test_the_year_of_scores_finds_and_mends_its_key_error(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (setting, ending), names = examples("docs/operations.md", "python"), {}
    exec(setting, names)
    warned = []
    for line in "".join(examples("docs/operations.md", "sh")).splitlines():
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line)[1:])
        if "depart from the model on item 'Q2'" in " ".join(capsys.readouterr().err.split()):
            warned.append(line.split()[1:3])
    assert warned == [["score", "v1.pincvi"], ["explain", "v1.pincvi"]]
    with pytest.warns(pincvi.BatchWarning, match="depart from the model on item 'Q2'"):  # under the old key
        exec(ending, names)
    assert names["why"].answers.loc["Q2", "key"] == "d"
    assert names["old"].items.loc["Q2", "slip"] > 0.6 > 0.2 > names["new"].items.loc["Q2", "slip"]
    assert len(names["changes"]) == len(pd.read_csv("changed.csv")) > 100


def test_the_pyro_example_trains_its_guide():
    names = {}
    pyro.set_rng_seed(0)
    with pyro.get_param_store().scope():
        exec("".join(examples("docs/models.md", "python")), names)
        svi, responses = names["svi"], names["responses"]
        fresh = pyro.infer.SVI(svi.model, names["model"].pyro_guide(names["q"]), svi.optim, pyro.infer.Trace_ELBO())
        trained, untrained = (np.mean([each.evaluate_loss(responses) for _ in range(30)]) for each in (svi, fresh))
    # The loss bounds −log p(responses) from above, and no model does better than the patterns' own shares.
    counts = responses.unique(dim=0, return_counts=True)[1].numpy()
    least = -(counts * np.log(counts / counts.sum())).sum()
    assert 0 < trained - least < (untrained - least) / 2


@pytest.mark.parametrize("draws", [32, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_the_research_examples_run_and_agree_with_exact_answers(draws, monkeypatch, request):
    if draws:
        request.getfixturevalue("hurried")
    monkeypatch.setattr(pincvi, "validate", functools.partial(pincvi.validate, draws=draws), raising=False)
    names = {}
    with pyro.get_param_store().scope():
        exec("".join(examples("docs/research.md", "python")), names)
    own, guided, responses = names["own"], names["guided"], names["responses"]
    assert abs(own.parameters.loc["slip", "mean"] - 0.1) < 3 * own.parameters.loc["slip", "sd"]
    assert names["check"].verdicts["scores"] if draws else names["check"].passed, names["check"]
    refined, exact = (guided.score(responses, method=method).mean for method in ("refined", "exact"))
    assert abs(refined - exact).max(axis=None) < 0.02


def test_the_linking_example_finds_the_growth():
    names = {}
    exec("".join(examples("docs/groups.md", "python")), names)
    growth = names["new"].growth.loc["2025"].loc["location"]
    assert (abs(growth["change"] - 0.3) < 3 * growth["se"]).all()
    assert (growth["se"] < 0.1).all()


@pytest.mark.real_data
def test_the_ecpe_walk_gives_the_figures_that_it_quotes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {}
    exec("".join(examples("docs/ecpe.md", "python")), names)
    found = names["found"]
    assert (found.srmsr, found.q_review.index[0]) == (pytest.approx(0.025, abs=0.001), "E21")
    assert found.attributes["reliability"].tolist() == pytest.approx([0.72, 0.61, 0.74], abs=0.02)
    assert found.attributes.eval("0.69 < accuracy < 0.82 and reversed < 0.05").all()
    assert found.attributes["reliability"].idxmin() == "cohesive"
    assert "ECPE grammar" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    members = [name for kind in (pincvi.Fit, pincvi.Scores, pincvi.Model) for name in dir(kind) if name[0] != "_"]
    assert [name for name in [*pincvi.__all__, *members] if f"`{name}" not in page] == []
