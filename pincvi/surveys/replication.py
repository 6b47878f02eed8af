"""Standard errors that follow a survey's design, by replicating each person's influence on an estimate."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pincvi.calibration.by_group import for_each_group
from pincvi.calibration.examinees import Examinees, Piece
from pincvi.data.names import listing
from pincvi.data.responses.persons import Column, Facts
from pincvi.errors import FitWarning, InputError
from pincvi.statistics.populations.estimation import Statistic

CALIBRATION_DRAWS = 512  # of the items; they give the calibration's part of a standard error to within 3%
_RANDOM_CLUSTERS = 2000  # that people sampled one by one are dealt into

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Estimates:
    """Of some groups. The squares of the `deviations`, which groups may share, add up to the rest of the variance."""

    value: Floats  # (group, entry)
    deviations: Floats  # (source, group, entry)
    own_variance: Floats  # (group, entry): what is independent between groups
    degrees: float = np.inf  # of freedom

    @property
    def se(self) -> Floats:
        return np.sqrt(np.square(self.deviations).sum(0) + self.own_variance)

    def entries(self, some: slice) -> "Estimates":
        return Estimates(self.value[:, some], self.deviations[..., some], self.own_variance[:, some], self.degrees)

    def beside(self, other: "Estimates") -> "Estimates":
        """These groups and then the `other`'s. Only the differences within each part have the right errors."""
        value, deviations, own = (
            np.concatenate([getattr(self, name), getattr(other, name)], -2)
            for name in ("value", "deviations", "own_variance")
        )
        return Estimates(value, deviations, own, self.degrees)

    def less(self, group: int) -> "Estimates":
        """The differences from that one."""
        value, deviations = (each - each[..., group : group + 1, :] for each in (self.value, self.deviations))
        others = np.arange(len(value))[:, None] != group
        return Estimates(value, deviations, others * (self.own_variance + self.own_variance[group]), self.degrees)


def spread(draws: Floats) -> Floats:
    """Deviations whose squares add up to the variance of `draws` (draw, ...)."""
    return (draws - draws.mean(0)) / np.sqrt(len(draws) - 1)


class Replication:
    """The arguments are those of `summarise`. `roles` are the columns that they name."""

    def __init__(
        self,
        cluster: Column | None,
        jackknife: tuple[Column, Column] | None,
        replicates: Sequence[Column] | pd.DataFrame | None,
        factor: float | None,
    ) -> None:
        self.roles = {
            role: each for role, each in _roles(cluster, jackknife, replicates, factor).items() if each is not None
        }
        self._factor, self._clustered = factor or 1.0, jackknife is None and replicates is None

    def estimates(
        self,
        statistics: Sequence[Statistic],
        examinees: Examinees,
        rng: np.random.Generator,
        factor: Floats | float = 1,
    ) -> Estimates:
        """The `statistics` are each group's, or else there is one of everyone's.

        People sampled one by one, with equal weights, need no replicates. The `factor` (entry,) scales those.
        """
        value, by_draw, variance, prior_variance = (
            np.stack([getattr(each, name).cpu().numpy() for each in statistics], -2)
            for name in ("value", "by_draw", "variance", "prior_variance")
        )
        if not (self.roles or examinees.weighted):
            return Estimates(value, spread(by_draw), variance)
        sampling = factor * self.deviations(examinees, lambda piece: influence(statistics, examinees, piece), rng)
        sampling = sampling[:, 1:] if len(statistics) > 1 else sampling[:, :1]
        return Estimates(
            value, np.concatenate([sampling, spread(by_draw)]), prior_variance, len(sampling) - self._clustered
        )

    def deviations(
        self, examinees: Examinees, values_of: Callable[[Piece], Floats], rng: np.random.Generator
    ) -> Floats:
        """(replicate, everyone and then each group, entry), of the weighted means of people's values (person, entry).

        Their squares add up to the sampling variance. A group that a replicate drops has NaN there.
        """
        groups, cells, sums = len(examinees.sizes), dict[str, int](), dict[int, Floats]()
        for piece in examinees.pieces():
            values = values_of(piece)
            terms = np.concatenate([np.ones((len(values), 1)), values], 1)
            for cell, weight in _cells(piece.facts, cells, rng):
                present, place = np.unique(cell, return_inverse=True)
                entries = weight, (place * groups + piece.groups, np.arange(len(weight)))
                added = sparse.coo_array(entries, (len(present) * groups, len(weight))) @ terms
                for number, each in zip(present.tolist(), added.reshape(len(present), groups, -1), strict=True):
                    sums[number] = sums.get(number, 0) + each
        totals = np.stack([sums[number] for number in sorted(sums)])
        totals = np.concatenate([totals.sum(1, keepdims=True), totals], 1)
        whole, parts = totals[:1], totals[1:]
        if len(parts) < 2:
            raise InputError("Standard errors need two or more clusters or replicates. Check them.")
        replicated = whole - parts if self._clustered else whole + parts if "zone" in self.roles else parts
        weight = np.where(replicated[..., :1] > 1e-9 * whole[..., :1], replicated[..., :1], np.nan)
        if lone := [
            name for name, each in zip(examinees.groups, weight[:, 1:].T[0], strict=False) if np.isnan(each).any()
        ]:
            message = f"All of group {listing(lone)} is in one cluster or half of a zone, so it has no standard error."
            warnings.warn(message, FitWarning, stacklevel=2)
        factor = 1 - 1 / len(parts) if self._clustered else self._factor
        return np.sqrt(factor) * (replicated[..., 1:] / weight - whole[..., 1:] / whole[..., :1])


def influence(statistics: Sequence[Statistic], examinees: Examinees, piece: Piece) -> Floats:
    """(person, entry): each person's on their own group's statistic, or on the one of everyone's."""
    rows, weights = examinees.rows(piece), examinees.weights if len(statistics) > 1 else [examinees.weights.sum()]

    def of(number: int, people: NDArray[np.intp]) -> list[Floats]:
        return [statistics[number].influence(rows.of(people), weights[number]).cpu().numpy()]

    return for_each_group(of, piece.groups % len(statistics))[0]


def _cells(facts: Facts, known: dict[str, int], rng: np.random.Generator) -> Iterator[tuple[NDArray[np.int64], Floats]]:
    """Each person's cell and their weight in it, as often as they count. Cell −1 is everyone."""
    weight, ones = facts.weights(), np.ones(len(facts.people), np.int64)
    yield -ones, weight
    if "zone" in facts.by_role:
        half = facts.numbers("half", 1)
        if (half % 1).any():
            raise InputError("A jackknife half is a fraction. Give 0 or 1.")
        yield facts.numbered("zone", known), weight * (2 * half - 1)
    elif replicates := [role for role in facts.by_role if role.startswith("replicate")]:
        yield from ((number * ones, facts.numbers(role)) for number, role in enumerate(replicates))
    elif "cluster" in facts.by_role:
        yield facts.numbered("cluster", known), weight
    else:
        yield rng.integers(_RANDOM_CLUSTERS, size=len(ones)), weight


def _roles(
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
