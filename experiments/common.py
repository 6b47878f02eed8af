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


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def rms(errors: object) -> float:
    return float(np.sqrt(np.mean(np.square(np.asarray(errors, float)))))


def report(title: str, table: pd.DataFrame, digits: int = 4) -> None:
    machine = f"{platform.machine()}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    print(f"\n{title} ({machine})\n{table.round(digits).to_string(index=False)}", flush=True)
