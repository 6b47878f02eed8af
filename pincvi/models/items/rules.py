"""How mastery of an item's attributes becomes a chance of answering it right."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch
from torch import Tensor

from pincvi.models.items.curves import MIN_LOG_FACTOR, Curves
from pincvi.models.items.tables import Table

_MIN_FACTOR = 1e-20  # as good as zero, yet its logarithm can be multiplied by a 0 of the Q-matrix


class Rule(ABC):
    """P(right) = base + span × Π_k factor_k ^ q_k, the form that the integration kernels are written for."""

    name: ClassVar[str]
    complement: ClassVar[bool] = False  # whether a factor is 1 − mastery, and not mastery itself
    tables: ClassVar[tuple[Table | None, ...]] = ()

    @abstractmethod
    def log_factors(self, log_mastery: Tensor) -> Tensor:
        """Each attribute's log factor, shaped as `log_mastery`."""

    @abstractmethod
    def curves(self, slip: Tensor, guess: Tensor) -> Curves:
        """Each item's base and span. Both must be affine in that item's slip and guess."""

    def of(self, items: Sequence[int]) -> "Rule":
        """For a test of those items."""
        return self

    def product(self, log_mastery: Tensor, q: Tensor) -> Tensor:
        """Π factor^q: (..., attribute) -> (..., item)."""
        log_factors = self.log_factors(log_mastery)
        if log_factors.dtype.itemsize < 8:
            return (log_factors.clamp(min=MIN_LOG_FACTOR) @ q.T.to(log_factors)).clamp(min=3 * MIN_LOG_FACTOR).exp()
        return (log_factors @ q.T.to(log_factors)).exp()

    def slopes(self, like: Tensor) -> Tensor:
        """The derivatives (base or span, slip or guess) of the curves, which are the same for all items."""
        lines = torch.stack(self.curves(*torch.eye(2, 3, dtype=like.dtype, device=like.device)))
        return lines[:, :2] - lines[:, 2:]

    def probability(self, log_mastery: Tensor, q: Tensor, slip: Tensor, guess: Tensor) -> Tensor:
        """P(right): (..., attribute) -> (..., item)."""
        return self.curves(slip, guess).at(self.product(log_mastery, q))


@dataclass(frozen=True)
class Conjunctive(Rule):
    """An item needs all of its attributes: P(right) = guess + (1 − slip − guess) Π δ^q."""

    name: ClassVar[str] = "conjunctive"

    def log_factors(self, log_mastery: Tensor) -> Tensor:
        return log_mastery

    def curves(self, slip: Tensor, guess: Tensor) -> Curves:
        return Curves(guess, 1 - slip - guess)


@dataclass(frozen=True)
class Disjunctive(Rule):
    """Any one attribute will do: P(right) = guess + (1 − slip − guess) (1 − Π (1 − δ)^q)."""

    name: ClassVar[str] = "disjunctive"
    complement: ClassVar[bool] = True

    def log_factors(self, log_mastery: Tensor) -> Tensor:
        return log_mastery.expm1().neg().clamp(min=_MIN_FACTOR).log()

    def curves(self, slip: Tensor, guess: Tensor) -> Curves:
        return Curves(1 - slip, slip + guess - 1)


@dataclass(frozen=True)
class Tabled(Conjunctive):
    """Each item may have a table of corners, which `Corners` adds to its product. One that has none is conjunctive."""

    name: str = field()  # type: ignore[misc]  # of the rule that all its items have, or "mixed"
    tables: tuple[Table | None, ...] = field()  # type: ignore[misc]

    def of(self, items: Sequence[int]) -> "Tabled":
        return replace(self, tables=tuple(self.tables[each] for each in items))
