"""How often 95% intervals hold the true slip and guess, on the paper's 30 items with slip = guess = 0.1.

    python experiments/coverage.py [--sizes 500 2000 10000 100000] [--replications 30] [--models pinc ho-pinc]

Each replication is kept under experiments/results/, so an interrupted run resumes. Delete that folder after
changing the library.
"""

import argparse

import pandas as pd
from common import MODELS, RESULTS, report, rms

import pincvi
from pincvi.calibration.simulation import paper_q

TRUE = 0.1


def replicate(model: str, people: int, seed: int) -> pd.DataFrame:
    """One row for each slip and guess."""
    path = RESULTS / f"coverage_{model}_{people}_{seed}.parquet"
    if not path.exists():
        responses = pincvi.simulate(paper_q(), model=model, n=people, slip=TRUE, guess=TRUE, seed=1000 + seed).responses
        fit = pincvi.fit(responses, paper_q(), model=model, seed=seed, progress=False)
        items = fit.items.join(fit.item_intervals(0.95))
        parts = [
            pd.DataFrame(
                {
                    "parameter": name,
                    "covered": (items[f"{name}_lower"] <= TRUE) & (items[f"{name}_upper"] >= TRUE),
                    "z": (items[name] - TRUE) / items[f"{name}_sd"],
                }
            )
            for name in ("slip", "guess")
        ]
        RESULTS.mkdir(exist_ok=True)
        draft = path.with_suffix(".part")
        pd.concat(parts).assign(model=model, people=people, seed=seed, converged=fit.converged).to_parquet(draft)
        draft.replace(path)
    return pd.read_parquet(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 2_000, 10_000, 100_000])
    parser.add_argument("--replications", type=int, default=30)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    rows = pd.concat(
        replicate(model, people, seed)
        for people in options.sizes
        for model in options.models
        for seed in range(options.replications)
    )
    cell = ["model", "people", "parameter"]
    table = rows.groupby(cell).agg(coverage=("covered", "mean"), rms_z=("z", rms), converged=("converged", "mean"))
    # A replication's items err together, so the standard error comes from whole replications.
    table.insert(1, "se", rows.groupby([*cell, "seed"])["covered"].mean().groupby(cell).sem())
    report(f"Coverage of 95% intervals over {options.replications} replications", table.reset_index(), 3)


if __name__ == "__main__":
    main()
