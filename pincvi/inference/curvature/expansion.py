"""What every form of curvature offers to the search for the mode."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from pincvi.numerics.optimisers import Point

Local = TypeVar("Local")


@dataclass(frozen=True)
class Expansion(Generic[Local]):
    here: Point
    step: Tensor  # to the mode that the expansion predicts
    error: float  # about how far from the mode that step ends, in standard errors
    local: Local  # the curvature itself, which the guide starts from


class Curvature(ABC, Generic[Local]):
    """Of the log posterior for some people, as a function of the unconstrained parameters."""

    expansions = 8  # after so many, the search is given up
    patience: int  # how many passes are worth making before the curvature is measured again

    @abstractmethod
    def expand(self, unconstrained: Tensor) -> Expansion[Local]:
        """Measures the curvature there."""

    @abstractmethod
    def evaluate(self, unconstrained: Tensor) -> Point:
        """One pass over the people, with the covariance of the last expansion."""

    @abstractmethod
    def distance(self, step: Tensor) -> float:
        """The length of a step, in standard errors."""

    def holds(self, unconstrained: Tensor) -> bool:
        """Whether `evaluate` can be trusted so far from the last expansion."""
        return True

    def finished(self, mode: Local) -> Local:
        """The curvature that the guide starts from, where that differs from the one that the steps took."""
        return mode
