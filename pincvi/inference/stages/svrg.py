"""Fitting the Gaussian guide over the globals by SVRG (Johnson and Zhang, 2013), where no exact curvature is at hand.

As in `natural_gradients`, natural gradients ascend the ELBO. Here each antithetic pair of draws meets its own batch of
people, and the full-data gradient at the mode is a control variate. That leaves the estimate unbiased, and takes away
most of the batch's noise and the first-order bias of few particles.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.gaussian import Gaussian, antithetic_normal
from pincvi.inference.curvature.quadratic import Quadratic
from pincvi.inference.history import History
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.likelihood import ManyLikelihoods
from pincvi.inference.sample import Sample
from pincvi.inference.stages.natural_gradients import Windows

_DRAWS, _CHEAP_DRAWS = 8, 256
_WINDOW = 4  # steps
_MIN_PEOPLE, _PEOPLE_PER_PARAMETER = 1024, 16  # in a batch
_GRID_SPEED = 16  # shared nodes that cost as much as one person's own particle
_OVERHEAD = 4e5  # of evaluating a batch, in particles × (answers + 4 × attributes)
_PATIENCE = 1.6e9  # in that unit; the tolerance grows by _LENIENCE with each
_TOLERANCE, _LENIENCE = 0.05, 0.1  # posterior SDs
_TRACED_PATIENCE, _FEW_NODES = 8, 16  # measured on ECPE under ho-pinc, whose ridge the guide follows slowly
_HOPELESS = 0.6  # the tolerance at which the search is given up
_RUNAWAY = 5.0
_RATE = 0.5
_STIR = 0.5  # the usual size of a step in the log covariance, in its widest direction


class Batches:
    """Unbiased estimates of the full-data gradient, from `full` at its anchor and from the people of `pool`."""

    def __init__(self, integrator: Grouped, pool: Sample, full: Quadratic) -> None:
        def prepare(first: int) -> tuple[ManyLikelihoods, Tensor]:
            likelihood = integrator.likelihood(pool[first::count].scaled(count))
            return likelihood, full.slope - likelihood(full.anchor)[1]

        member = integrator.members[0]
        nodes = member.program.nodes(member.points.count) if member.grid is None else member.grid.size / _GRID_SPEED
        each = nodes * (int(pool.signs.count_nonzero()) / len(pool) + 4 * member.program.attributes)
        overhead = _OVERHEAD * len(integrator.members)
        count = max(int(len(pool) / max(_MIN_PEOPLE, _PEOPLE_PER_PARAMETER * len(full.anchor), 2 * overhead / each)), 1)
        self.full, self.cost = full, overhead + each * len(pool) / count  # for each draw
        # Its guide is not skewed afterwards, and with few nodes a traced program can afford to settle more closely.
        self.patience = _PATIENCE * (_TRACED_PATIENCE if not member.program.declared and nodes <= _FEW_NODES else 1)
        self._batches = itertools.cycle(map(prepare, range(count)))

    def __call__(self, draws: Tensor) -> Tensor:
        """At constrained parameters (draw, parameter), in antithetic pairs."""
        pairs = zip(draws.split(2), self._batches, strict=False)
        return torch.cat([likelihood.at(pair)[1] + exchange for pair, (likelihood, exchange) in pairs])


def fit_by_svrg(batches: Batches, guide: Gaussian, rng: np.random.Generator, history: History) -> Gaussian:
    """Maximises the ELBO from `guide`.

    Many draws of the quadratic expansion correct the few draws' noise, as far as it has been seen to predict them.
    """
    size, device = len(guide.mean), guide.mean.device
    windows = Windows(history, antithetic_normal(_CHEAP_DRAWS, size, rng, device))
    covariation, usual = guide.mean.new_zeros(2), None
    sound, sound_norm = guide, math.inf  # the last guide whose draws met ordinary gradients, and their size
    while windows.error > (
        allowed := _TOLERANCE + _LENIENCE * windows.steps * _DRAWS * batches.cost / batches.patience
    ):
        if allowed > _HOPELESS and windows.error < math.inf:
            break
        states, rate = [], _RATE / math.sqrt(1 + windows.steps / 24)
        for _ in range(_WINDOW):
            few, many = (antithetic_normal(count, size, rng, device) for count in (_DRAWS, _CHEAP_DRAWS))
            true = _log_ratio_gradient(guide, few, batches)
            pull = float(true.norm(dim=1).median())
            if not (true.isfinite().all() and pull < _RUNAWAY * sound_norm):
                # A rare, large gradient has thrown it where the particles no longer serve, and it would not return.
                states.append(guide := sound)
                continue
            sound, sound_norm = guide, max(min(pull, 1.5 * sound_norm), math.sqrt(size))
            predicted, expected = _log_ratio_gradient(
                guide, torch.cat([few, many]), batches.full.gradient
            ).tensor_split([_DRAWS])
            covariation = 0.9 * covariation + torch.stack([(true * predicted).sum(), predicted.square().sum()])
            trust = (covariation[0] / covariation[1].clamp(min=1e-12)).clamp(0, 1)
            left = true - trust * predicted
            shift = left.mean(0) + trust * expected.mean(0)
            stretch = left.T @ few / _DRAWS + trust * expected.T @ many / _CHEAP_DRAWS
            stretch = (stretch + stretch.T) / 2
            # The step's length follows earlier steps' noise, so that rare, large gradients keep their due weight.
            width = _widest(stretch, few[0])
            usual = width if usual is None else 0.8 * usual + 0.2 * min(width, 4 * usual)
            stretch *= min(rate, rate / _RATE * _STIR / max(usual, 1e-12), 1.5 / max(width, 1e-12))
            root = stretch / 2 + stretch @ stretch / 8  # the exponential of half of it, less the identity
            mean = guide.at(shift * min(rate, 2 / max(float(shift.norm()), 1e-12)))
            guide = Gaussian(guide.layout, mean, guide.scale + guide.scale @ root)
            states.append(guide)
        windows.add(states)
    return windows.result()


def _log_ratio_gradient(guide: Gaussian, noise: Tensor, gradient: Callable[[Tensor], Tensor]) -> Tensor:
    """The gradient of log(posterior / guide) in `noise` (draw, parameter), given the log-likelihood's `gradient`."""
    free = noise.clone().requires_grad_()
    constrained, log_prior = guide.constrained_and_log_prior(free)
    return torch.autograd.grad(log_prior.sum() + (constrained * gradient(constrained.detach())).sum(), free)[0] + noise


def _widest(symmetric: Tensor, vector: Tensor) -> float:
    """About its largest absolute eigenvalue, by power iteration from `vector`."""
    for _ in range(8):
        vector = symmetric @ (vector / vector.norm().clamp(min=1e-30))
    return float(vector.norm())
