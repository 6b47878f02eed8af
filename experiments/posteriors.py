"""Default fits of estimated populations against long runs of MCMC, in every parameter's mean and SD.

    python experiments/posteriors.py [--cases reference missing ...] [--seeds 0 1 2 3 4]

`reference` is the test in the folder of references. The others are simulated here, and their NUTS runs are kept under
experiments/results/.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from accuracy import parameter_errors
from common import RESULTS, data_folder, kept, report, timed
from designs import Form

import pincvi

NUTS = {"method": "nuts", "chains": 4, "warmup": 200, "draws": 2500, "seed": 100}
BETAS = {"a": np.array([1.5, 0.8, 2.0]), "b": np.array([1.0, 1.2, 1.5])}


def missing() -> dict[str, Any]:
    form = Form.draw(21, 3, seed=1)
    population = {"location": [-0.4, 0.1, 0.5], "scale": [0.8, 1.3, 1.0], "correlation": [0.4, 0.7, 0.55]}
    return {"responses": form.sit("corr-pinc", 1500, 1, population, missing=0.2), "q": form.q, "model": "corr-pinc"}


def ceiling() -> dict[str, Any]:
    form, population = Form.draw(16, 2, seed=2), {"location": [1.5, 1.8], "scale": [1.0, 1.2], "correlation": [0.6]}
    return {"responses": form.sit("corr-pinc", 2000, 2, population), "q": form.q, "model": "corr-pinc"}


def free() -> dict[str, Any]:
    form = Form.draw(21, 3, seed=3)
    return {"responses": form.sit("free-pinc", 3000, 3, BETAS), "q": form.q, "model": "free-pinc"}


def groups() -> dict[str, Any]:
    form, abler = Form.draw(21, 3, seed=4), BETAS | {"a": BETAS["a"] + 0.6}
    responses = pd.concat([form.sit("free-pinc", 1500, 4, BETAS), form.sit("free-pinc", 1500, 5, abler)])
    responses = responses.reset_index(drop=True)
    return {"responses": responses, "q": form.q, "model": "pinc", "group": np.repeat(["first", "second"], 1500)}


def linked() -> dict[str, Any]:
    """Half of the second cohort's items are new."""
    bank, path = Form.draw(36, 3, seed=6), RESULTS / "first_cohort.pincvi"
    first, second = bank[np.arange(36) % 4 > 0], bank[np.arange(36) % 2 == 0]
    if not path.exists():
        RESULTS.mkdir(exist_ok=True)
        pincvi.fit(first.sit("pinc", 4000, 6), first.q, model="pinc", seed=0).save(path)
    responses = second.sit("free-pinc", 3000, 7, BETAS)
    return {"responses": responses, "q": second.q, "model": "pinc", "anchors": pincvi.load(path)}


CASES: dict[str, Callable[[], dict[str, Any]]] = {
    each.__name__: each for each in (missing, ceiling, free, groups, linked)
}


def with_reference(case: str) -> tuple[dict[str, Any], pd.DataFrame]:
    """The arguments of `fit`, and MCMC's means and SDs."""
    if case == "reference":
        folder = data_folder().parent / "reference" / "corr_pinc"
        responses, q, mcmc = (
            pd.read_csv(folder / f"{each}.csv", index_col=0) for each in ("responses", "q", "posterior")
        )
        return {"responses": responses, "q": q, "model": "corr-pinc"}, mcmc
    arguments = CASES[case]()

    def work() -> dict[str, np.ndarray]:
        table = pincvi.fit(**arguments, **NUTS).parameters
        return {"name": table.index.to_numpy(str)} | {column: table[column].to_numpy() for column in table}

    mcmc = pd.DataFrame(kept(f"nuts_{case}", work)).set_index("name")
    return arguments, mcmc[mcmc["sd"] > 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", default=["reference", *CASES])
    parser.add_argument("--seeds", type=int, nargs="*", default=range(5))
    options = parser.parse_args()
    for case in options.cases:
        (arguments, mcmc), rows = with_reference(case), []
        for seed in options.seeds:
            fit, seconds = timed(pincvi.fit, **arguments, seed=seed)
            figures = {"seconds": seconds, "converged": fit.converged, **parameter_errors(fit.parameters, mcmc)}
            rows.append({"seed": seed, **figures})
        mixing = f", whose least effective sample size is {mcmc['ess_bulk'].min():.0f}" if "ess_bulk" in mcmc else ""
        report(f"{case} against MCMC{mixing}", pd.DataFrame(rows), 2)


if __name__ == "__main__":
    main()
