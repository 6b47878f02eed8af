"""The full-rank Gaussian guide over the unconstrained global parameters."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pincvi.models.parameters import Layout


def antithetic_normal(count: int, size: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    """Standard normal draws (count, size) in pairs of opposite sign; `count` is even."""
    half = torch.as_tensor(rng.standard_normal((count // 2, size)), device=device)
    return torch.stack([half, -half], 1).flatten(0, 1)


@dataclass(frozen=True)
class Gaussian:
    layout: Layout  # which says what the unconstrained scale is
    mean: Tensor  # (parameter,)
    scale: Tensor  # (parameter, parameter): the covariance is scale @ scale.T

    def at(self, noise: Tensor) -> Tensor:
        """The draws that standard normal `noise` (..., parameter) stands for."""
        return self.mean + noise @ self.scale.T

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Antithetic draws (count, parameter) of the natural parameters."""
        return self.layout.natural(self.at(antithetic_normal(count, len(self.mean), rng, self.mean.device)))
