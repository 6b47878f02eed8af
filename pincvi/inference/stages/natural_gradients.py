"""Fitting the Gaussian guide over the globals to their marginal posterior, by natural gradients.

The log-likelihood is split into a quadratic, which is cheap enough for a thousand draws a step, and the
remainder, which is small enough for a few draws on a subsample. The cost therefore does not grow with the
number of people, and the optimum is that of the ELBO whether or not the quadratic is any good.

In a population's parameters the quadratic can be so far off that the two parts' noise would throw the guide away.
Where there are any, the log-likelihood is taken whole, on a few draws.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.gaussian import Gaussian, antithetic_normal
from pincvi.inference.curvature.quadratic import Quadratic, laplace_scale
from pincvi.inference.history import History
from pincvi.inference.integrators.likelihood import ManyLikelihoods
from pincvi.models.parameters import Layout

_CHEAP_DRAWS = 512
_COSTLY_DRAWS = 8
_CHECK_DRAWS = 32
_WINDOW = 4  # steps averaged into one stored state
_TOLERANCE = 0.05  # posterior SDs, for means and for SDs
_UNSETTLED = 0.5  # the same; beyond it the fit has not converged


@dataclass(frozen=True)
class Target:
    """The full-data log-likelihood, as its expansion plus what a subsample's own expansion misses."""

    full: Quadratic
    subsample: ManyLikelihoods
    subsample_expansion: Quadratic
    patience: int  # how many passes over the subsample may be spent

    def __call__(self, constrained: Tensor) -> tuple[Tensor, Tensor]:
        """Values up to a constant, and gradients, at constrained parameters (draw, parameter)."""
        terms = zip(
            self.full.at(constrained),
            self.subsample.at(constrained),
            self.subsample_expansion.at(constrained),
            strict=True,
        )
        value, gradient = (full + exact - expanded for full, exact, expanded in terms)
        return value, gradient


