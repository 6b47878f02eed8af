"""What the experiments share: real data, references and printing."""

import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import torch

import pincvi
from pincvi.data.output.destinations import whole_file
from pincvi.inference.integrators.grid import ExactPosterior
from pincvi.inference.integrators.importance import SampledPosterior

MODELS = ("pinc", "ho-pinc")
RESULTS = Path(__file__).parent / "results"

T = TypeVar("T")


def data_folder() -> Path:
    if "PINCVI_DATA" not in os.environ:
        sys.exit("Set PINCVI_DATA to the folder of real data sets; CONTRIBUTING.md describes it.")
    return Path(os.environ["PINCVI_DATA"])


def real_data(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    responses, q = (pd.read_csv(data_folder() / name / f"{part}.csv", index_col=0) for part in ("responses", "q"))
    return responses, q


def ecpe_reference(model: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """MCMC's posterior means and SDs: of the parameters, and of each person's mastery."""
    folder = data_folder().parent / "reference"
    parameters, people = (
        pd.read_csv(folder / f"ecpe_{model}_{part}.csv", index_col=0) for part in ("parameters", "persons")
    )
    return parameters, people


def many_particle_means(fit: pincvi.Fit, responses: pd.DataFrame) -> np.ndarray:
    """Mastery under 256 fresh draws of the item parameters, with 256 particles each, or every profile."""
    calibration, rng = fit._contents.calibration, np.random.default_rng(0)
    program = calibration.scorer.program
    points = program.points(2**16, 1, rng)
    draws = calibration.posterior.sample(256, rng)
    if program.population.binary:
        posterior = ExactPosterior(program, calibration.scorer.grid, draws)
    else:
        posterior = SampledPosterior(program, calibration.scorer.encoder, draws, points)
    signs = torch.tensor((2 * responses - 1).fillna(0).to_numpy(np.int8), device=program.device)
    parts = signs.split(1 if program.items > 100 else len(signs))  # together, people would meet each other's items
    return torch.cat([posterior(part)[0] for part in parts])[:, : program.attributes].cpu().numpy()


def kept(name: str, work: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The result of `work`, which runs only if no earlier run left it under experiments/results/."""
    path = RESULTS / f"{name}.npz"
    if not path.exists():
        results = work()
        RESULTS.mkdir(exist_ok=True)
        with whole_file(path) as file:
            np.savez(file, **results)
        print(f"Finished {name}", file=sys.stderr, flush=True)
    with np.load(path) as file:
        return dict(file)


def timed(work: Callable[..., T], *arguments: object, **options: object) -> tuple[T, float]:
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def rms(errors: object) -> float:
    return float(np.sqrt(np.mean(np.square(np.asarray(errors, float)))))


def report(title: str, table: pd.DataFrame, digits: int = 4) -> None:
    machine = f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    print(f"\n{title} ({machine})\n{table.round(digits).to_string(index=False)}", flush=True)
