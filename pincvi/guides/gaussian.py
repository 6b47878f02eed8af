"""The full-rank Gaussian guide over the unconstrained global parameters, which may be skewed."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.skew import Skew
from pincvi.models.parameters import Layout
from pincvi.numerics.soft_clip import SoftClip

_QUANTILES, _MATCHING_STEPS, _FIXED = 256, 12, 1e-5  # the last is the SD of a parameter that does not vary
_FARTHEST = 14.0  # unconstrained value, for a parameter that was given as lying on its bound


def antithetic_normal(count: int, size: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    """Standard normal draws (count, size) in pairs of opposite sign; `count` is even."""
    half = torch.as_tensor(rng.standard_normal((count // 2, size)), device=device)
    return torch.stack([half, -half], 1).flatten(0, 1)


def fitted_scale(logits: Layout, draws: Tensor) -> Layout:
    """The scale that bends each bounded parameter over the SD of its constrained `draws` (draw, parameter)."""
    sd = logits.unconstrained(draws)[:, logits.bounded].sigmoid().nan_to_num(0).std(0)
    return logits.sharpened(1 / sd.clamp(min=1e-6))


def _keeping_moments(squash: SoftClip, draws: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and the factor on the SD, of normals that have the `draws`' means and SDs once both are squashed."""
    (sd, mean), (wanted_sd, wanted) = torch.std_mean(draws, 0), torch.std_mean(squash(draws), 0)
    noise = torch.special.ndtri((torch.arange(_QUANTILES, dtype=draws.dtype, device=draws.device) + 0.5) / _QUANTILES)[
        :, None
    ]
    noise, stretch, varies = noise / noise.std(), torch.ones_like(sd), wanted_sd > _FIXED
    for _ in range(_MATCHING_STEPS):
        found_sd, found = torch.std_mean(squash(mean + noise * (sd * stretch)), 0)
        mean = mean + ((wanted - found) / found_sd * sd * stretch).where(varies, 0).clamp(-0.5, 0.5) / 2
        stretch = (stretch * (wanted_sd / found_sd).where(varies, 1).sqrt()).clamp(0.5, 2)
    return mean, stretch


@dataclass(frozen=True)
class Gaussian:
    layout: Layout  # which says what the unconstrained scale is
    mean: Tensor  # (parameter,)
    scale: Tensor  # (parameter, parameter): the covariance is scale @ scale.T
    skew: Skew | None = None  # from the Gaussian's draws to the unconstrained scale

    @classmethod
    def matching(cls, logits: Layout, draws: Tensor) -> "Gaussian":
        """The one with the mean and covariance of constrained `draws` (draw, parameter), on their `fitted_scale`.

        A long tail on that scale would widen a bounded parameter, so those are matched within their bounds.
        """
        layout = fitted_scale(logits, draws)
        unconstrained = layout.unconstrained(draws).nan_to_num(0, _FARTHEST, -_FARTHEST)
        assert layout.sharpness is not None
        (sd, mean), squash, bounded = torch.std_mean(unconstrained, 0), SoftClip(layout.sharpness), layout.bounded
        mean[bounded], stretch = _keeping_moments(squash, unconstrained[:, bounded])
        sd[bounded] *= stretch
        straight = unconstrained.index_copy(1, bounded, squash(unconstrained[:, bounded]))
        covariance = ((straight - straight.mean(0)) * (sd / straight.std(0).clamp(min=1e-12))).T.cov()
        covariance += (1e-3 * covariance.diagonal() + 1e-12).diag()  # there may be fewer draws than parameters
        return cls(layout, mean, torch.linalg.cholesky(covariance).contiguous())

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
