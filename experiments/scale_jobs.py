"""What scale.py times. Each job runs in a process of its own, and prints its figures as JSON.

They run under the baseline's code too, so they use only what the first release had.
"""

import contextlib
import json
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import pincvi
from pincvi import cli

CHECKED = 1000  # people whose scores are compared with a reference

Row = dict[str, object]


def table(path: str) -> pd.DataFrame:
    return pd.read_csv(path, index_col=0) if path.endswith(".csv") else pd.read_parquet(path).set_index("id")


def fit(responses: str, q: str, model: str, seed: int, saved: str) -> Row:
    calibrate, given = pincvi.fit, (table(responses), table(q))
    start = time.perf_counter()
    result = calibrate(*given, model=model, seed=seed, progress=False)
    seconds = time.perf_counter() - start
    result.save(saved)
    return {"seconds": seconds}


def score(responses: str, saved: str, method: str, people: int, means: str) -> Row:
    """From a DataFrame; the best of a few runs.

    They take turns with the encoder's matrix products alone, on a block that stays in cache, of its best length.
    """
    result, frame = pincvi.load(saved), table(responses)[:people]
    first, second, last = result._scorer.encoder.network.weights
    np.save(means, result.score(frame, method=method).mean[:CHECKED])
    blocks, times, bare = [torch.ones(length, len(first)) for length in (1000, 4000)] * (method == "amortized"), [], []
    for _ in range(5 if blocks else 3):
        times.append(timeit.timeit(lambda: result.score(frame, method=method).mean, number=1))
        bare += [timeit.timeit(lambda x=x: x @ first @ second @ last, number=people // len(x)) for x in blocks]
    return {"seconds": min(times), "bare": min(bare, default=None)}


def score_one(responses: str, saved: str, means: str) -> Row:
    """The median time of one examinee, from an array."""
    result, found, times = pincvi.load(saved), [], []
    for row in table(responses)[: 3 * CHECKED].to_numpy():
        start = time.perf_counter()
        mean = result.score(row).mean
        times.append(time.perf_counter() - start)
        found.append(mean.to_numpy())
    np.save(means, np.concatenate(found[:CHECKED]))
    return {"seconds": np.median(times)}


def commands(responses: str, q: str, model: str, saved: str, scores: str) -> Row:
    """`pincvi fit`, and then `pincvi score`."""
    assert pincvi.fit  # imports it
    times = [time.perf_counter()]
    for arguments in (
        ["fit", responses, "--q", q, "--model", model, "--out", saved],
        ["score", saved, responses, "--out", scores],
    ):
        with contextlib.redirect_stdout(None), contextlib.redirect_stderr(None):
            cli.app(arguments, standalone_mode=False)
        times.append(time.perf_counter())
    return {"seconds": times[2] - times[0], "fitting": times[1] - times[0]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[name](*arguments) | {"package": str(Path(pincvi.__file__).parent)}))
