"""How often 95% intervals hold the true slip and guess, on the paper's 30 items with slip = guess = 0.1.

    python experiments/intervals.py [--sizes 500 2000 10000 100000] [--replications 30] [--models pinc ho-pinc]

Each replication is kept under experiments/results/, so an interrupted run resumes. Delete that folder after
changing the library.
"""

import argparse

import numpy as np
import pandas as pd
import torch
from common import MODELS, kept, report, rms

import pincvi
from pincvi.calibration.model import as_model
from pincvi.calibration.pipeline import plain_run
from pincvi.calibration.programs import make_encoder
from pincvi.calibration.simulation import paper_q
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.plan import Hooks, Settings

TRUE = 0.1


def replicate(model: str, people: int, seed: int) -> pd.DataFrame:
    """One row for each slip and guess."""

    def work() -> dict[str, np.ndarray]:
        responses = pincvi.simulate(paper_q(), model=model, n=people, slip=TRUE, guess=TRUE, seed=1000 + seed).responses
        # This is `pincvi.fit` without its last stage, which trains the scorer and leaves the items alone.
        program = as_model(model).pyro_model(paper_q())
        rng, history = np.random.default_rng(seed), History()
        encoder, dataset = (
            make_encoder(program, Hooks(), rng),
            DataSet.of(torch.tensor(2 * responses.to_numpy() - 1), rng),
        )
        run = plain_run(program, encoder, dataset, Settings(), Hooks(), rng, history)
        draws = run.through(run.plan.stages).guide.sample(2**14, rng)[:, : 2 * program.items].numpy()
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
        return {
            "parameter": np.repeat(["slip", "guess"], program.items),
            "covered": (lower <= TRUE) & (upper >= TRUE),
            "z": (draws.mean(0) - TRUE) / draws.std(0),
            "converged": np.full(len(lower), not history.problems),
        }

    return pd.DataFrame(kept(f"coverage_{model}_{people}_{seed}", work)).assign(model=model, people=people, seed=seed)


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
