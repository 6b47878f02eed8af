"""Default fits against MCMC on ECPE, and against a many-particle reference on other real data.

python experiments/accuracy.py [--seeds 0 1 2 3 4] [--data ecpe fraction ...] [--models pinc ho-pinc]
"""

import argparse

import numpy as np
import pandas as pd
from common import MODELS, ecpe_reference, many_particle_means, real_data, report, rms, timed

import pincvi

DATA = ("ecpe", "fraction", "timss03_g8", "timss11_g4_aut", "roarpa")
BLANKED = (0.1, 0.3, 0.5, 0.7, 0.9)
REFERENCE_PEOPLE = 1000


def parameter_errors(ours: pd.DataFrame, mcmc: pd.DataFrame) -> dict[str, float]:
    ours = ours.loc[mcmc.index]
    z, ratio = (ours["mean"] - mcmc["mean"]) / mcmc["sd"], ours["sd"] / mcmc["sd"]
    return {
        "max |z|": z.abs().max(),
        "rms z": rms(z),
        "least SD ratio": ratio.min(),
        "median": ratio.median(),
        "most": ratio.max(),
    }


def against_mcmc(fit: pincvi.Fit, responses: pd.DataFrame, reference: str) -> dict[str, float]:
    mcmc, people = ecpe_reference(reference)
    figures = parameter_errors(fit.parameters, mcmc)
    for method in ("amortized", "refined", "exact"):
        figures[method] = rms(fit.score(responses, method=method).mean - people[fit.q.columns])
    return figures


def on_unseen_patterns(fit: pincvi.Fit, responses: pd.DataFrame) -> dict[str, float]:
    """The encoder against exact integration: the worst RMSE of any kind of row, and the largest error."""
    rng = np.random.default_rng(0)
    tables = [responses.mask(rng.random(responses.shape) < share) for share in BLANKED]
    tables.append(np.array([[0], [1]]).repeat(responses.shape[1], 1))
    errors = [fit.score(table, method="amortized").mean - fit.score(table, method="exact").mean for table in tables]
    return {"unseen RMSE": max(map(rms, errors)), "unseen max": max(error.abs().max(axis=None) for error in errors)}


def against_particles(fit: pincvi.Fit, responses: pd.DataFrame, count: int = REFERENCE_PEOPLE) -> dict[str, float]:
    people = responses.sample(min(count, len(responses)), random_state=0)
    reference = many_particle_means(fit, people)
    return {method: rms(fit.score(people, method=method).mean - reference) for method in ("amortized", "refined")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--data", nargs="+", default=DATA)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    for name in options.data:
        responses, q = real_data(name)
        rows = []
        for model in options.models:
            for seed in options.seeds:
                fit, seconds = timed(pincvi.fit, responses, q, model=model, seed=seed)
                if name == "ecpe":
                    figures = against_mcmc(fit, responses, model) | on_unseen_patterns(fit, responses)
                else:
                    figures = against_particles(fit, responses)
                rows.append({"model": model, "seed": seed, "seconds": seconds, "converged": fit.converged, **figures})
        report(name, pd.DataFrame(rows))


if __name__ == "__main__":
    main()
