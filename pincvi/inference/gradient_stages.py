"""The mode and the uncertainty from gradients alone, where the populations have too many parameters for curvature.

The outer product of people's gradients only sets the units. What the stages converge to does not depend on it.
"""

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.inference.batched import Batches, fit_batched
from pincvi.inference.cohort import Cohort
from pincvi.inference.grouped import Grouped
from pincvi.inference.integrators import (
    PRECISE,
    ROUGH,
    ROUGH_VARIANCE,
    allowed_variance,
    choose_integrators,
    probe_rows,
)
from pincvi.inference.journal import Journal
from pincvi.inference.likelihood import Likelihood
from pincvi.inference.mode import growing_sizes
from pincvi.inference.quadratic import Quadratic, laplace_scale, maximise
from pincvi.inference.sample import Sample
from pincvi.inference.skewing import skewed
from pincvi.inference.svi import rehearse
from pincvi.inference.uncertainty import Target, laplace
from pincvi.models.groups import Groups
from pincvi.models.parameters import Layout

_FIRST_TAKERS, _TAKERS_PER_PARAMETER = 4096, 32
_POOL_TAKERS = 2**16  # that the batches are cut from
_CURVATURE_TAKERS = 2**14
_REHEARSAL_STEPS = 200
_MOST_PASSES = 12  # for each sample
_NEAR, _ROUGHLY, _CROWD_NEAR = 1.0, 2.0, 3.0  # standard errors; the guide's own steps cover what is left
_NOISE = 0.5  # nats: a smaller fall is no reason to step back
_SKEWED_TAKERS = 2**13


class Informative(Protocol):
    @property
    def layout(self) -> Layout: ...

    def information(self, sample: Sample, natural: Tensor) -> Tensor:
        """The outer product of people's gradients."""


def finish_by_gradients(
    groups: Groups,
    encoder: Encoder,
    cohort: Cohort,
    position: Tensor,
    rng: np.random.Generator,
    journal: Journal,
    *,
    skew: bool = True,
) -> Gaussian:
    """The guide, from an unconstrained `position` near the mode."""
    layout, working = groups.layout, cohort.sample(_FIRST_TAKERS)
    probe = probe_rows(working, rng)

    def integrator(counts: tuple[int, ...], variance: float) -> Grouped:
        return choose_integrators(groups, encoder, layout.natural(position), probe, counts, variance, rng)

    # With few people for each parameter, a subsample's mode is a worse start than the one given.
    if len(position) * _TAKERS_PER_PARAMETER <= _FIRST_TAKERS or cohort.takers <= _POOL_TAKERS:
        quick, some = integrator(ROUGH, ROUGH_VARIANCE), working.scaled(min(_FIRST_TAKERS / cohort.takers, 1))
        position = bhhh(quick, quick.likelihood(some), some, position, _ROUGHLY)[0]
    pool = cohort.sample(_POOL_TAKERS)
    if encoder.evidence is not None:
        rehearse(
            groups.members[0], encoder, layout.natural(position)[groups.columns[0]], pool.signs, _REHEARSAL_STEPS, rng
        )
    quick, precise = integrator(ROUGH, ROUGH_VARIANCE), integrator(PRECISE, allowed_variance(cohort.takers))
    for takers in growing_sizes(_FIRST_TAKERS, cohort.takers):
        some = cohort.sample(min(_CURVATURE_TAKERS, takers)).scaled(takers / cohort.takers)
        # Few particles leave the mode about a standard error off, which only a subsample's noise hides.
        by, tolerance = (quick, _ROUGHLY) if takers < cohort.takers else (precise, _NEAR)
        tolerance = _CROWD_NEAR if takers > _POOL_TAKERS else tolerance
        position, quadratic, passes = bhhh(quick, cohort.summed(by.likelihood, takers), some, position, tolerance)
        journal.record("mode", takers, "passes over the people", passes)

    guide = fit_batched(Batches(quick, pool, quadratic), laplace(layout, quadratic, position), rng, journal)
    if not (skew and cohort.takers <= _SKEWED_TAKERS and all(member.grid for member in precise.members)):
        return guide
    return skewed(Target(quadratic, precise.likelihood(pool), quadratic, 0), guide, rng, journal)


def bhhh(
    quick: Informative, likelihood: Likelihood, some: Sample, position: Tensor, tolerance: float
) -> tuple[Tensor, Quadratic, int]:
    """Steps of Berndt, Hall, Hall and Hausman (1974), until one moves no parameter by `tolerance` standard errors.

    Gives the last position, the expansion that led there, and the count of passes. The outer product is that of `some`.
    """
    layout, passes = quick.layout, 0
    best, start, share = -math.inf, position, 1.0
    while passes < _MOST_PASSES:
        natural, log_prior = layout.natural_and_log_prior(position)
        (value, gradient), passes = likelihood(natural), passes + 1
        if not value + float(log_prior) > best - _NOISE and passes > 1:
            position, share = torch.lerp(start, position, 0.4), 0.6 * share
            continue
        best, start = value + float(log_prior), position
        quadratic = Quadratic(natural, gradient, quick.information(some, natural))
        scale = laplace_scale(layout, quadratic, start)
        step = maximise(layout, quadratic, start, scale, steps=100, tolerance=0.1) - start
        position = start + share * step
        if (step / scale.norm(dim=1)).abs().max() < tolerance:
            return position, quadratic, passes
    return start, quadratic, passes
