"""What every backend gives: the log-likelihood of the global parameters, with people integrated out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from torch import Tensor

# From constrained parameters to the log-likelihood and its gradient. It is smooth and deterministic.
Likelihood: TypeAlias = Callable[[Tensor], tuple[float, Tensor]]


class ManyLikelihoods(ABC):
    """A `Likelihood` that can also take many draws at once."""

    @abstractmethod
    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Values (draw,) and gradients (draw, parameter), at constrained parameters (draw, parameter)."""

    def __call__(self, constrained: Tensor) -> tuple[float, Tensor]:
        value, gradient = self.at(constrained[None])
        return value.item(), gradient[0]
