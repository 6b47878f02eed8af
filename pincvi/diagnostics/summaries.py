"""Mean mastery of a sample and its groups, from plausible values, with standard errors by replication."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.calibration import options
from pincvi.calibration.plausible import Imputer
from pincvi.calibration.result import Fit, require_fit
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import in_order
from pincvi.data.responses.persons import Column, Facts
from pincvi.errors import InputError

EVERYONE = "(all)"
_RANDOM_CLUSTERS = 2000  # that people sampled one by one are dealt into


def summarise(
    fit: Fit,
    responses: TableLike,
    *,
    group: Column | None = None,
    weights: Column | None = None,
    counts: Column | None = None,
    cluster: Column | None = None,
    jackknife: tuple[Column, Column] | None = None,
    replicates: Sequence[Column] | pd.DataFrame | None = None,
    replicate_factor: float | None = None,
    persons: TableLike | None = None,
    count: int = 20,
    seed: int = 0,
    allow_subset: bool = False,
) -> pd.DataFrame:
    """Estimates the mean mastery of a sample and of its groups, with standard errors that follow the survey's design.

    Each group's population is estimated with the items held, and its mean is that of plausible values. The sampling
    variance comes from one of ``cluster``, ``jackknife`` and ``replicates``. Without any, people count as independent.

    Args:
        fit: The fit whose items are held.
        responses: The responses of any people, as in :meth:`Fit.score <pincvi.Fit.score>`.
        group: Each person's group, whether or not the fit had groups. Like the other columns, it is given as in
            :func:`~pincvi.fit`.
        weights: Each person's sampling weight.
        counts: How many people each row stands for.
        cluster: Each person's cluster. Each replicate drops one cluster.
        jackknife: Two columns, of each person's zone and of their half of it as 0 or 1. Each replicate doubles half 1
            of one zone, and drops its half 0.
        replicates: A list of columns of replicate weights, or a DataFrame of them.
        replicate_factor: The factor on the sum of the replicates' squared deviations. For ``jackknife`` it is 1 by
            default. It must be given for ``replicates``, such as 0.05 for 80 replicates by Fay's method at 0.5.
        persons: A table by person id that holds the columns named.
        count: The number of plausible values for each person, from 2 to 200.
        seed: The seed of the plausible values.
        allow_subset: As in :meth:`Fit.score <pincvi.Fit.score>`.

    Returns:
        A table by group and attribute, in which the group "(all)" is everyone. Its columns are ``people``, ``mean``,
        ``se`` and ``sampling_se``. The last comes from the replicates, and ``se`` adds the calibration's error and the
        noise of the plausible values. With groups it also has the ``difference`` from the reference group, and
        ``difference_se``. The reference is the fit's own if it is among them, and otherwise the first in order of
        label.

    Examples:
        >>> design = {"weights": "weight", "jackknife": ("zone", "half"), "persons": persons}
        >>> list(pincvi.summarise(pincvi.load("dina.pincvi"), responses, group="female", **design))
        ['people', 'mean', 'se', 'sampling_se', 'difference', 'difference_se']
    """
    contents, sources = require_fit(fit)._contents, {"group": group, "weight": weights, "count": counts}
    known = contents.design.counted(sources | _replication(cluster, jackknife, replicates, replicate_factor), persons)
    imputer = Imputer(fit, responses, known, allow_subset, options.count(count, 2), seed)
    groups, cells, parts = imputer.groups, dict[str, int](), list[pd.DataFrame]()
    for piece in imputer.pieces():
        terms = imputer.values(piece), imputer.means_by_draw(piece), imputer.influence(piece)[:, None]
        added = _sums(np.concatenate(terms, 1), piece.facts, piece.groups, cells, imputer.rng)
        parts = [pd.concat([*parts, *added]).groupby(level=[0, 1]).sum()]
    sums = parts[0].unstack(fill_value=0.0)
    present = list(sums[0].columns) if group is not None else []
    totals = sums.to_numpy().reshape(len(sums), len(parts[0].columns), -1).swapaxes(1, 2)  # (cell, group, sum)
    totals = np.concatenate([totals.sum(1, keepdims=True), totals[:, : len(present)]], 1)

    whole, factor = totals[0], 1.0 if replicate_factor is None else replicate_factor
    if jackknife is not None:
        replicated = whole + totals[1:]
    elif replicates is not None:
        replicated = totals[1:]
    else:
        replicated, factor = whole - totals[1:], 1 - 1 / (len(totals) - 1)
    if len(replicated) < 2 or not (whole[:, 1] > 0).all():
        raise InputError(
            "A summary needs two or more clusters or replicates, and some weight in every group. Check them."
        )
    labels = [EVERYONE, *(list(groups)[number] for number in present)]
    reference = contents.design.groups[contents.design.reference] if contents.design.groups else None
    order = [0, *sorted(range(1, len(labels)), key=lambda row: in_order(labels[row]))]
    base = labels.index(reference) if reference in labels else order[min(1, len(present))]
    means = _means(np.concatenate([whole[None], replicated]), len(imputer.names))
    mean, se, sampling = _combine(means, factor)
    difference, difference_se, _ = _combine(means - means[:, base : base + 1], factor)
    columns = {
        "people": whole[:, :1].astype(int) + np.zeros_like(mean, int),
        "mean": mean,
        "se": se,
        "sampling_se": sampling,
    }
    if present:
        difference[0] = difference_se[0] = np.nan
        columns |= {"difference": difference, "difference_se": difference_se}
    index = pd.MultiIndex.from_product([[labels[row] for row in order], imputer.names], names=["group", "attribute"])
    return pd.DataFrame({name: column[order].ravel() for name, column in columns.items()}, index)


def _replication(
    cluster: Column | None,
    jackknife: tuple[Column, Column] | None,
    replicates: Sequence[Column] | pd.DataFrame | None,
    factor: float | None,
) -> dict[str, Column | None]:
    """The columns that the sampling variance needs, by role."""
    if sum(each is not None for each in (cluster, jackknife, replicates)) > 1:
        raise InputError("Give only one of clusters, jackknife zones and replicate weights.")
    if factor is not None and jackknife is None and replicates is None:
        raise InputError("A replicate factor is given, but no replicates. Leave it out.")
    if (factor is not None or replicates is not None) and not (isinstance(factor, Real) and 0 < factor < np.inf):
        raise InputError(
            f"The replicate factor is {factor!r}. Give what multiplies the sum of squared deviations: 1 for a paired "
            "jackknife, (R − 1) / R for a delete-one jackknife of R replicates, or 4 / R for Fay's method at 0.5."
        )
    if jackknife is not None:
        if not isinstance(jackknife, list | tuple) or len(jackknife) != 2:
            raise InputError("`jackknife` takes two columns: each person's zone, and their half of it as 0 or 1.")
        return dict(zip(("zone", "half"), jackknife, strict=True))
    if replicates is None:
        return {"cluster": cluster}
    each = [column for _, column in replicates.items()] if isinstance(replicates, pd.DataFrame) else replicates
    each = list(each.T) if isinstance(each, np.ndarray) else [each] if isinstance(each, str) else each
    return {f"replicate weight {number}": column for number, column in enumerate(each, 1)}


def _sums(
    values: NDArray[np.float64],
    facts: Facts,
    groups: NDArray[np.int64],
    cells: dict[str, int],
    rng: np.random.Generator,
) -> list[pd.DataFrame]:
    """By cell and group: the people, their weight, and their weighted values. Cell −1 is everyone."""
    ones = np.ones(len(values))
    weight, terms = facts.weights(), values.reshape(len(values), -1)

    def add(cell: NDArray[np.int64] | int, weight: NDArray[np.float64]) -> pd.DataFrame:
        table = pd.DataFrame(np.column_stack([ones, weight, weight[:, None] * terms]))
        return table.groupby([np.broadcast_to(cell, len(ones)), groups]).sum()

    if "zone" in facts.by_role:
        half = facts.numbers("half", 1)
        if (half % 1).any():
            raise InputError("A jackknife half is a fraction. Give 0 or 1.")
        others = [add(facts.numbered("zone", cells), weight * (2 * half - 1))]
    elif replicates := [role for role in facts.by_role if role.startswith("replicate")]:
        others = [add(number, facts.numbers(role)) for number, role in enumerate(replicates)]
    elif "cluster" in facts.by_role:
        others = [add(facts.numbered("cluster", cells), weight)]
    else:
        others = [add(rng.integers(_RANDOM_CLUSTERS, size=len(ones)), weight)]
    return [add(-1, weight), *others]


def _means(sums: NDArray[np.float64], quantities: int) -> NDArray[np.float64]:
    """(replicate, group, value, quantity), the whole sample first. A group that a replicate drops has NaN there."""
    weight = np.where(sums[..., 1:2] > 1e-9 * sums[:1, :, 1:2], sums[..., 1:2], np.nan)
    return (sums[..., 2:] / weight).reshape(*sums.shape[:2], -1, quantities)


def _combine(means: NDArray[np.float64], factor: float) -> tuple[NDArray[np.float64], ...]:
    """The estimate (group, quantity), its standard error, and the sampling part of that.

    The values are the plausible ones, as many means under draws of the items, and the influence function. Replicating
    the last allows for the population's being estimated anew. Plausible values are shrunk towards one estimate of it,
    so their replicates would miss most of the variance between clusters.
    """
    plausible, by_draw = np.split(means[0, :, :-1], 2, 1)
    sampling = factor * np.square(means[1:, :, -1] - means[0, :, -1]).sum(0)
    others = by_draw.var(1, ddof=1) + plausible.var(1, ddof=1) / plausible.shape[1]
    return plausible.mean(1), np.sqrt(sampling + others), np.sqrt(sampling)
