"""Mean mastery of a sample and its groups, from plausible values, with standard errors by replication."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from pincvi.calibration import options
from pincvi.calibration.design import Design
from pincvi.calibration.examinees import Examinees, Piece, estimating
from pincvi.calibration.plausible import Imputer, quantities
from pincvi.calibration.result import Fit, require_fit
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import in_order
from pincvi.data.responses.covariates import Covariates, CovariatesLike
from pincvi.data.responses.persons import Column
from pincvi.statistics.populations.estimation import Estimate, Statistic
from pincvi.surveys.replication import Estimates, Replication, influence, spread

EVERYONE = "(all)"
_TYPICAL = 1024  # people of a group, whose covariates stand for all in its standard errors
_CHUNK = 2**12


@estimating
def summarise(
    fit: Fit,
    responses: TableLike,
    *,
    group: Column | None = None,
    covariates: CovariatesLike | None = None,
    categorical: Sequence[str] = (),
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
        covariates: The conditioning model of the plausible values, as in :func:`~pincvi.regress`. The groups then
            share one population, in which each has its own mean.
        categorical: As in :func:`~pincvi.regress`.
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
    contents, replication = require_fit(fit)._contents, Replication(cluster, jackknife, replicates, replicate_factor)
    conditioning, sources = (
        Covariates(covariates, categorical, group is not None),
        {"group": group, "weight": weights, "count": counts},
    )
    known = contents.design.counted(sources | replication.roles | conditioning.sources, persons)
    imputer = Imputer(fit, responses, known, conditioning, allow_subset, options.count(count, 2), seed)
    examinees, names = imputer.examinees, quantities(fit)
    statistics = _means(imputer.estimates, examinees, imputer.rng)
    plausible = np.zeros((len(statistics), count, len(names)))
    for piece in examinees.pieces():
        shares = piece.facts.weights() / examinees.weights[piece.groups]
        np.add.at(plausible, piece.groups, imputer.values(piece) * shares[:, None, None])
    by_draw = np.stack([each.by_draw.cpu().numpy() for each in statistics])
    plausible, by_draw = (
        np.concatenate([np.average(each, 0, examinees.weights)[None], each]).swapaxes(0, 1)
        for each in (plausible, by_draw)
    )
    # Plausible values are shrunk towards one estimate of the population, so their own replicates would miss most of
    # the variance between clusters. The influence function allows for its being estimated anew.
    sampling = replication.deviations(examinees, partial(_linearised, statistics, examinees), imputer.rng)
    mean, others = plausible.mean(0), [spread(by_draw), spread(plausible) / np.sqrt(count)]
    found = Estimates(mean, np.concatenate([sampling, *others]), 0 * mean)
    table = by_group(
        found, [EVERYONE, *examinees.groups], [examinees.sizes.sum(), *examinees.sizes], names, contents.design
    )
    rows = [[EVERYONE, *examinees.groups].index(label) for label in table.index.unique(0)]
    table.insert(3, "sampling_se", np.sqrt(np.square(sampling).sum(0))[rows].ravel())
    return table


def by_group(
    found: Estimates, labels: list[str], sizes: Sequence[float], names: Sequence[str], design: Design
) -> pd.DataFrame:
    """A row for each group and name. The first label is everyone's, and the reference is the fit's if it can be."""
    order = [0, *sorted(range(1, len(labels)), key=lambda row: in_order(labels[row]))]
    columns = {"people": np.array(sizes, int)[:, None].repeat(len(names), 1), "mean": found.value, "se": found.se}
    if len(labels) > 1:
        reference = design.groups[design.reference] if design.groups else None
        difference = found.less(labels.index(reference) if reference in labels else order[1])
        own = np.where(np.arange(len(found.value)) > 0, 1, np.nan)[:, None]
        columns |= {"difference": own * difference.value, "difference_se": own * difference.se}
    index = pd.MultiIndex.from_product([[labels[row] for row in order], names], names=["group", "attribute"])
    return pd.DataFrame({name: column[order].ravel() for name, column in columns.items()}, index)


def _means(estimates: list[Estimate], examinees: Examinees, rng: np.random.Generator) -> list[Statistic]:
    """Each group's mean mastery."""
    held = estimates[0].held
    if examinees.design is None:
        return [each.of(lambda at: held.means(held.values(at))[0]) for each in estimates]
    parts = []
    for piece in examinees.pieces():
        chosen = (rng.random(len(piece.groups)) * examinees.telling[piece.groups] < _TYPICAL) & piece.telling
        parts.append((piece.groups[chosen], piece.facts.weights()[chosen], examinees.design(piece.covariates[chosen])))
    groups, weights, terms = (
        torch.as_tensor(np.concatenate(each), device=held.items.device) for each in zip(*parts, strict=True)
    )

    def mean(own: Tensor, at: Tensor) -> Tensor:
        return weights[own] @ held.means(held.values(at, terms[own])) / weights[own].sum()

    return [each.of(partial(mean, groups == number)) for number, each in enumerate(estimates)]


def _linearised(statistics: list[Statistic], examinees: Examinees, piece: Piece) -> NDArray[np.float64]:
    """(person, quantity): the mean of people like each one, plus their influence on their own group's mean."""
    found, terms = statistics[0].estimate, examinees.rows(piece).covariates
    if examinees.design is None:
        means = torch.stack([each.value for each in statistics])[torch.as_tensor(piece.groups)]
    else:
        chunks = torch.as_tensor(terms, device=found.mode.device).split(_CHUNK)
        means = torch.cat([found.held.means(found.held.values(found.mode, each)) for each in chunks])
    return means.cpu().numpy() + influence(statistics, examinees, piece)
