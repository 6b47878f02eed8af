"""Learned marginal transforms, which let a Gaussian guide be skewed and long-tailed."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

_KNOTS = (-1.5, 0.0, 1.5)  # in widths from the centre
_SHARPNESS = 2.0


@dataclass(frozen=True)
class Skew:
    """Bends each coordinate on its own: straight pieces with rounded corners, so its tails stay Gaussian."""

    centre: Tensor  # (parameter,), which maps to itself
    width: Tensor  # (parameter,)
    log_slopes: Tensor  # (piece, parameter); zeros give the identity

    def __call__(self, unconstrained: Tensor) -> tuple[Tensor, Tensor]:
        """The image of `unconstrained` (..., parameter), and the log Jacobian (...)."""
        knots = _SHARPNESS * unconstrained.new_tensor(_KNOTS)[:, None]
        slopes = self.log_slopes.exp()
        first, turns = slopes[0], slopes.diff(dim=0)
        standard = (unconstrained - self.centre) / self.width
        beyond = _SHARPNESS * standard[..., None, :] - knots
        bent = first * standard + (turns * (softplus(beyond) - softplus(-knots))).sum(-2) / _SHARPNESS
        return torch.addcmul(self.centre, self.width, bent), (first + (turns * beyond.sigmoid()).sum(-2)).log().sum(-1)
