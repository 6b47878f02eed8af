"""A small test, and a way to read files as `fit` does."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pincvi import Coding, InputWarning, Source
from pincvi.data.q.matrix import read_q
from pincvi.data.responses.coding import Coder
from pincvi.data.responses.reader import Reader
from pincvi.data.signs import as_dense

ITEMS = [f"T{number}" for number in range(1, 7)]
Q = pd.DataFrame(2 * [[1, 0], [0, 1], [1, 1]], pd.Index(ITEMS, name="item"), ["ratio", "area"])
# Fourteen different patterns, each with right and wrong answers.
TABLE = pd.DataFrame(
    (np.arange(5, 61, 4)[:, None] + np.arange(14)[:, None] % 3) >> np.arange(6) & 1,
    pd.Index([f"p{number:02}" for number in range(14)], name="id"),
    ITEMS,
)
NAMES = [f"{first} {last}" for first in ("Ann", "Bo", "Cy", "Dee", "Ed", "Flo", "Gus") for last in ("Li", "Okafor")]
LONG = TABLE.reset_index().melt("id", var_name="item", value_name="response")


@dataclass
class Read:
    table: pd.DataFrame  # 1, 0 and NaN, by id as text
    q: pd.DataFrame
    kept: dict
    warned: str
    said: str  # what `check` lists

    def is_(self, clean):
        same_people = self.table.index.tolist() == list(map(str, clean.index))
        return same_people and np.array_equal(self.table, clean.astype(float), equal_nan=True)


def read(responses, q=Q, coding=None, **options):
    source, coder = Source(responses, **options), Coder(coding or Coding(), "scoring")
    with warnings.catch_warnings(record=True, action="always", category=InputWarning) as caught:
        found = Reader(read_q(q, source), "the Q-matrix", "Add it.", (), coder).read(source)
    signs = as_dense(found.signs)
    table = pd.DataFrame(np.where(signs, signs > 0, np.nan), list(map(str, found.people)), found.q.items)
    kept = {name: column.tolist() for name, column in found.kept_columns().items()}
    return Read(table, found.q.to_frame(), kept, " ".join(str(each.message) for each in caught), " ".join(found.notes))


def saved(content, name="r.csv"):
    """In the working folder."""
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def with_rows(table, top=(), bottom=(), **options):
    header, *rows = table.to_csv(**options).splitlines()
    return saved("\n".join([header, *top, *rows, *bottom, ""]))
