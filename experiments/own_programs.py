"""Programs that are fitted by their traces: a user's own against exact answers, and the built-in ones against MCMC.

python experiments/own_programs.py
"""

import sys
import warnings
from pathlib import Path

import pandas as pd
from accuracy import parameter_errors
from common import ecpe_reference, real_data, report, rms, timed

import pincvi

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # which holds the programs, and their exact posteriors

from programs import OWN, Q

PEOPLE, CHECKED, SEEDS = 6000, 500, range(3)


def own(name: str) -> dict[str, object]:
    responses = OWN[name].responses(PEOPLE)
    fit, seconds = timed(pincvi.fit, responses, Q, model=pincvi.Model.from_pyro(OWN[name].program))
    exact = OWN[name].posterior(fit, responses[:CHECKED])[0]
    errors = {each: rms(fit.score(responses[:CHECKED], method=each).mean - exact) for each in ("auto", "refined")}
    return {
        "program": name,
        "converged": fit.converged,
        "seconds": seconds,
        "rms z": rms(OWN[name].errors(fit)),
    } | errors


def built_in(model: str, backend: str, seed: int) -> dict[str, object]:
    fit, seconds = timed(pincvi.fit, *real_data("ecpe"), model=model, backend=backend, seed=seed)
    errors = parameter_errors(fit.parameters, ecpe_reference(model)[0])
    return {"model": model, "backend": backend, "seed": seed, "converged": fit.converged, "seconds": seconds} | errors


def main() -> None:
    warnings.simplefilter("ignore", pincvi.FitWarning)
    report(f"{PEOPLE:,} simulated people, with a tenth of the answers missing", pd.DataFrame(map(own, OWN)))
    rows = [
        built_in(model, backend, seed)
        for model in ("pinc", "ho-pinc", "dina")
        for backend in ("pyro", "auto")
        for seed in SEEDS
    ]
    report("ECPE, against MCMC", pd.DataFrame(rows), 2)


if __name__ == "__main__":
    main()
