"""How people's gradients vary near the mode, from which follow the sandwich (White, 1982) and the items' score tests.

Here w is a person's weight, and s their gradient in the constrained parameters. B is Σ w s sᵀ plus the prior's
curvature, and J is the variance of Σ w s over samples plus the same. The sandwich turns a covariance of B⁻¹ into
B⁻¹ J B⁻¹, so equal weights change nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Self, TypeVar

from torch import Tensor

from pincvi.inference.dataset import DataSet
from pincvi.inference.integrators.grouped import Grouped, SparseGrouped
from pincvi.inference.study import Anchors
from pincvi.models.parameters import Layout

REFIT_TAKERS = 2**14  # that a refit's curvature and an item's effects are from
REFIT_TOLERANCE = 0.5  # standard errors; the tests allow for what is left

Integrating = TypeVar("Integrating", Grouped, SparseGrouped)


class ItemScores(NamedTuple):
    """Of some groups' people, about each item's slip and guess, once the free parameters are at their mode."""

    score: Tensor  # (item, 2, 1): their gradient
    variance: Tensor  # (item, 2, 2): of that
    outer: Tensor  # (item, 2, 2): Σ w s sᵀ
    left: Tensor  # what the free parameters do not absorb of that
    fisher: Tensor  # the expected information, given each person's other answers
    takers: Tensor  # (item,), with a weight above 0
    anchored: Tensor | None  # the variance that the errors of anchors add to the score, by the outer product


@dataclass(frozen=True)
class SandwichTerms(ABC, Generic[Integrating]):
    integrator: Integrating
    dataset: DataSet
    constrained: Tensor  # where the gradients are taken
    clusters: int  # 0 where people were sampled one by one
    _refits: dict[Layout, Any] = field(default_factory=dict)

    @abstractmethod
    def item_scores(self, layout: Layout, groups: Sequence[int], anchors: Anchors | None = None) -> ItemScores:
        """`layout` says which parameters are free. The uncertainty of any `anchors` adds to the variance.

        So does a learned prior, which leaves each item off its own likelihood's top by a chance amount.
        """

    @abstractmethod
    def without(self, items: Sequence[int]) -> Self:
        """At the mode that is found with those items missing for everyone."""

    @abstractmethod
    def answers(self, items: Sequence[int]) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Answers to `items` that were left out: their group, their items, and rows of slip's s, guess's s, and w."""

    @abstractmethod
    def _measure_refit(self, layout: Layout) -> Any:
        """What `item_scores` needs of a refit of the parameters that `layout` leaves free."""

    def _refit(self, layout: Layout) -> Any:
        if layout not in self._refits:
            self._refits[layout] = self._measure_refit(layout)
        return self._refits[layout]


def odds_of_answers(by_item: Tensor) -> Tensor:
    """P(the answer given) / P(the other), from gradients (slip or guess, ...). It weights s sᵀ in Fisher information.

    Raising guess and lowering slip alike raises the chance by as much, which gives a gradient of ±1 / P(the answer).
    """
    return 1 / ((by_item[1] - by_item[0]).abs() - 1).abs().clamp(min=1e-4)
