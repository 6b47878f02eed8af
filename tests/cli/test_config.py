from pathlib import Path

import examples
import numpy as np
import pandas as pd
import pytest

import pincvi

CONFIG = """
responses = "raw.dat"
q = "q.csv"
id = "1-4"
answers = "8-20"
field = { room = "5-6" }
keep = ["room"]

[fit]
model = "dina"
out = "form.pincvi"
key = "key.csv"
options = ["a", "b"]
omitted = [9, "M"]
trailing = true
score-as = { not-reached = "wrong" }
cuts = [0.3, 0.7]

[score]
model = "form.pincvi"
out = "scores.xlsx"
"""


def test_an_administration_runs_from_one_file_and_the_model_keeps_its_coding(tmp_path):
    scored = examples.simulate("dina", 1000).responses.astype(float)
    raw = pd.DataFrame(np.where(scored == 1, "a", "b"), scored.index)
    raw.iloc[::3, 2], raw.iloc[::2, -2:] = "M", " "
    (tmp_path / "raw.dat").write_text("".join(f"{number:04}=4 {''.join(row)}\n" for number, row in raw.iterrows()))
    examples.Q.T.to_csv(tmp_path / "q.csv", index_label="attribute")
    examples.Q.assign(key="A")["key"].to_csv(tmp_path / "key.csv")
    (tmp_path / "year.toml").write_text(CONFIG)
    for verb in ("fit", "score"):
        pincvi.run(verb, tmp_path / "year.toml")

    scored.iloc[::3, 2], scored.iloc[::2, -2:] = 0, np.nan
    twin, fit = pincvi.fit(scored, examples.Q, model="dina"), pincvi.load(tmp_path / "form.pincvi")
    assert fit.parameters.equals(twin.parameters)
    assert fit.cuts.loc["add"].tolist() == [0.3, 0.7]
    scores = pd.read_excel(tmp_path / "scores.xlsx", dtype={"id": str}, engine="openpyxl")
    assert scores.iloc[0, :2].tolist() == ["0001", "=4"]
    expected = twin.score(scored.fillna(0), monitor=False).mean
    np.testing.assert_allclose(scores[examples.Q.columns], expected, atol=1e-6)
    as_scored = fit.with_coding(key=None, trailing=False).score(scored)
    assert as_scored.mean.equals(twin.score(scored).mean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle = 'dina'", "no option 'modle'. Is it meant to be 'model'"),
        ("[score]\nq = 'q.csv'", r"\[score\] has no option 'q'"),
        ("model = dina", "Cannot read the options"),
        ("model = 'dina'", "Missing argument"),
        ("seed = {a = 1}", "seed takes one value"),
    ],
)
def test_a_faulty_file_is_named(text, message, tmp_path):
    Path(tmp_path / "year.toml").write_text(text)
    with pytest.raises(pincvi.InputError, match=message):
        pincvi.run("fit", tmp_path / "year.toml")
