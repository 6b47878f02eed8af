"""Skewing the guide over the globals, where a Gaussian falls short of their posterior."""

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.gaussian import Gaussian, antithetic_normal
from pincvi.guides.skew import PIECES, Skew
from pincvi.inference.journal import Journal
from pincvi.inference.uncertainty import Target, shortfall
from pincvi.numerics.optimisers import Adam

_GOOD_ENOUGH = 0.015  # for each parameter: the variance of log(posterior / guide), which is 0 for a perfect guide
_STEPS = 150
_RATE = 0.04
_CHEAP_DRAWS = 128


def skewed(target: Target, guide: Gaussian, rng: np.random.Generator, journal: Journal) -> Gaussian:
    """`guide` itself if it is good enough. Otherwise Adam ascends the ELBO in it and its marginal transforms.

    Many draws meet a cheap stand-in for the posterior, and a few of them correct it by the posterior itself. The
    stand-in is the quadratic expansion, or, where `fit_gaussian` distrusts that, the Gaussian as it was.
    """
    size, device = len(guide.mean), guide.mean.device
    if shortfall(target, guide, rng, journal, 0) ** 2 < _GOOD_ENOUGH * size:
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

    def stand_in(position: Tensor) -> Tensor:
        if guide.layout.estimates_population:
            offset = position - guide.mean
            return -(offset @ precision * offset).sum(1) / 2
        natural, log_prior = guide.layout.natural_and_log_prior(position)
        return log_prior + quadratic.at(natural)[0]

    def correction(position: Tensor) -> Tensor:
        natural, log_prior = guide.layout.natural_and_log_prior(position)
        return log_prior + (natural * target(natural.detach())[1]).sum(1) - stand_in(position)

    costly = 8 if guide.layout.estimates_population else 2
    optimiser = Adam(learned, (0.8, 0.98))
    for step in range(_STEPS):
        trial = current()
        position, log_jacobian = trial.unconstrained(trial.at(antithetic_normal(_CHEAP_DRAWS, size, rng, device)))
        elbo = log_stretch.sum() + (stand_in(position) + log_jacobian).mean() + correction(position[:costly]).mean()
        (-elbo).backward()
        optimiser.step(_RATE * min((step + 1) / 10, 1 - step / _STEPS))
    for tensor in learned:
        tensor.requires_grad_(False)
    shortfall(target, current(), rng, journal, _STEPS)
    return current()
