"""Integration that is precise, not quick: what a fit is judged by."""

import math

import numpy as np
from torch import Tensor

from pincvi.inference.cohort import Cohort
from pincvi.inference.grid import ExactPosterior, Grid, Shape
from pincvi.inference.grouped import Grouped
from pincvi.inference.importance import SampledPosterior
from pincvi.inference.likelihood import Integrator
from pincvi.inference.mode import expand
from pincvi.inference.pipeline import Calibration
from pincvi.inference.quadratic import laplace_scale, maximise

_MOST_NODES = 4096  # beyond it particles are quicker, and about as precise
_POINTS = 2**19
_PARTICLES_PER_DRAW = 256
_CURVATURE_TAKERS = 2**14
_VANISHING_PRIOR = 0.003  # the log-likelihood falls about this much short for each parameter on a bound


def grid_shape(calibration: Calibration) -> Shape | None:
    """The exact grid, if it is affordable."""
    scorer = calibration.scorer
    return scorer.grid if scorer.program.population.binary or math.prod(scorer.grid) <= _MOST_NODES else None


def integrator(calibration: Calibration, particles: int, rng: np.random.Generator) -> Integrator:
    """The exact grid, or else that many particles a person."""
    program, shape = calibration.scorer.program, grid_shape(calibration)
    points = program.points(particles, _POINTS // particles, rng)
    return Integrator(program, calibration.scorer.encoder, points, None if shape is None else Grid(program, shape))


def posteriors(
    calibration: Calibration, signs: Tensor, draws: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """People's means, SDs and log p(responses), averaged over fresh `draws` of the global parameters."""
    program, shape = calibration.scorer.program, grid_shape(calibration)
    natural = calibration.posterior.sample(draws, rng)
    if shape is not None:
        return ExactPosterior(program, shape, natural)(signs)
    points = program.points(len(natural) * _PARTICLES_PER_DRAW, 8, rng)
    return SampledPosterior(program, calibration.scorer.encoder, natural, points)(signs)


def greatest_log_likelihood(calibration: Calibration, signs: Tensor, rng: np.random.Generator) -> float:
    """The marginal log-likelihood at its maximum, which is sought from the posterior mean."""
    rough, cohort = integrator(calibration, 128, rng), Cohort.of(signs, rng)
    layout, everyone = rough.program.layout, cohort.sample(cohort.takers)
    start = layout.position(calibration.mean)
    bending = rough if rough.program.population.curved else Grouped.single(rough)
    scale = laplace_scale(layout, expand(bending, cohort.sample(_CURVATURE_TAKERS), calibration.mean).concave(), start)
    steps = 300 if cohort.takers <= _CURVATURE_TAKERS else 20
    best = maximise(layout, rough.likelihood(everyone), start, scale, steps, 0.005, _VANISHING_PRIOR)
    # Fresh particles, since the search has fitted the noise of its own.
    return integrator(calibration, 1024, rng).likelihood(everyone)(layout.natural(best))[0]
