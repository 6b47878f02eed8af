"""The global parameters' posterior, under the names of the items and attributes."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from torch import Tensor

from pincvi.data.qmatrix import QMatrix
from pincvi.models.program import Program

if TYPE_CHECKING:
    import xarray


def axes(program: Program, q: QMatrix) -> dict[str, tuple[str, list[str]]]:
    """For each vector of parameters, in their flat order: what its entries belong to, and their names."""
    items = "item", list(q.items)
    population = program.population.priors(program.q.new_ones(program.attributes))
    return {"slip": items, "guess": items, **dict.fromkeys(population, program.population.labels(q.attributes))}


def parameter_index(program: Program, q: QMatrix) -> pd.Index:
    """Names such as slip[E1]."""
    names = [f"{name}[{label}]" for name, (_, labels) in axes(program, q).items() for label in labels]
    return pd.Index(names, name="parameter")


def datatree(program: Program, q: QMatrix, draws: Tensor, diverging: Tensor | None) -> "xarray.DataTree":
    """`draws` (chain, draw, parameter), laid out as ArviZ expects."""
    import xarray  # slow to import, and seldom needed

    named = axes(program, q)
    parts = draws.cpu().split([len(labels) for _, labels in named.values()], -1)
    steps = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}
    variables = {
        name: ((*steps, axis), part.numpy().copy())
        for (name, (axis, _)), part in zip(named.items(), parts, strict=True)
    }
    groups = {"posterior": xarray.Dataset(variables, steps | dict(named.values()))}
    if diverging is not None:
        groups["sample_stats"] = xarray.Dataset({"diverging": (tuple(steps), diverging.cpu().numpy().copy())}, steps)
    return xarray.DataTree.from_dict(groups)
