"""The global parameters' posterior, under the names of the items and attributes."""

from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pincvi.calibration.contents import Contents
from pincvi.data.q.matrix import QMatrix
from pincvi.guides.low_rank import BlockLowRankNormal
from pincvi.models.populations.saturated import profile_name
from pincvi.models.program import Program
from pincvi.models.sites import Site
from pincvi.models.traced import TracedLayout

if TYPE_CHECKING:
    import xarray

_INTERVAL_DRAWS = 2**14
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
    """The items' parameters, and then each member's, which is a group's or nobody's; or a program's own sites."""
    if isinstance(layout := members[0][0].layout, TracedLayout):
        return [_of_site(site, q) for site in layout.reported]
    items = [Vector(name, None, "item", [(item,) for item in q.items]) for name in ("slip", "guess")]
    corners = members[0][0].corners
    named = [(q.items[item], profile_name(q.attributes[each] for each in own)) for item, own in corners.listed]
    items += [Vector("height", None, "corner", list(named[: corners.size]))] * bool(corners.size)
    return items + [
        Vector(name, group, *program.population.labels(name, q.attributes))
        for program, group in members
        for name in program.population_priors()
    ]


def _of_site(site: Site, q: QMatrix) -> Vector:
    """An axis as long as the items or the attributes takes their names, and any other is numbered from 0."""
    known = {len(q.attributes): ("attribute", q.attributes), len(q.items): ("item", q.items)}
    known = known if len(known) > 1 or len(q.items) == 1 else {}  # with as many of each, nothing tells them apart
    axes = [known.get(size, (f"{site.name}_entry", list(map(str, range(size))))) for size in site.shape]
    entries = [
        entry if len(entry) < 3 else (entry[0], ",".join(entry[1:])) for entry in product(*(each for _, each in axes))
    ]
    return Vector(site.name, None, axes[0][0] if len(axes) == 1 else f"{site.name}_entry", entries)


def parameter_index(named: list[Vector]) -> pd.Index:
    """Names such as slip[E1]."""
    names = (vector.name + f"[{label}]" * bool(label) for vector in named for label in vector.labels)
    return pd.Index(list(names), name="parameter")


def items(contents: Contents) -> pd.DataFrame:
    named, mean, sd = _reported(contents)
    columns = {
        name + ending: values[places]
        for name, places in _by_item(named).items()
        for ending, values in (("", mean), ("_sd", sd))
    }
    return pd.DataFrame(columns, contents.q.item_index())


def item_intervals(contents: Contents, tails: tuple[float, float]) -> pd.DataFrame:
    source, places = contents.calibration.posterior, _by_item(_reported(contents)[0])
    if not places:
        return items(contents)
    if isinstance(source, BlockLowRankNormal):
        parts = source.item_draws()
    else:
        draws = source.sample(_INTERVAL_DRAWS, np.random.default_rng(0))
        parts = iter([torch.stack([draws[:, each] for each in places.values()], 1)])
    bounds = np.concatenate([np.quantile(part.cpu().numpy(), tails, axis=0).T for part in parts])
    columns = [f"{name}_{end}" for name in places for end in ("lower", "upper")]
    return pd.DataFrame(bounds.reshape(len(bounds), -1), contents.q.item_index(), columns)


def _by_item(named: list[Vector]) -> dict[str, slice]:
    """The places of the vectors that have an entry for each item."""
    ends = pairwise(accumulate((len(each.entries) for each in named), initial=0))
    return {each.name: slice(*places) for each, places in zip(named, ends, strict=True) if each.axis == "item"}


def parameters(contents: Contents) -> pd.DataFrame:
    named, mean, sd = _reported(contents)
    table = pd.DataFrame({"mean": mean, "sd": sd}, parameter_index(named), copy=True)
    for name, values in contents.calibration.nuts.mixing.items() if contents.calibration.nuts else ():
        table[name] = np.pad(values, (0, len(table) - len(values)), constant_values=np.nan)
    return table


def population(contents: Contents) -> pd.DataFrame:
    named, mean, sd = _reported(contents)
    entries = [(each, entry) for each in named for entry in each.entries]
    rows = [
        (each.parameter, *(*entry, None, None)[:2], each.group, *values)
        for (each, entry), *values in zip(entries, mean, sd, strict=True)
        if each.axis not in ("item", "corner")
    ]
    frame = pd.DataFrame(rows, columns=["parameter", "attribute", "other", "group", "mean", "sd"])
    return frame.astype({"mean": float, "sd": float})


def datatree(contents: Contents) -> "xarray.DataTree":
    """Laid out as ArviZ expects."""
    import xarray  # slow to import, and seldom needed

    calibration, (named, mean, _) = contents.calibration, _reported(contents)
    diverging: Tensor | None = None
    if calibration.study is None and calibration.chains is not None:
        draws, diverging = calibration.chains.draws, calibration.chains.diverging
    else:
        source = calibration.study.posterior if calibration.study else calibration.guide
        count = min(_EXPORTED_DRAWS, _EXPORTED_VALUES // len(mean) // 4 * 4)
        draws = source.sample(2 * count, np.random.default_rng(0))[::2, : len(mean)].unflatten(0, (4, -1))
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
