"""Counting the people of a fit by weight, group and cluster, as their batches go by."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph

from pincvi.calibration.design import Design
from pincvi.calibration.linking import Link
from pincvi.data.names import as_among, in_order, listing
from pincvi.data.responses.batch import Responses
from pincvi.data.responses.persons import Facts
from pincvi.data.signs import tally
from pincvi.errors import InputError
from pincvi.inference.dataset import DataSet, Marks
from pincvi.inference.plan import SurveyDesign

MAX_GROUPS, MAX_CLUSTERS = 30, 100_000


@dataclass(frozen=True)
class SurveyOptions:
    """The options of a fit that concern its people."""

    columns: dict[str, str | None]  # as in `Design`
    reference: object
    link: Link | None
    cohort: object

    @property
    def plain(self) -> bool:
        return not self.columns.keys() - {"count"} and self.link is None

    @property
    def cohorts(self) -> tuple[str, ...]:
        earlier = self.link.cohorts if self.link else ()
        name = str(len(earlier) + 1 if self.cohort is None else self.cohort).strip()
        if name in earlier or not name:
            raise InputError(f"The cohort's name {name!r} is empty, or an earlier one's. Give it a name of its own.")
        return name, *earlier


class SurveyTally:
    """Turns each batch's facts into marks, and keeps what can be judged only once everyone is counted."""

    def __init__(self, items: int, setting: SurveyOptions) -> None:
        self._setting, self._cohorts = setting, setting.cohorts
        self._groups: dict[str, int] = {}  # in order of first appearance
        self._clusters: dict[str, int] = {}
        self._sizes = np.zeros(MAX_GROUPS, np.int64)
        self._taken = np.zeros((MAX_GROUPS, items), bool)  # by someone of the group who has any weight
        self._total, self._weighed = 0.0, 0

    def mark(self, batches: Iterable[tuple[Responses, Facts]]) -> Iterator[tuple[Responses, Marks | None]]:
        for batch, facts in batches:
            if self._setting.plain:
                yield batch, None
                continue
            none = np.zeros(len(batch.people), np.int64)
            weight = facts.weights()
            group, cluster = (
                _numbered(facts, role, known, most) if role in facts.by_role else none
                for role, known, most in (
                    ("group", self._groups, MAX_GROUPS),
                    ("cluster", self._clusters, MAX_CLUSTERS),
                )
            )
            self._sizes += np.bincount(group, minlength=MAX_GROUPS)
            for number in map(int, np.unique(group)):
                self._taken[number] |= tally(batch.signs[np.flatnonzero((group == number) & (weight > 0))]).any(0)
            self._total, self._weighed = self._total + weight.sum(), self._weighed + int(np.count_nonzero(weight))
            yield batch, np.stack([weight, group, cluster], 1).astype(np.float32)

    def close(self, dataset: DataSet, items: Sequence[str]) -> tuple[Design, SurveyDesign | None]:
        """Finishes the marks of the `dataset`. A plain fit has no survey design."""
        design, link = self._design(), self._setting.link
        if self._setting.plain:
            return design, None
        dataset.shard.restate(*self._restatement())
        self._require_linked(items, None if link is None else link.anchors.held.cpu().numpy())
        sandwich = bool({"weight", "cluster"} & set(design.columns))
        return design, SurveyDesign(len(design.groups), design.clusters, sandwich, link.anchors if link else None)

    def _restatement(self) -> tuple[float, NDArray[np.int64], NDArray[np.int64]]:
        """The arguments of `Shard.restate`. Weights are scaled to a mean of 1, so that the priors keep their weight."""
        if not self._weighed:
            raise InputError("Every weight is 0. Give the people who count a weight above 0.")
        numbers = np.argsort(self._order()) if self._groups else np.zeros(1, np.int64)
        return self._total / self._weighed, numbers, self._sizes

    def _design(self) -> Design:
        reference = self._setting.reference
        groups = [list(self._groups)[number] for number in self._order()]
        for labels, role in ((groups, "group"), (list(self._clusters), "cluster")):
            if len(labels) == 1:
                raise InputError(f"Everyone is in the {role} {labels[0]!r}. Give two or more, or leave the {role} out.")
        chosen = None if reference is None else as_among(reference, groups)
        if chosen is not None and chosen not in groups:
            remedy = f"Choose from {listing(groups)}." if groups else "Give `group` too, or leave the reference out."
            raise InputError(f"There is no group {chosen!r} to be the reference. {remedy}")
        sizes = self._sizes[self._order()].tolist()
        return Design(
            self._setting.columns,
            groups,
            sizes,
            0 if chosen is None else groups.index(chosen),
            len(self._clusters),
            self._cohorts,
        )

    def _require_linked(self, items: Sequence[str], held: NDArray[np.bool_] | None) -> None:
        """Refuses groups that no chain of common items joins to each other, and to the anchors if there are any."""
        names = [f"group {label!r}" for label in self._groups] or ["this cohort"]
        taken = self._taken[: len(names)]
        if idle := [name for name, row in zip(names, taken, strict=True) if not row.any()]:
            raise InputError(f"Nobody with any weight in {idle[0]} answered an item. Remove those people.")
        if held is not None:
            names, taken = [*names, "the anchors"], np.vstack([taken, held])
        count, part_of = csgraph.connected_components(taken @ taken.T, directed=False)
        if count > 1:
            parts = (
                f"{', '.join(np.array(names)[inside])} (items {listing(np.array(items)[taken[inside].any(0)])})"
                for inside in part_of == np.arange(count)[:, None]
            )
            raise InputError(
                f"The design falls into {count} parts that share neither items nor a population, so their scales "
                f"cannot be joined: {'; '.join(parts)}. Give them some items in common, or fit each part on its own."
            )

    def _order(self) -> list[int]:
        return sorted(range(len(self._groups)), key=lambda number: in_order(list(self._groups)[number]))


def _numbered(facts: Facts, role: str, known: dict[str, int], most: int) -> NDArray[np.int64]:
    numbers = facts.numbered(role, known)
    if len(known) > most:
        raise InputError(f"There are over {most:,} {role}s, which is the limit. Check the column, or merge some.")
    return numbers
