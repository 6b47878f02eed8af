"""Reading a million examinees' answers to 30 items from CSV, beside pyarrow.

python experiments/reading.py
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from common import report, timed

from pincvi import Coding
from pincvi.calibration.simulation import paper_q
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.coding import Coder
from pincvi.data.responses.reader import Reader

PEOPLE, RUNS = 1_000_000, 15


def main() -> None:
    q, rng, rows = read_q(paper_q()), np.random.default_rng(0), []
    tables = {
        "1 and 0": (["0", "1"], Coding()),
        "a tenth blank": ([*"000001111", ""], Coding()),
        "raw answers, with a key": ([*"abcdM"], Coding(key=15 * "ad", omitted="M")),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "responses.csv"
        for name, (cells, coding) in tables.items():
            columns = {item: pa.array(cells).take(rng.integers(len(cells), size=PEOPLE)) for item in q.items}
            pyarrow.csv.write_csv(
                pa.table({"id": np.arange(PEOPLE), **columns}), path, pyarrow.csv.WriteOptions(quoting_style="none")
            )
            reader = Reader(q, "the Q-matrix", "", (), Coder(coding, "scoring"))
            ours, theirs = np.median(
                [[timed(read, path)[1] for read in (reader.read, pyarrow.csv.read_csv)] for _ in range(RUNS)], 0
            )
            rows.append({"cells": name, "seconds": ours, "read_csv": theirs, "ratio": ours / theirs})
    report(f"The median of {RUNS} runs", pd.DataFrame(rows), 2)


if __name__ == "__main__":
    main()
