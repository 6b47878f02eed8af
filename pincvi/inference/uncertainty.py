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
from pincvi.inference.journal import Journal
from pincvi.inference.likelihood import GridLikelihood, ParticleLikelihood
from pincvi.inference.quadratic import Quadratic, laplace_scale
from pincvi.models.parameters import Layout
from pincvi.models.program import Program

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
    subsample: GridLikelihood | ParticleLikelihood
    subsample_expansion: Quadratic
    patience: int  # how many passes over the subsample may be spent

    def __call__(self, natural: Tensor) -> tuple[Tensor, Tensor]:
        """Values up to a constant, and gradients, at natural parameters (draw, parameter)."""
        terms = zip(
            self.full.at(natural), self.subsample.at(natural), self.subsample_expansion.at(natural), strict=True
        )
        value, gradient = (full + exact - expanded for full, exact, expanded in terms)
        return value, gradient


def fit_gaussian(
    program: Program, target: Target, guide: Gaussian, rng: np.random.Generator, journal: Journal
) -> Gaussian:
    """Maximises the ELBO from `guide`. `scale` of the result is lower triangular."""
    quadratic = target.full.concave()
    layout = guide.layout

    def cheap(position: Tensor) -> Tensor:
        natural, log_prior = layout.natural_and_log_prior(position)
        return log_prior + (natural * quadratic.gradient(natural.detach())).sum(-1)

    def costly(position: Tensor) -> Tensor:
        natural = layout.natural(position)
        return (natural * (target(natural.detach())[1] - quadratic.gradient(natural.detach()))).sum(-1)

    def whole(position: Tensor) -> Tensor:
        natural, log_prior = layout.natural_and_log_prior(position)
        return log_prior + (natural * target(natural.detach())[1]).sum(-1)

    def gradient(guide: Gaussian, draws: int) -> tuple[Tensor, Tensor]:
        if program.estimates_population:
            return _whitened_gradient(guide, whole, draws, rng, entropy=True)
        shift, stretch = _whitened_gradient(guide, cheap, _CHEAP_DRAWS, rng, entropy=True)
        more_shift, more_stretch = _whitened_gradient(guide, costly, draws, rng, entropy=False)
        return shift + more_shift, stretch + more_stretch

    windows: list[tuple[Tensor, Tensor]] = []  # the mean and covariance, averaged over each window
    draws, spent, error = _COSTLY_DRAWS, 0, math.inf
    most_draws = max(4 * _COSTLY_DRAWS, layout.size // 4 * 2) if program.estimates_population else 4 * _COSTLY_DRAWS
    while error > _TOLERANCE and spent < target.patience * most_draws // (4 * _COSTLY_DRAWS):
        rate = 0.6 / math.sqrt(1 + len(windows) / 6)
        states, cut_short = [], 0
        for _ in range(_WINDOW):
            shift, stretch = gradient(guide, draws)
            guide, taken_whole = _step(guide, rate * shift, rate * stretch)
            states.append((guide.mean, guide.scale @ guide.scale.T))
            cut_short += not taken_whole
        windows.append(_average(states))
        spent += _WINDOW * draws
        if cut_short > 1:  # the noise is too large for steps of this length
            draws = min(2 * draws, most_draws)
        kept = windows[len(windows) // 4 + 1 :]  # the first quarter is the approach
        if len(kept) >= 3:
            error = _error(kept)
            journal.record("uncertainty", len(windows) * _WINDOW, "largest error, in posterior SDs", error)
    if not error < _UNSETTLED:
        journal.problems.append(
            f"The posterior of the item parameters did not settle (it still moves by {error:.2f} SDs). "
            "The data may be too few for this model: add examinees, or use fewer attributes."
        )
    mean, covariance = _average(kept)
    return Gaussian(layout, mean, torch.linalg.cholesky(covariance).contiguous())


def shortfall(target: Target, guide: Gaussian, rng: np.random.Generator, journal: Journal, step: int) -> float:
    """The SD of log(posterior / guide), which is 0 for a perfect guide."""
    noise = antithetic_normal(_CHECK_DRAWS, len(guide.mean), rng, guide.mean.device)
    natural, log_prior = guide.natural_and_log_prior(noise)
    spread = float((target(natural)[0] + log_prior + noise.square().sum(1) / 2).std())
    journal.record("skew", step, "SD of log(posterior / guide)", spread)
    return spread


def laplace(program: Program, quadratic: Quadratic, mode: Tensor) -> Gaussian:
    """The Laplace approximation, on a scale that bends each item parameter over about its posterior SD."""
    items = slice(2 * program.items)
    chance = mode[items].sigmoid()
    sd = chance * (1 - chance) * laplace_scale(program.layout, quadratic, mode)[items].norm(dim=1)
    layout = Layout(program.population, program.q, 1 / sd)
    start = layout.unconstrained({name: value for name, (value, _) in program.layout.sites(mode).items()})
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


def _error(windows: list[tuple[Tensor, Tensor]]) -> float:
    """The largest error of the windows' average in a mean or an SD, in SDs: its noise, or else its drift."""
    sds = torch.stack([covariance.diagonal().sqrt() for _, covariance in windows])
    series = torch.stack([torch.stack([mean for mean, _ in windows]), sds], 1) / sds.mean(0)
    noise = series.std(0) / math.sqrt(len(windows))
    early, late = series.chunk(2)
    drift = (early.mean(0) - late.mean(0)).abs() / 2
    # Neighbouring windows are correlated, so a short series understates both.
    return float(torch.maximum(noise, drift).max()) * (1 + 6 / len(windows))
