"""Fitting the Gaussian guide over the globals, by natural gradients of the ELBO (Amari, 1998).

The gradients come from an SVRG `Target` on a few draws, and from its quadratic expansion on many.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.gaussian import Gaussian, antithetic_normal
from pincvi.inference.curvature.quadratic import Quadratic, laplace_scale
from pincvi.inference.history import History
from pincvi.inference.stages.target import Target
from pincvi.models.parameters import Layout

_DRAWS, _CHEAP_DRAWS = 8, 256
_WINDOW = 4  # steps
_PATIENCE = 3.2e9  # in the unit of `Target.cost`; the tolerance grows by _LENIENCE with each
_TOLERANCE, _LENIENCE = 0.05, 0.1  # posterior SDs
_UNSETTLED = 0.25  # the tolerance at which the search is given up
_LOOKS = 20, 40, 80, 160  # steps
_RUNAWAY = 5.0
_RATE = 0.5
_RIDGED_SHARPNESS = 3.0  # against 1, it takes 40% off the Fisher divergence of corr-pinc with 1,200 people
_STIR = 0.5  # the usual size of a step in the log covariance, in its widest direction


def laplace(logits: Layout, quadratic: Quadratic, mode: Tensor, ridged: bool = False) -> Gaussian:
    """The Laplace approximation, on a scale that bends each bounded parameter over about its posterior SD.

    Where much of that SD lies along a ridge, the bend is sharper, and leaves the ridge straight.
    """
    chance, sharpness = mode[logits.bounded].sigmoid(), _RIDGED_SHARPNESS if ridged else 1.0
    sd = chance * (1 - chance) * laplace_scale(logits, quadratic, mode)[logits.bounded].norm(dim=1)
    layout = logits.sharpened(sharpness / sd.clamp(min=1e-12))
    start = layout.resharpened(mode)
    return Gaussian(layout, start, laplace_scale(layout, quadratic, start, sharpness))


def fit_gaussian(
    target: Target, guide: Gaussian, rng: np.random.Generator, history: History
) -> Iterator[tuple[Gaussian, bool]]:
    """Maximises the ELBO from `guide`. It yields a few results on the way and the last, and whether each has settled.

    Many draws of the quadratic expansion correct the few draws' noise, as far as it has been seen to predict them.
    """
    size, device = len(guide.mean), guide.mean.device
    expansion = target.full.concave()
    windows = _Windows(history, antithetic_normal(_CHEAP_DRAWS, size, rng, device))
    covariation, usual = guide.mean.new_zeros(2), None
    sound, sound_norm = guide, math.inf  # the last guide whose draws met ordinary gradients, and their size
    lenience = _LENIENCE * _DRAWS * target.cost / _PATIENCE  # for each step
    ended = False
    while not ended:
        states, rate = [], _RATE / math.sqrt(1 + windows.steps / 24)
        for _ in range(_WINDOW):
            few, many = (antithetic_normal(count, size, rng, device) for count in (_DRAWS, _CHEAP_DRAWS))
            true = _log_ratio_gradient(guide, few, lambda at: target.at(at)[1])
            pull = float(true.norm(dim=1).median())
            if not (true.isfinite().all() and pull < _RUNAWAY * sound_norm):
                # A rare, large gradient has thrown it where the particles no longer serve, and it would not return.
                states.append(guide := sound)
                continue
            sound, sound_norm = guide, max(min(pull, 1.5 * sound_norm), math.sqrt(size))
            predicted, expected = _log_ratio_gradient(guide, torch.cat([few, many]), expansion.gradient).tensor_split(
                [_DRAWS]
            )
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
        tolerance = _TOLERANCE + lenience * windows.steps
        settled = windows.error < min(tolerance, _UNSETTLED)
        ended = settled or (tolerance > _UNSETTLED and windows.error < math.inf)
        if ended or windows.steps in _LOOKS:
            yield windows.result(), settled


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


class _Windows:
    """The guide's states, averaged over runs of steps. The first quarter of the runs is only the approach.

    They are judged on the constrained scale, by standard normal `noise` (draw, parameter). Near a singular
    correlation matrix the unconstrained coordinates can wander far, and change nothing that is reported.
    """

    def __init__(self, history: History, noise: Tensor) -> None:
        self._history, self._noise, self.steps, self.error = history, noise, 0, math.inf
        self._kept: list[tuple[Tensor, Tensor]] = []  # each run's mean and covariance
        self._watched: list[Tensor] = []  # its means and SDs (2, parameter)

    def add(self, states: list[Gaussian]) -> None:
        self._layout, self.steps = states[0].layout, self.steps + len(states)
        count = self.steps // len(states)
        self._kept.append(_average([(each.mean, each.scale @ each.scale.T) for each in states]))
        del self._kept[: len(self._kept) - (count - count // 4 - 1)]
        if self._kept:
            self._watched = [*self._watched, self._summary(*self._kept[-1])][-len(self._kept) :]
        if len(self._kept) >= 3:
            self.error = _error(torch.stack(self._watched))
            self._history.record("uncertainty", self.steps, "largest error, in posterior SDs", self.error)

    def _summary(self, mean: Tensor, covariance: Tensor) -> Tensor:
        constrained = self._layout.constrained(mean + self._noise @ torch.linalg.cholesky(covariance).T)
        return torch.stack([constrained.mean(0), constrained.std(0)])

    def result(self) -> Gaussian:
        mean, covariance = _average(self._kept)
        return Gaussian(self._layout, mean, torch.linalg.cholesky(covariance).contiguous())


def _average(states: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    mean, covariance = (torch.stack(part).mean(0) for part in zip(*states, strict=True))
    return mean, covariance


def _error(windows: Tensor) -> float:
    """The largest error of the windows' average in a mean or an SD, in SDs: its noise, or else its drift."""
    series = windows / windows[:, 1].mean(0).clamp(min=1e-9)  # a held item has none
    noise = series.std(0) / math.sqrt(len(windows))
    early, late = series.chunk(2)
    drift = (early.mean(0) - late.mean(0)).abs() / 2
    # Neighbouring windows are correlated, so a short series understates both.
    return float(torch.maximum(noise, drift).max()) * (1 + 6 / len(windows))
