"""The full-data log-likelihood, as the guide over the globals meets it, at a cost that does not grow with the data."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.gaussian import Gaussian, antithetic_normal
from pincvi.inference.backends.likelihoods import ManyLikelihoods
from pincvi.inference.curvature.quadratic import Quadratic
from pincvi.inference.history import History
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.sample import Sample

_MIN_PEOPLE, _PEOPLE_PER_PARAMETER = 1024, 16  # in a batch
_GRID_SPEED = 16  # shared nodes that cost as much as one person's own particle
_OVERHEAD = 4e5  # of evaluating a batch, in particles × (answers + 4 × attributes)
_CHECK_DRAWS = 32


class Target:
    """The expansion `full` of everyone's log-likelihood, plus what a batch's own expansion misses of the batch's.

    That is the control variate of SVRG (Johnson and Zhang, 2013). It takes away most of a batch's noise, and the
    first-order bias of few particles. Where the `pool` has an expansion of its `own`, it is the only batch. Otherwise
    it is cut into batches, whose expansions borrow the curvature of `full`.
    """

    def __init__(self, integrator: Grouped, pool: Sample, full: Quadratic, own: Quadratic | None = None) -> None:
        def prepare(first: int) -> tuple[ManyLikelihoods, Quadratic]:
            likelihood = integrator.likelihood(pool[first::count].scaled(count) if count > 1 else pool)
            return likelihood, own or Quadratic(full.anchor, likelihood(full.anchor)[1], full.information)

        member = integrator.members[0]
        nodes = member.program.nodes(member.points.count) if member.grid is None else member.grid.size / _GRID_SPEED
        each = nodes * (int(pool.signs.count_nonzero()) / len(pool) + 4 * member.program.attributes)
        overhead = _OVERHEAD * len(integrator.members)
        people = max(_MIN_PEOPLE, _PEOPLE_PER_PARAMETER * len(full.anchor), 2 * overhead / each)
        count = 1 if own else max(int(len(pool) / people), 1)
        self.full, self.nodes = full, nodes  # the work for one person, in particles
        self.cost = overhead + each * len(pool) / count  # of one draw, in the unit of _OVERHEAD
        self._batches, self._whole = itertools.cycle(map(prepare, range(count))), count == 1

    def __call__(self, draws: Tensor, together: bool = False) -> tuple[Tensor, Tensor]:
        """Values and gradients at constrained `draws` (draw, parameter). Each antithetic pair meets its own batch.

        The values leave out a constant, which differs from batch to batch, so they compare only if taken `together`.
        """
        parts = []
        for some, (likelihood, expansion) in zip(
            draws.split(len(draws) if together or self._whole else 2), self._batches, strict=False
        ):
            terms = zip(self.full.at(some), likelihood.at(some), expansion.at(some), strict=True)
            parts.append([full + exact - expanded for full, exact, expanded in terms])
        value, gradient = map(torch.cat, zip(*parts, strict=True))
        return value, gradient


def log_ratio_sd(target: Target, guide: Gaussian, rng: np.random.Generator, history: History, step: int) -> float:
    """The SD of log(posterior / guide), which is 0 for a perfect guide."""
    return _recorded(_log_ratios(target, guide, rng)[1].detach(), history, step)


def recentred(target: Target, guide: Gaussian, rng: np.random.Generator, history: History) -> tuple[Gaussian, float]:
    """The guide with its mean moved by one natural gradient, and the `log_ratio_sd` that is left after that.

    A Laplace approximation of many people errs mostly there, since its expansion was taken a step short of the mode.
    """
    noise, log_ratios = _log_ratios(target, guide, rng)
    shift = torch.autograd.grad(log_ratios.mean(), noise)[0].sum(0)
    return replace(guide, mean=guide.at(shift)), _recorded((log_ratios - noise @ shift).detach(), history, 0)


def _log_ratios(target: Target, guide: Gaussian, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Standard normal noise (draw, parameter), and log(posterior / guide) at it, which autograd can follow back."""
    draws = _CHECK_DRAWS * (4 if guide.layout.estimates_population else 1)  # along a ridge the ratio has long tails
    noise = antithetic_normal(draws, len(guide.mean), rng, guide.mean.device).requires_grad_()
    constrained, log_prior = guide.constrained_and_log_prior(noise)
    values, gradients = target(constrained.detach(), together=True)
    likelihood = values + ((constrained - constrained.detach()) * gradients).sum(1)
    return noise, likelihood + log_prior + noise.square().sum(1) / 2


def _recorded(log_ratios: Tensor, history: History, step: int) -> float:
    history.record("skew", step, "SD of log(posterior / guide)", spread := float(log_ratios.std()))
    return spread
