"""How far a guide over the globals falls short of their posterior.

The check takes the gradient of the log importance ratio, log(posterior / guide), at draws of the guide. It is zero
for a perfect guide. Unlike the ratio itself, it says which parameters are at fault, among any number.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.gaussian import Gaussian, antithetic_normal
from pincvi.inference.curvature.quadratic import Quadratic
from pincvi.inference.stages.target import Target
from pincvi.numerics.derivatives import jacobian

_FARTHEST = 3.0  # posterior SDs. One draw beyond a steep wall says little of a variance, and would swamp the rest.


class Check:
    """Of the `guide` against the `target`, at that many `draws`."""

    def __init__(self, target: Target, guide: Gaussian, draws: int, rng: np.random.Generator) -> None:
        self._target, self._guide = target, guide
        self._noise = antithetic_normal(draws, len(guide.mean), rng, guide.mean.device).requires_grad_()
        self._constrained, log_prior = guide.constrained_and_log_prior(self._noise)
        self._slopes = target.at(self._constrained.detach())[1]
        self._gradients = self._in_noise(log_prior.sum() + (self._constrained * self._slopes).sum())
        self._gradients += self._noise.detach()

    @cached_property
    def divergence(self) -> float:
        """The largest Fisher divergence along any one parameter.

        To second order in the ratio, it is the share by which that parameter's variance exceeds the guide's.
        """
        return self._largest_variance(self._gradients)

    def recentred(self) -> Gaussian:
        """The guide, with its mean moved by one natural gradient."""
        return replace(self._guide, mean=self._guide.at(self._gradients.mean(0)))

    def quadratic(self) -> tuple[Quadratic, float]:
        """The target's expansion, with the right gradient on average, and the `divergence` that it would leave."""
        rough = self._target.full.concave()
        missed = self._slopes - rough.gradient(self._constrained.detach())
        left = self._in_noise((self._constrained * (missed - missed.mean(0))).sum())
        return replace(rough, slope=rough.slope + missed.mean(0)), self._largest_variance(left, paired=False)

    def _in_noise(self, total: Tensor) -> Tensor:
        return torch.autograd.grad(total, self._noise, retain_graph=True)[0]

    def _largest_variance(self, gradients: Tensor, *, paired: bool = True) -> float:
        if paired and not self._target.whole:  # the noise in a batch's curvature cancels within an antithetic pair
            gradients = gradients.unflatten(0, (-1, 2)).mean(1)
        along = ((gradients - gradients.nanmedian(0)[0]) @ self._directions.T).nan_to_num(_FARTHEST)
        return float(along.clamp(-_FARTHEST, _FARTHEST).var(0).max())

    @cached_property
    def _directions(self) -> Tensor:
        """For each constrained parameter, the unit vector in the noise along which it grows."""
        directions = jacobian(self._guide.layout.constrained, self._guide.mean) @ self._guide.scale
        return directions / directions.norm(dim=1, keepdim=True).clamp(min=1e-30)


def divergence_of_expansion(target: Target, draws: Tensor, count: int) -> float:
    """The largest Fisher divergence that a target's expansion leaves, at `count` of its own constrained `draws`."""
    some, covariance = draws[:: len(draws) // count][:count], draws.T.cov()
    missed = target.at(some)[1] - target.full.gradient(some)
    return float((missed @ covariance / covariance.diagonal().sqrt().clamp(min=1e-30)).square().mean(0).max())
