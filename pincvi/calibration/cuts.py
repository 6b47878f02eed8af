"""The cuts that turn mastery into a class."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data.names import listing
from pincvi.errors import InputError

Pair = Sequence[float]
CutsLike: TypeAlias = Pair | Mapping[str, Pair] | pd.DataFrame

DEFAULT_CUTS = (0.4, 0.6)
CLASSES = pd.CategoricalDtype(["non-master", "undecided", "master"], ordered=True)


def read_cuts(
    cuts: CutsLike, attributes: Sequence[str], current: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Lower and upper cuts (2, attribute). Attributes that a mapping leaves out keep their `current` ones."""
    table = np.tile(np.array(DEFAULT_CUTS)[:, None], len(attributes)) if current is None else current.copy()
    if isinstance(cuts, pd.DataFrame):
        cuts = {str(name): list(row) for name, row in cuts.iterrows()}
    for name, pair in (cuts if isinstance(cuts, Mapping) else dict.fromkeys(attributes, cuts)).items():
        if str(name) not in attributes:
            raise InputError(f"Cuts are given for {name!r}, which is no attribute. Choose from {listing(attributes)}.")
        try:
            lower, upper = np.asarray(pair, float).reshape(2)
        except (TypeError, ValueError):
            lower = upper = np.nan
        if not 0 < lower <= upper < 1:
            raise InputError(
                f"The cuts for {name!r} are {pair!r}. Give a lower and an upper cut between 0 and 1, as in 0.4, 0.6."
            )
        table[:, attributes.index(str(name))] = lower, upper
    return table
