"""Second-order steps on ever larger samples, ending with the full data."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from pincvi.inference.journal import Journal
from pincvi.inference.likelihood import Integrator
from pincvi.inference.quadratic import Quadratic, laplace_scale, maximise
from pincvi.inference.sample import Cohort, Sample

_GROWTH = 8  # from one sample to the next
_MOST_PASSES = 12  # over each sample
_CURVATURE_TAKERS = 2**16
_LONGEST_STEP = 5.0  # rms, in standard errors: an expansion is not trusted farther from its anchor
_TOLERANCE = 0.25  # rms, in standard errors: the error allowed in the last step
_ROUNDING = 1e-6  # of a log-likelihood summed from float32 terms, relative


def expand(integrator: Integrator, sample: Sample, natural: Tensor) -> Quadratic:
    return Quadratic(natural, integrator.likelihood(sample)(natural)[1], integrator.information(sample, natural))


def first_mode(integrator: Integrator, sample: Sample, start: Tensor) -> Tensor:
    """The mode for a sample small enough to pass over many times."""
    layout = integrator.program.layout
    scale = laplace_scale(layout, expand(integrator, sample, layout.natural(start)).concave(), start)
    return maximise(layout, integrator.likelihood(sample), start, scale, steps=100)


def full_mode(
    integrator: Integrator, cohort: Cohort, start: Tensor, start_takers: int, journal: Journal
) -> tuple[Tensor, Quadratic]:
    """The full-data mode, from that of a subsample, and an expansion of the log-likelihood near it.

    Each sample's mode lies about √(_GROWTH − 1) standard errors from the next one's, so one Newton step
    usually covers the distance and the full data are read once.
    """
    sizes = [cohort.takers]
    while sizes[0] // _GROWTH > 1.5 * start_takers:
        sizes.insert(0, sizes[0] // _GROWTH)
    position = start
    for takers in sizes:
        curvature_takers = min(takers, _CURVATURE_TAKERS if takers == cohort.takers else _CURVATURE_TAKERS // 4)
        position, quadratic, settled = _newton(integrator, cohort, takers, curvature_takers, position, journal)
    if not settled:
        journal.problems.append(
            f"The item parameters were still moving after {_MOST_PASSES} passes over the data. The Q-matrix "
            "may not identify them: give each attribute at least three items, or fit a simpler model."
        )
    return position, quadratic


def _newton(
    integrator: Integrator,
    cohort: Cohort,
    takers: int,
    curvature_takers: int,
    position: Tensor,
    journal: Journal,
) -> tuple[Tensor, Quadratic, bool]:
    layout = integrator.program.layout
    share = takers / cohort.takers  # a subsample counts as itself, so that the prior keeps its due weight
    likelihood = integrator.likelihood(cohort.sample(takers).scaled(share))
    halves = cohort.sample(curvature_takers).scaled(share).halves()
    best, damping = -math.inf, 1.0
    for _ in range(_MOST_PASSES):
        natural, log_prior = layout.natural_and_log_prior(position)
        value, slope = likelihood(natural)
        objective = value + float(log_prior)
        if objective > best - _ROUNDING * abs(value):
            first, second = (integrator.information(half, natural) for half in halves)
            best, anchor, damping = objective, position, max(damping / 3, 1.0)
            quadratic = Quadratic(natural, slope, first + second)
        else:
            damping *= 3
        concave = quadratic.concave()
        damped = replace(
            concave,
            information=damping * concave.information + (damping - 1) * concave.information.diagonal().diag() / 100,
        )
        position = maximise(layout, damped, anchor, laplace_scale(layout, damped, anchor), steps=200)

        scale = laplace_scale(layout, concave, position)
        step = layout.natural(position) - quadratic.anchor
        length = math.sqrt(max(float(step @ concave.information @ step), 0) / layout.size)
        # The halves' curvatures disagree by as much as their sum errs, and the step errs in proportion.
        _, pull = torch.autograd.functional.vjp(layout.natural, position, (first - second) @ step)
        error = float((pull @ scale).square().mean().sqrt()) * math.sqrt(1 - curvature_takers / takers)
        journal.record("mode", takers, "Newton step, in standard errors", length)
        if damping == 1 and length < _LONGEST_STEP and (error < _TOLERANCE or takers < cohort.takers):
            return position, quadratic, True
    return position, quadratic, False
