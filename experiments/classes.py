"""Which classes real tests keep, how often a sound model raises a finding, and how new cohorts are summarised.

python experiments/classes.py [--only real alarms cohorts] [--replications 20] [--models pinc ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from common import real_data, report, rms

import pincvi
from pincvi.calibration.simulation import paper_q


def real(options: argparse.Namespace) -> None:
    rows = []
    for name in ("ecpe", "fraction", "timss03_g8", "timss11_g4_aut"):
        responses, q = real_data(name)
        for model in (None, "ho-pinc"):
            fit = pincvi.fit(responses, q, model=model)
            scores, (right, wrong) = fit.score(responses), ((responses == each).astype(int) @ q for each in (1, 0))
            classes, behind = scores.classify(), {"master": right, "non-master": wrong, "undecided": right + wrong}
            lacking = sum(
                ((classes == each).to_numpy() & (count == 0).to_numpy()).sum() for each, count in behind.items()
            )
            row = {
                "data": name,
                "model": model or "default",
                "converged": fit.converged,
                "reported": fit.attributes["reported"].sum(),
            }
            row |= {"attributes": q.shape[1], "kept": classes.notna().mean(axis=None), "without an answer": lacking}
            rows.append(row | dict(scores.withheld().melt()["value"].value_counts() / classes.size))
            print(name, model, *fit.findings.values(), *fit.problems, sep="\n  ", flush=True)
    table = pd.DataFrame(rows)
    report(
        "The share of scores that keep a class, and why the others do not",
        table.loc[:, (table != 0).any() | (table.columns == "without an answer")],
    )


def alarms(options: argparse.Namespace) -> None:
    """Each run fits 3,000 people from the model that was fitted to the ECPE, and links 3,000 more to them."""
    (responses, q), rows = real_data("ecpe"), []
    for model in options.models:
        truth, found = pincvi.fit(responses, q, model=model), []
        values = {"slip": truth.items["slip"], "guess": truth.items["guess"], "population": truth.population}
        many = truth.score(pincvi.simulate(q, model=model, n=200_000, seed=999, **values).responses, monitor=False)
        reliability = many.mean.var() / (many.mean.var() + (many.sd**2).mean())  # among the model's own people
        weak = reliability < 0.5
        for seed in range(options.replications):
            people = pincvi.simulate(q, model=model, n=6000, seed=seed, **values).responses
            fit = pincvi.fit(people[:3000], q, model=model, seed=seed)
            drift = pincvi.fit(people[3000:], q, model=model, anchors=fit, seed=seed).drift
            row = {"population": "unsuitable population" in fit.findings, "drift": not drift["held"].all()}
            row["wrongly weak"] = ((fit.attributes["reason"] == "weak attribute") & ~weak).any()
            found.append(row | {"departures": len(fit.score(people[3000:]).departures) > 0})
        rows.append(
            {"model": model, "least reliability": reliability.min(), "runs": len(found), **pd.DataFrame(found).sum()}
        )
    report("Runs with a finding, where the model is true", pd.DataFrame(rows))


def cohorts(options: argparse.Namespace) -> None:
    """Each run calibrates on 5,000 people, and summarises 3,000 abler ones."""
    q, rows = paper_q(), []
    abler = {
        "pinc": {"model": "free-pinc", "population": {"a": 2.08, "b": 1}},
        "ho-pinc": {"model": "ho-pinc", "population": {"intercept": np.linspace(-1, 1, 5) - 1.2}},
        "corr-pinc": {"model": "corr-pinc", "population": {"location": 0.65}},
    }
    for model, cohort in abler.items():
        truth, tables = pincvi.simulate(q, n=10**6, **cohort).mastery.mean(), []
        for seed in range(options.replications):
            fit = pincvi.fit(pincvi.simulate(q, model=model, n=5000, seed=seed).responses, q, model=model, seed=seed)
            new = pincvi.simulate(q, n=3000, seed=100 + seed, **cohort).responses
            table = pincvi.summarise(fit, new).loc["(all)"].loc[q.columns]
            tables.append(table.assign(error=table["mean"] - truth, scores=fit.score(new).mean.mean() - truth))
        table = pd.concat(tables)
        z = table["error"] / table["se"]
        row = {"model": model, "truth": truth.mean(), "bias": table["error"].mean(), "se": table["se"].mean()}
        rows.append(
            row | {"rms z": rms(z), "covered": (z.abs() < 1.96).mean(), "bias of scores": table["scores"].mean()}
        )
    report("Mean mastery of an abler cohort", pd.DataFrame(rows))


STUDIES = {study.__name__: study for study in (real, alarms, cohorts)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--replications", type=int, default=20)
    parser.add_argument("--models", nargs="+", default=["pinc", "ho-pinc", "corr-pinc"], help="of the study alarms")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pincvi.FitWarning)  # the tables report what they say
    for name in options.only:
        STUDIES[name](options)


if __name__ == "__main__":
    main()
