"""Latent regression on TIMSS beside a fit by groups, and its time for a million people beside their calibration's.

    python experiments/regression.py [--only timss speed] [--people 1000000]

Run it on an otherwise idle machine. Times leave out imports, compiling, and simulating the data.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from common import data_folder, real_data, report, rms, timed
from designs import Form
from growth import sit
from scipy.special import expit, ndtr

import pincvi
from pincvi.calibration.simulation import paper_q

PAPER = Form(paper_q(), pd.DataFrame(0.1, paper_q().index, ["slip", "guess"]))
EFFECTS = np.linspace(-0.2, 0.2, 20)


def timss(domains: str) -> pd.DataFrame:
    """Girls' mean mastery less boys'."""
    folder, responses = data_folder() / "timss11_g4_aut", real_data("timss11_g4_aut")[0]
    q, design = folder / f"{domains}.csv", {"persons": folder / "persons.csv", "weights": "TOTWGT"}
    fit = pincvi.fit(responses, q, cluster="IDSCHOOL", **design)
    found, seconds = timed(
        pincvi.regress, fit, responses, covariates="female", jackknife=("JKCZONE", "JKCREP"), **design
    )
    grouped = pincvi.fit(responses, q, cluster="IDSCHOOL", group="female", **design).group_means.loc["1"]
    table = found.droplevel("term")[["mastery_change", "mastery_se"]].join(grouped[["difference", "difference_se"]])
    return table.assign(seconds=seconds).reset_index()


def speed(people: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), []
    persons = pd.DataFrame(rng.standard_normal((people, len(EFFECTS)))).add_prefix("x")
    centre, (common, own) = persons.to_numpy() @ EFFECTS[:, None], np.split(rng.standard_normal((people, 6)), [1], 1)
    level = centre + 0.6 * (common + own)
    truths = {"default": ndtr(level), "ho-pinc": expit(1.5 * (centre + 0.85 * common + 0 * own)), "dina": level > 0}
    truths["pinc"] = ndtr(centre + 0.85 * own)
    for model, mastery in truths.items():
        responses, later = sit(PAPER, 1.0 * mastery), sit(PAPER, np.sqrt(1.0 * mastery[: people // 10]), 1)
        for some in (slice(5000), slice(None)):  # the first compiles
            fit, fitting = timed(pincvi.fit, responses[some], PAPER.q, model=None if model == "default" else model)
            table, regressing = timed(pincvi.regress, fit, responses[some], covariates=list(persons), persons=persons)
        errors = (table["effect"] - np.resize(EFFECTS, len(table))) / table["se"]
        row = {"model": model, "fit, s": fitting, "regress, s": regressing, "ratio": regressing / fitting}
        row["effects, in SE"] = rms(errors) if model == "default" else np.nan
        rows.append(
            row | {"growth of a tenth, s": timed(pincvi.growth, fit, {1: responses[: len(later)], 2: later})[1]}
        )
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=["timss", "speed"], default=["timss", "speed"])
    parser.add_argument("--people", type=int, default=1_000_000)
    options = parser.parse_args()
    warnings.simplefilter("always")
    for domains in ("q_content", "q") if "timss" in options.only else ():
        report(f"Girls less boys in timss11_g4_aut, by {domains}.csv", timss(domains))
    if "speed" in options.only:
        report(f"{options.people:,} people with {len(EFFECTS)} covariates", speed(options.people), 2)


if __name__ == "__main__":
    main()
