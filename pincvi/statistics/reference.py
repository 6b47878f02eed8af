"""Integration that is precise, not quick: what a fit is judged by."""

import numpy as np
from torch import Tensor

from pincvi.inference.curvature.dense import expand
from pincvi.inference.curvature.quadratic import laplace_scale, maximise
from pincvi.inference.dataset import DataSet
from pincvi.inference.integrators.grid import ExactPosterior, Grid, Shape, grid_size
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.importance import SampledPosterior
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.scoring.calibrated import Calibration

_MAX_NODES = 4096  # beyond it particles are quicker, and about as precise
_POINTS = 2**19
_PARTICLES_PER_DRAW = 256
_CURVATURE_TAKERS = 2**14
_VANISHING_PRIOR = 0.003  # the log-likelihood falls about this much short for each parameter on a bound


def grid_shape(calibration: Calibration) -> Shape | None:
    """The exact grid, if it is affordable."""
    scorer = calibration.scorer
    return scorer.grid if scorer.program.population.binary or grid_size(scorer.grid) <= _MAX_NODES else None


def integrator(calibration: Calibration, particles: int, rng: np.random.Generator) -> Integrator:
    """The exact grid, or else that many particles a person."""
    program, shape = calibration.scorer.program, grid_shape(calibration)
    points = program.points(particles, _POINTS // particles, rng)
    return Integrator(program, calibration.scorer.encoder, points, None if shape is None else Grid(program, shape))


def posteriors(
    calibration: Calibration, signs: Tensor, draws: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """People's means, SDs and log p(responses), averaged over fresh `draws` of the global parameters."""
    return posteriors_at(calibration, signs, calibration.posterior.sample(draws, rng), rng)


def posteriors_at(
    calibration: Calibration, signs: Tensor, constrained: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The same, over the draws `constrained` (draw, parameter)."""
    program, shape = calibration.scorer.program, grid_shape(calibration)
    if shape is not None:
        return ExactPosterior(program, shape, constrained)(signs)
    points = program.points(len(constrained) * _PARTICLES_PER_DRAW, 8, rng)
    return SampledPosterior(program, calibration.scorer.encoder, constrained, points)(signs)


def greatest_log_likelihood(calibration: Calibration, signs: Tensor, rng: np.random.Generator) -> float:
    """The marginal log-likelihood at its maximum, which is sought from the posterior mean."""
    rough, dataset = integrator(calibration, 128, rng), DataSet.of(signs, rng)
    layout, everyone = rough.program.layout, dataset.sample(dataset.takers)
    start = layout.unconstrained(calibration.mean)
    bending = rough if rough.program.population.curved else Grouped.single(rough)
    scale = laplace_scale(layout, expand(bending, dataset.sample(_CURVATURE_TAKERS), calibration.mean).concave(), start)
    steps = 300 if dataset.takers <= _CURVATURE_TAKERS else 20
    best = maximise(layout, rough.likelihood(everyone), start, scale, steps, 0.005, _VANISHING_PRIOR)
    # Fresh particles, since the search has fitted the noise of its own.
    return integrator(calibration, 1024, rng).likelihood(everyone)(layout.constrained(best))[0]
