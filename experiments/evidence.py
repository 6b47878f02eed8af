"""How well `assess` is calibrated, what it finds, and how long a report takes.

python experiments/evidence.py [--only ecpe truth faults speed]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import real_data, report, timed

import pincvi
from pincvi.calibration.simulation import paper_q

PEOPLE, RUNS = 5000, 10
Q = paper_q()


def ecpe() -> None:
    responses, q = real_data("ecpe")
    found = pincvi.assess(pincvi.fit(responses, q, model="dina"), responses)
    report(f"ECPE, dina: SRMSR {found.srmsr:.4f}", found.attributes.reset_index())


def truth() -> None:
    rows = []
    for model in ("pinc", "ho-pinc", "corr-pinc", "dina", "ho-dina"):
        seen, new = (pincvi.simulate(Q, model=model, n=PEOPLE, missing=0.3 * seed, seed=seed) for seed in (0, 1))
        fit = pincvi.fit(seen.responses, Q, model=model)
        found, true = pincvi.assess(fit, seen.responses), (seen.mastery >= 0.4).astype(int) + (seen.mastery > 0.6)
        accuracy = (found.scores._codes == true).mean()
        row = {
            "model": model,
            "flagged": found.share_flagged,
            "new, with gaps": fit.score(new.responses, person_fit=True).person_fit["misfit"].mean(),
        }
        rows.append(
            row
            | {
                "accuracy off by": (found.attributes["accuracy"] - accuracy).abs().max(),
                "findings": ", ".join(found.findings),
            }
        )
    report(f"Under the true model, {PEOPLE:,} people", pd.DataFrame(rows))


def planted(model: str, seed: int) -> dict[str, object]:
    """All four faults at once, in items drawn at random."""
    rng, responses, q = (
        np.random.default_rng(seed),
        pincvi.simulate(Q, model=model, n=PEOPLE, seed=seed).responses,
        Q.copy(),
    )
    miskeyed, copied, copying, mistaken = rng.permutation(Q.index)[:4]
    responses[miskeyed] = ((responses[miskeyed] == 0) & (rng.random(PEOPLE) < 1 / 3)).astype(
        np.int8
    )  # one of three distractors
    responses[copying] = responses[copying].where(rng.random(PEOPLE) < 0.7, responses[copied])
    guessers = PEOPLE // 20
    responses.iloc[:guessers] = rng.integers(2, size=(guessers, len(Q)), dtype=np.int8)
    attribute = rng.choice(Q.columns[(Q.loc[mistaken] == 0) | (Q.loc[mistaken].sum() > 1)])
    q.loc[mistaken, attribute] ^= 1
    found = pincvi.assess(pincvi.fit(responses, q, model=model, seed=seed), responses)
    change, findings = found.q_review.loc[mistaken], found.findings
    return {
        "model": model,
        "miskey": repr(miskeyed) in findings.get("likely miskeys", ""),
        "pair": "{!r} and {!r}".format(*Q.index[Q.index.isin([copied, copying])])
        in findings.get("dependent pairs", ""),
        "Q entry": f"{attribute!r} for item {mistaken!r}" in findings.get("Q-matrix entries", ""),
        "Q entry, as the item's best": change["attribute"] == attribute and change["gain"] > 0,
        "random responders": found.person_fit["misfit"][:guessers].mean(),
        "others": found.person_fit["misfit"][guessers:].mean(),
    }


def faults() -> None:
    for model in ("dina", "pinc"):
        table = pd.DataFrame([planted(model, seed) for seed in range(RUNS)])
        report(f"The share found in {RUNS} runs", table.groupby("model", as_index=False).mean(), 3)


def speed() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for model in ("pinc", "ho-pinc", "dina"):
            responses = pincvi.simulate(Q, model=model, n=1_000_000).responses
            fit, fitting = timed(pincvi.fit, responses, Q, model=model)
            reporting = timed(pincvi.report, fit, responses, Path(folder) / "report.html")[1]
            rows.append({"model": model, "fit": fitting, "report": reporting, "ratio": reporting / fitting})
    report("Seconds for 1,000,000 × 30", pd.DataFrame(rows), 2)


STUDIES = {study.__name__: study for study in (ecpe, truth, faults, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES)
    for name in parser.parse_args().only:
        STUDIES[name]()
