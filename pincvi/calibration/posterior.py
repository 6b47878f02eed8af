"""The global parameters' posterior, under the names of the items and attributes."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from pincvi.calibration.storage import Contents
from pincvi.data.q.matrix import QMatrix
from pincvi.models.program import Program

if TYPE_CHECKING:
    import xarray

_EXPORTED_DRAWS = 4000
_EXPORTED_VALUES = 2**24  # a large bank has fewer draws


class Vector(NamedTuple):
    """A run of the flat parameters."""

    parameter: str
    group: str | None
    axis: str  # what its entries belong to
    entries: list[tuple[str, ...]]  # the one or two names of each

    @property
    def name(self) -> str:
        return self.parameter if self.group is None else f"{self.parameter}|{self.group.replace('/', '∕')}"

    @property
    def labels(self) -> list[str]:
        return [",".join(entry) for entry in self.entries]


def vectors(q: QMatrix, members: list[tuple[Program, str | None]]) -> list[Vector]:
    """Slip, guess, and then the parameters of each member, which is a group's or nobody's."""
    items = [Vector(name, None, "item", [(item,) for item in q.items]) for name in ("slip", "guess")]
    return items + [
        Vector(name, group, *program.population.labels(name, q.attributes))
        for program, group in members
        for name in program.population_priors()
    ]


def parameter_index(named: list[Vector]) -> pd.Index:
    """Names such as slip[E1]."""
    return pd.Index([f"{vector.name}[{label}]" for vector in named for label in vector.labels], name="parameter")


def parameters(contents: Contents) -> pd.DataFrame:
    named, mean, sd = _reported(contents)
    table = pd.DataFrame({"mean": mean, "sd": sd}, parameter_index(named), copy=True)
    for name, values in contents.calibration.chains.mixing.items() if contents.calibration.chains else ():
        table[name] = np.pad(values, (0, len(table) - len(values)), constant_values=np.nan)
    return table


def population(contents: Contents) -> pd.DataFrame:
    named, mean, sd = _reported(contents)
    rows = [(each.parameter, *(*entry, None)[:2], each.group) for each in named[2:] for entry in each.entries]
    own = slice(2 * len(contents.q.items), None)
    rows = [(*row, *values) for row, *values in zip(rows, mean[own], sd[own], strict=True)]
    frame = pd.DataFrame(rows, columns=["parameter", "attribute", "other", "group", "mean", "sd"])
    return frame.astype({"mean": float, "sd": float})


def datatree(contents: Contents) -> "xarray.DataTree":
    """Laid out as ArviZ expects."""
    import xarray  # slow to import, and seldom needed

    calibration, (named, mean, _) = contents.calibration, _reported(contents)
    diverging: Tensor | None = None
    if calibration.study is not None:
        draws = calibration.study.draws[::2, : len(mean)].double().unflatten(0, (4, -1))
    elif calibration.chains is not None:
        draws, diverging = calibration.chains.draws, calibration.chains.diverging
    else:
        count = min(_EXPORTED_DRAWS, _EXPORTED_VALUES // len(mean) // 4 * 4)
        draws = calibration.guide.sample(2 * count, np.random.default_rng(0))[::2].unflatten(0, (4, -1))
    parts = draws.cpu().split([len(each.entries) for each in named], -1)
    steps = {"chain": np.arange(draws.shape[0]), "draw": np.arange(draws.shape[1])}
    variables = {each.name: ((*steps, each.axis), part.numpy().copy()) for each, part in zip(named, parts, strict=True)}
    groups = {"posterior": xarray.Dataset(variables, steps | {each.axis: each.labels for each in named})}
    if diverging is not None:
        groups["sample_stats"] = xarray.Dataset({"diverging": (tuple(steps), diverging.cpu().numpy().copy())}, steps)
    return xarray.DataTree.from_dict(groups)


def _reported(contents: Contents) -> tuple[list[Vector], np.ndarray, np.ndarray]:
    """The vectors, means and SDs of the items and of this cohort's populations."""
    calibration, study = contents.calibration, contents.calibration.study
    members = study.joint.members if study else [calibration.scorer.program]
    named = vectors(contents.q, list(zip(members, [*contents.design.groups, None], strict=False)))
    size, source = sum(len(each.entries) for each in named), study or calibration
    return named, source.mean[:size].cpu().numpy(), source.sd[:size].cpu().numpy()
