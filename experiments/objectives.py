"""Objectives and guides on ECPE, against MCMC and exact integration.

    python experiments/objectives.py [--seeds 0] [--models pinc ho-pinc]

Each result is kept under experiments/results/, so an interrupted run resumes. Delete that folder after changing
the library.
"""

import argparse
import itertools
import re
import warnings
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import torch
from accuracy import parameter_errors
from common import MODELS, ecpe_reference, kept, real_data, report, rms, timed

import pincvi
from pincvi.inference.stages.uncertainty import Uncertainty

STEPS = 4000
PEOPLE = 500  # whose gaps are measured
VARIANTS = {
    "elbo, 1 particle": {"objective": "elbo", "steps": STEPS},
    "iwae, 16 particles": {"objective": "iwae", "steps": STEPS},
    "wake, 16 particles": {"objective": "wake", "steps": STEPS},
    "default, linear encoder": {},
    "default, stopped before HMC": {},
    "default": {},
}


def fitted(model: str, variant: str, seed: int) -> pincvi.Fit:
    responses, q = real_data("ecpe")
    options = dict(VARIANTS[variant])
    if "linear" in variant:
        torch.manual_seed(seed)
        options["encoder"] = torch.nn.Linear(len(q), 2 * (q.shape[1] + (model == "ho-pinc")))
    # A fit goes on to HMC whenever its Gaussian falls short, and has no option against it.
    gaussian = mock.patch.object(Uncertainty, "_chains", return_value=None)
    with warnings.catch_warnings(action="ignore"), gaussian if "stopped before HMC" in variant else nullcontext():
        return pincvi.fit(responses, q, model=model, seed=seed, **options)


def measure(model: str, variant: str, seed: int) -> dict[str, np.ndarray]:
    responses, q = real_data("ecpe")
    fit, seconds = timed(fitted, model, variant, seed)
    mcmc, people = ecpe_reference(model)
    errors = parameter_errors(fit.parameters, mcmc)
    gaps, weights = (check(fit, responses[:PEOPLE]) for check in (pincvi.inference_gaps, pincvi.importance_diagnostics))
    return {
        "seconds": seconds,
        "converged": fit.converged,
        **{name: errors[name] for name in ("max |z|", "rms z", "least SD ratio")},
        "mastery RMSE": rms(fit.score(responses, method="amortized").mean - people[q.columns]),
        **gaps[["approximation_gap", "amortization_gap"]].mean(),
        "median ESS": weights["ess"].median(),
        "median k": weights["pareto_k"].median(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    rows = []
    for model, variant, seed in itertools.product(options.models, VARIANTS, options.seeds):
        name = re.sub(r"\W+", "_", f"objectives {model} {variant} {seed}")
        figures = kept(name, partial(measure, model, variant, seed))
        rows.append({"model": model, "variant": variant, **{name: float(value) for name, value in figures.items()}})
    report("Means over seeds", pd.DataFrame(rows).groupby(["model", "variant"], sort=False).mean().reset_index())


if __name__ == "__main__":
    main()
