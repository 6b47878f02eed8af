"""People's responses, kept with their weights, groups and covariates, and the populations that they show."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pincvi.calibration import scoring
from pincvi.calibration.fitted import Fitted
from pincvi.calibration.model import require_declared
from pincvi.data.formats.memory import TableLike
from pincvi.data.responses.covariates import Covariates
from pincvi.data.responses.design_matrix import DesignMatrix
from pincvi.data.responses.persons import Batch, Facts, Persons, evenly
from pincvi.data.signs import Signs, answering, size_of, without
from pincvi.data.spool import Spool
from pincvi.errors import FitWarning, InputError
from pincvi.numerics.precision import full_precision
from pincvi.scoring.calibrated import Calibration
from pincvi.statistics.populations.estimation import Estimate, estimate
from pincvi.statistics.populations.held_items import HeldItems
from pincvi.statistics.populations.people import People, Rows

MAX_GROUPS = 1000
MAX_EFFECTS = 1500  # terms × attributes; their covariance is dense
_PIECE = 2**16  # people; with pieces of one size, a table gives the same values in any format
_BYTES_PER_FACT = 32

P = ParamSpec("P")
T = TypeVar("T")


def estimating(function: Callable[P, T]) -> Callable[P, T]:
    """Decorates what estimates a population, so that the caller's settings of torch do not matter."""
    return full_precision()(torch.inference_mode(False)(torch.enable_grad()(function)))


def answers(fit: Fitted, responses: TableLike, persons: Persons, allow_subset: bool) -> Iterator[Batch]:
    """Pieces of the responses, as evidence of a population."""
    contents = fit._contents
    require_declared(contents.calibration.scorer.program, "Estimating a population")
    if contents.measurement.unsuitable:  # its items have absorbed the misfit, and they are held
        warnings.warn(f"These estimates are biased. {contents.measurement.misfit}", FitWarning, stacklevel=2)
    # Credit is a ruling on scores and no evidence of a population, so a credited item counts as missing.
    credited = list(map(contents.q.items.index, contents.rulings.credited))
    for batch, facts in evenly(scoring.batches(fit, responses, persons, allow_subset), _PIECE):
        yield replace(batch, signs=without(batch.signs, credited)) if credited else batch, facts


@dataclass(frozen=True)
class Piece:
    signs: Signs
    facts: Facts  # without the covariates
    groups: NDArray[np.int64]  # numbers among `Examinees.groups`, or 0 for everyone
    covariates: NDArray[np.float32]  # as `Covariates.read` gives them
    telling: NDArray[np.bool_]  # who has an answer and any weight


class Examinees:
    """Reads all the pieces at once. With covariates the groups share one population, and otherwise each has its own."""

    def __init__(self, pieces: Iterable[tuple[Signs, Facts]], covariates: Covariates | None = None) -> None:
        self.groups: dict[str, int] = {}
        self._pieces: list[Callable[[], Piece]] = []
        self._members: dict[int, list[Callable[[], Rows]]] = defaultdict(list)
        covariates, spool, totals = covariates or Covariates(None), Spool(), np.zeros((3, MAX_GROUPS))
        for signs, facts in pieces:
            weights, values = facts.weights(), covariates.read(facts)
            facts = Facts(
                facts.people, {role: each for role, each in facts.by_role.items() if role not in covariates.sources}
            )
            groups = (
                facts.numbered("group", self.groups) if "group" in facts.by_role else np.zeros(len(weights), np.int64)
            )
            if len(self.groups) > MAX_GROUPS:
                raise InputError(f"There are over {MAX_GROUPS:,} groups, which is the limit. Check the column.")
            telling = answering(signs) & (weights > 0)
            totals += [np.bincount(groups, each, MAX_GROUPS) for each in (None, weights, telling)]
            size = size_of(signs) + values.nbytes + _BYTES_PER_FACT * len(weights) * (1 + len(facts.by_role))
            self._pieces.append(spool.put(Piece(signs, facts, groups, values, telling), size))
            for number in map(int, np.unique(groups[telling]) if self.groups and not covariates.names else ()):
                rows = Rows(signs, weights, values).of(np.flatnonzero(telling & (groups == number)))
                self._members[number].append(spool.put(rows, size * len(rows.weights) // len(weights)))
        self.sizes, self.weights, self.telling = totals[:, : len(self.groups) or 1]  # by group
        for count, whom in zip(self.telling, [f" in group {label!r}" for label in self.groups] or [""], strict=True):
            if not count:
                raise InputError(
                    f"Nobody{whom} has both an answer and a weight above 0, so there is no population to estimate. "
                    "Check the data, or leave those people out."
                )
        self.weighted, self.design = "weight" in facts.by_role, None
        if covariates.names:
            covariates.require_no_codes()
            self.design = DesignMatrix(covariates, (each.covariates[each.telling] for each in self.pieces()))

    @classmethod
    def read(
        cls, fit: Fitted, responses: TableLike, persons: Persons, covariates: Covariates, allow_subset: bool
    ) -> "Examinees":
        return cls(
            ((batch.signs, facts) for batch, facts in answers(fit, responses, persons, allow_subset)), covariates
        )

    def pieces(self) -> Iterator[Piece]:
        return (piece() for piece in self._pieces)

    def rows(self, piece: Piece) -> Rows:
        return Rows(
            piece.signs, piece.facts.weights(), self.design(piece.covariates) if self.design else piece.covariates
        )

    def held(self, calibration: Calibration) -> HeldItems:
        """With the population that suits their covariates, or their having none."""
        if self.design is None:
            return HeldItems.freed(calibration)
        terms, attributes = len(self.design.terms), calibration.scorer.program.attributes
        if terms * attributes > MAX_EFFECTS:
            raise InputError(
                f"{terms} terms for each of {attributes} attributes make {terms * attributes:,} effects, and the "
                f"limit is {MAX_EFFECTS:,}. Drop some covariates, or merge their levels."
            )
        return HeldItems.structured([calibration], terms)

    def together(self, held: HeldItems, items: Tensor, rng: np.random.Generator) -> Estimate:
        """Everyone's population. The arguments are as in `estimate`."""
        return _checked(estimate(held, People([partial(self._telling, each) for each in self._pieces]), items, rng), "")

    def by_group(self, held: HeldItems, items: Tensor, rng: np.random.Generator) -> list[Estimate]:
        """The population of each group, or of everyone if there are none."""
        if not self._members:
            return len(self.sizes) * [self.together(held, items, rng)]
        return [
            _checked(estimate(held, People(self._members[number]), items, rng), f" of group {label!r}")
            for label, number in self.groups.items()
        ]

    def _telling(self, get: Callable[[], Piece]) -> Rows:
        rows = self.rows(piece := get())
        return rows if piece.telling.all() else rows.of(np.flatnonzero(piece.telling))


def _checked(found: Estimate, whose: str) -> Estimate:
    if not found.settled:
        message = f"The estimate of the population{whose} did not converge. Its answers may be too few, or too alike."
        warnings.warn(message, FitWarning, stacklevel=2)
    return found
