"""How mastery of an item's attributes becomes a chance of answering it right."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

_MIN_FACTOR = 1e-20  # as good as zero, yet its logarithm can be multiplied by a 0 of the Q-matrix


class Rule(ABC):
    """P(right) = base + span × Π_k factor_k ^ q_k, the form that the integration kernels are written for."""

    name: ClassVar[str]

    @abstractmethod
    def log_factors(self, log_mastery: Tensor) -> Tensor:
        """Each attribute's log factor, shaped as `log_mastery`."""

    @abstractmethod
    def line(self, slip: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        """Each item's base and span. Both must be affine in that item's slip and guess."""

    def probability(self, log_mastery: Tensor, q: Tensor, slip: Tensor, guess: Tensor) -> Tensor:
        """P(right): (..., attribute) -> (..., item)."""
        base, span = self.line(slip, guess)
        return base + span * (self.log_factors(log_mastery) @ q.T.to(log_mastery.dtype)).exp()


@dataclass(frozen=True)
class Conjunctive(Rule):
    """An item needs all of its attributes: P(right) = guess + (1 − slip − guess) Π δ^q."""

    name: ClassVar[str] = "conjunctive"

    def log_factors(self, log_mastery: Tensor) -> Tensor:
        return log_mastery

    def line(self, slip: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        return guess, 1 - slip - guess


@dataclass(frozen=True)
class Disjunctive(Rule):
    """Any one attribute will do: P(right) = guess + (1 − slip − guess) (1 − Π (1 − δ)^q)."""

    name: ClassVar[str] = "disjunctive"

    def log_factors(self, log_mastery: Tensor) -> Tensor:
        return log_mastery.expm1().neg().clamp(min=_MIN_FACTOR).log()

    def line(self, slip: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
        return 1 - slip, slip + guess - 1
