"""The full-rank Gaussian guide over the unconstrained global parameters, which may be skewed."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.skew import Skew
from pincvi.models.parameters import Layout

_FARTHEST = 14.0  # unconstrained value, for a parameter that was given as lying on its bound


def antithetic_normal(count: int, size: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    """Standard normal draws (count, size) in pairs of opposite sign; `count` is even."""
    half = torch.as_tensor(rng.standard_normal((count // 2, size)), device=device)
    return torch.stack([half, -half], 1).flatten(0, 1)


def fitted_scale(logits: Layout, draws: Tensor) -> Layout:
    """The scale that bends each bounded parameter over the SD of its constrained `draws` (draw, parameter)."""
    sd = logits.unconstrained(draws)[:, logits.bounded].sigmoid().nan_to_num(0).std(0)
    return logits.sharpened(1 / sd.clamp(min=1e-6))


@dataclass(frozen=True)
class Gaussian:
    layout: Layout  # which says what the unconstrained scale is
    mean: Tensor  # (parameter,)
    scale: Tensor  # (parameter, parameter): the covariance is scale @ scale.T
    skew: Skew | None = None  # from the Gaussian's draws to the unconstrained scale

    @classmethod
    def matching(cls, logits: Layout, draws: Tensor) -> "Gaussian":
        """The one with the mean and covariance of constrained `draws` (draw, parameter), on their `fitted_scale`."""
        layout = fitted_scale(logits, draws)
        unconstrained = layout.unconstrained(draws).nan_to_num(0, _FARTHEST, -_FARTHEST)
        covariance = unconstrained.T.cov()
        covariance += (1e-3 * covariance.diagonal() + 1e-12).diag()  # there may be fewer draws than parameters
        return cls(layout, unconstrained.mean(0), torch.linalg.cholesky(covariance).contiguous())

    def at(self, noise: Tensor) -> Tensor:
        """The Gaussian's draws that standard normal `noise` (..., parameter) stands for."""
        return self.mean + noise @ self.scale.T

    def unconstrained(self, draws: Tensor) -> tuple[Tensor, Tensor | float]:
        """The Gaussian's `draws` after any skewing, and the log Jacobian of that."""
        return (draws, 0.0) if self.skew is None else self.skew(draws)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Antithetic draws (count, parameter) of the constrained parameters."""
        noise = antithetic_normal(count, len(self.mean), rng, self.mean.device)
        return torch.cat([self.layout.constrained(self.unconstrained(self.at(part))[0]) for part in noise.split(2048)])

    def constrained_and_log_prior(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The constrained parameters that `noise` stands for, and the prior's log density over the Gaussian's draws."""
        unconstrained, log_jacobian = self.unconstrained(self.at(noise))
        constrained, log_prior = self.layout.constrained_and_log_prior(unconstrained)
        return constrained, log_prior + log_jacobian