def fit_gaussian(target: Target, guide: Gaussian, rng: np.random.Generator, history: History) -> Gaussian:
    """Maximises the ELBO from `guide`. `scale` of the result is lower triangular."""
    quadratic = target.full.concave()
    layout = guide.layout

    def cheap(unconstrained: Tensor) -> Tensor:
        constrained, log_prior = layout.constrained_and_log_prior(unconstrained)
        return log_prior + (constrained * quadratic.gradient(constrained.detach())).sum(-1)

    def costly(unconstrained: Tensor) -> Tensor:
        constrained = layout.constrained(unconstrained)
        return (constrained * (target(constrained.detach())[1] - quadratic.gradient(constrained.detach()))).sum(-1)

    def whole(unconstrained: Tensor) -> Tensor:
        constrained, log_prior = layout.constrained_and_log_prior(unconstrained)
        return log_prior + (constrained * target(constrained.detach())[1]).sum(-1)

    def gradient(guide: Gaussian, draws: int) -> tuple[Tensor, Tensor]:
        if layout.estimates_population:
            return _whitened_gradient(guide, whole, draws, rng, entropy=True)
        shift, stretch = _whitened_gradient(guide, cheap, _CHEAP_DRAWS, rng, entropy=True)
        more_shift, more_stretch = _whitened_gradient(guide, costly, draws, rng, entropy=False)
        return shift + more_shift, stretch + more_stretch

    windows, draws, spent = Windows(history), _COSTLY_DRAWS, 0
    most_draws = max(4 * _COSTLY_DRAWS, layout.size // 4 * 2) if layout.estimates_population else 4 * _COSTLY_DRAWS
    while windows.error > _TOLERANCE and spent < target.patience * most_draws // (4 * _COSTLY_DRAWS):
        rate = 0.6 / math.sqrt(1 + windows.steps / _WINDOW / 6)
        states, cut_short = [], 0
        for _ in range(_WINDOW):
            shift, stretch = gradient(guide, draws)
            guide, taken_whole = _step(guide, rate * shift, rate * stretch)
            states.append(guide)
            cut_short += not taken_whole
        windows.add(states)
        spent += _WINDOW * draws
        if cut_short > 1:  # the noise is too large for steps of this length
            draws = min(2 * draws, most_draws)
    return windows.result()


class Windows:
    """The guide's states, averaged over runs of steps. The first quarter of the runs is only the approach.

    Given standard normal `noise` (draw, parameter), they are judged on the constrained scale. Near a singular
    correlation matrix the unconstrained coordinates can wander far, and change nothing that is reported.
    """

    def __init__(self, history: History, noise: Tensor | None = None) -> None:
        self.steps, self.error = 0, math.inf
        self._history, self._count = history, 0
        self._kept: list[tuple[Tensor, Tensor]] = []  # each run's mean and covariance
        self._noise, self._watched = noise, list[Tensor]()  # its means and SDs (2, parameter)

    def add(self, states: list[Gaussian]) -> None:
        self._layout, self.steps, self._count = states[0].layout, self.steps + len(states), self._count + 1
        self._kept.append(_average([(each.mean, each.scale @ each.scale.T) for each in states]))
        del self._kept[: len(self._kept) - (self._count - self._count // 4 - 1)]
        if self._kept:
            self._watched = [*self._watched, self._summary(*self._kept[-1])][-len(self._kept) :]
        if len(self._kept) >= 3:
            self.error = _error(torch.stack(self._watched))
            self._history.record("uncertainty", self.steps, "largest error, in posterior SDs", self.error)

    def _summary(self, mean: Tensor, covariance: Tensor) -> Tensor:
        if self._noise is None:
            return torch.stack([mean, covariance.diagonal().sqrt()])
        constrained = self._layout.constrained(mean + self._noise @ torch.linalg.cholesky(covariance).T)
        return torch.stack([constrained.mean(0), constrained.std(0)])

    def result(self) -> Gaussian:
        if not self.error < _UNSETTLED:
            self._history.problems.append(
                f"The posterior of the item parameters did not settle (it still moves by {self.error:.2f} SDs). "
                "The data may be too few for this model: add examinees, or use fewer attributes."
            )
        mean, covariance = _average(self._kept)
        return Gaussian(self._layout, mean, torch.linalg.cholesky(covariance).contiguous())


def log_ratio_sd(target: Target, guide: Gaussian, rng: np.random.Generator, history: History, step: int) -> float:
    """The SD of log(posterior / guide), which is 0 for a perfect guide."""
    noise = antithetic_normal(_CHECK_DRAWS, len(guide.mean), rng, guide.mean.device)
    constrained, log_prior = guide.constrained_and_log_prior(noise)
    spread = float((target(constrained)[0] + log_prior + noise.square().sum(1) / 2).std())
    history.record("skew", step, "SD of log(posterior / guide)", spread)
    return spread


def laplace(logits: Layout, quadratic: Quadratic, mode: Tensor) -> Gaussian:
    """The Laplace approximation, on a scale that bends each bounded parameter over about its posterior SD."""
    chance = mode[logits.bounded].sigmoid()
    sd = chance * (1 - chance) * laplace_scale(logits, quadratic, mode)[logits.bounded].norm(dim=1)
    layout = logits.sharpened(1 / sd.clamp(min=1e-12))
    start = layout.resharpened(mode)
    return Gaussian(layout, start, laplace_scale(layout, quadratic, start))


def _whitened_gradient(
    guide: Gaussian, term: Callable[[Tensor], Tensor], draws: int, rng: np.random.Generator, *, entropy: bool
) -> tuple[Tensor, Tensor]:
    """The gradient of E[term] in the guide's own coordinates: for its mean, and for its log covariance.

    With `entropy`, the guide's entropy is added by its path derivative, whose noise cancels that of a term
    which the guide fits well.
    """
    noise = antithetic_normal(draws, len(guide.mean), rng, guide.mean.device).requires_grad_()
    (pull,) = torch.autograd.grad(term(guide.at(noise)).sum(), noise)
    noise = noise.detach()
    if entropy:
        pull = pull + noise
    stretch = pull.T @ noise / draws
    return pull.mean(0), (stretch + stretch.T) / 2


def _step(guide: Gaussian, shift: Tensor, stretch: Tensor) -> tuple[Gaussian, bool]:
    """One step, and whether it was taken whole. It is cut short where it would throw the guide far."""
    values, vectors = torch.linalg.eigh(stretch)
    excess = max(float(values.abs().max()), float(shift.abs().max()), 1.0)
    root = (vectors * (values / excess / 2).exp()) @ vectors.T
    return Gaussian(guide.layout, guide.at(shift / excess), guide.scale @ root), excess == 1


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
