"""Skewing the guide over the globals, where a Gaussian falls short of their posterior."""

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.gaussian import Gaussian, antithetic_normal
from pincvi.guides.skew import PIECES, Skew
from pincvi.inference.history import History
from pincvi.inference.stages.target import Target, log_ratio_sd
from pincvi.numerics.optimisers import Adam

_GOOD_ENOUGH = 0.01  # for each parameter: the variance of log(posterior / guide), which is 0 for a perfect guide
_STEPS = 150
_RATE = 0.04
_CHEAP_DRAWS = 128


def skewed(target: Target, guide: Gaussian, rng: np.random.Generator, history: History) -> Gaussian:
    """`guide` itself if it is good enough. Otherwise Adam ascends the ELBO in it and its marginal transforms.

    Many draws meet a cheap stand-in for the posterior, and a few of them correct it by the posterior itself. The
    stand-in is the quadratic expansion. In a population's parameters that can be far off, so where there are any it is
    the Gaussian as it was.
    """
    size, device = len(guide.mean), guide.mean.device
    if log_ratio_sd(target, guide, rng, history, 0) ** 2 < _GOOD_ENOUGH * size:
        return guide
    learned = [guide.mean.new_zeros(shape).requires_grad_() for shape in (size, size, (size, size), (PIECES, size))]
    shift, log_stretch, shear, log_slopes = learned
    width = guide.scale.norm(dim=1)

    def current() -> Gaussian:
        # Adam moves every entry about as far, so the many entries of the shear each get a small share.
        change = log_stretch.exp().diag() + shear.tril(-1) * min(0.1, 6 / size)
        mean, scale = guide.mean + guide.scale @ shift, guide.scale @ change
        return Gaussian(guide.layout, mean, scale, Skew(guide.mean, width, log_slopes))

    quadratic, precision = target.full.concave(), torch.cholesky_inverse(guide.scale)

    def stand_in(unconstrained: Tensor) -> Tensor:
        if guide.layout.estimates_population:
            offset = unconstrained - guide.mean
            return -(offset @ precision * offset).sum(1) / 2
        constrained, log_prior = guide.layout.constrained_and_log_prior(unconstrained)
        return log_prior + quadratic.at(constrained)[0]

    def correction(unconstrained: Tensor) -> Tensor:
        constrained, log_prior = guide.layout.constrained_and_log_prior(unconstrained)
        return log_prior + (constrained * target(constrained.detach())[1]).sum(1) - stand_in(unconstrained)

    costly = 8 if guide.layout.estimates_population else 2
    optimiser = Adam(learned, (0.8, 0.98))
    for step in range(_STEPS):
        trial = current()
        unconstrained, log_jacobian = trial.unconstrained(trial.at(antithetic_normal(_CHEAP_DRAWS, size, rng, device)))
        elbo = (
            log_stretch.sum()
            + (stand_in(unconstrained) + log_jacobian).mean()
            + correction(unconstrained[:costly]).mean()
        )
        (-elbo).backward()
        optimiser.step(_RATE * min((step + 1) / 10, 1 - step / _STEPS))
    for tensor in learned:
        tensor.requires_grad_(False)
    log_ratio_sd(target, current(), rng, history, _STEPS)
    return current()
