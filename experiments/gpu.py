"""The tests that need a GPU, then fitting and scoring on it, with accuracy and peak memory.

    python experiments/gpu.py [--people 10000000] [--device cuda]

It is stopped after ten minutes. `--device cpu` with fewer people tries the script itself.
"""

import argparse
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import MODELS, many_particle_means, report, rms, timed
from designs import Bank, item_errors

import pincvi
from pincvi.calibration.simulation import paper_q

TRUE = 0.1
CHECKED = 1000  # people whose scores are compared with a reference
LIMIT = 590  # seconds


def fastest(work: Callable[[], object], device: torch.device) -> float:
    def waited() -> None:
        work()
        torch.get_device_module(device).synchronize()

    return min(timed(waited)[1] for _ in range(4))


def peak(device: torch.device) -> float:
    return torch.cuda.max_memory_allocated(device) / 1e9 if device.type == "cuda" else np.nan


def form(model: str, people: int, device: torch.device) -> dict[str, object]:
    responses = pincvi.simulate(paper_q(), model=model, n=people, slip=TRUE, guess=TRUE, seed=1).responses
    fit, seconds = timed(pincvi.fit, responses, paper_q(), model=model, device=device)
    rows, first = responses.to_numpy(), responses[:CHECKED]
    signs, cuts = torch.tensor(2 * rows - 1, device=device), torch.tensor(fit.cuts.to_numpy().T, device=device)
    row = {"model": model, "backend": fit.provenance["plan"]["backend"], "seconds to fit": seconds}
    row["item error, rms SE"], reference = rms(item_errors(fit.items, TRUE)), many_particle_means(fit, first)
    for method in ("amortized", "auto", "refined"):
        row[f"{method}: M resident people a second"] = (
            people / 1e6 / fastest(partial(fit._scorer, signs, method, cuts), device)
        )
        row[f"{method}: mastery RMSE"] = rms(fit.score(first, method=method).mean - reference)
    row["from and to the host"] = people / 1e6 / fastest(lambda: fit.score(rows, method="amortized").mean, device)
    return row | {"device GB so far": peak(device)}


def bank(model: str, people: int, device: torch.device) -> dict[str, object]:
    drawn = Bank.simulate(model, people, 2000, 20, 50)
    fit, seconds = timed(pincvi.fit, drawn.responses, drawn.q, model=model, device=device)
    errors = rms(item_errors(fit.items, drawn.truth))
    return {"model": model, "seconds to fit": seconds, "item error, rms SE": errors, "device GB so far": peak(device)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--people", type=int, default=10**7)
    parser.add_argument("--device", type=torch.device, default="cuda")
    options = parser.parse_args()
    device, people = options.device, options.people
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU here.")
    signal.alarm(LIMIT)
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "cuda"], cwd=Path(__file__).parents[1])
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    for model in MODELS:  # loads the kernels
        pincvi.fit(pincvi.simulate(paper_q(), model=model, n=2000).responses, paper_q(), model=model, device=device)
    report(
        f"{people:,} × 30, K = 5, on {name}",
        pd.DataFrame(form(model, people, device) for model in MODELS).T.reset_index(),
    )
    takers = min(people, 200_000)
    report(f"{takers:,} × 50 of 2,000, K = 20", pd.DataFrame(bank(model, takers, device) for model in MODELS))
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
