"""The mode by Newton's method on the observed information, through ever larger samples up to the full data."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.curvature.quadratic import Quadratic, laplace_scale, maximise
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.integrators.choosing import (
    MAX_GRID_NODES,
    PRECISE,
    QUICK,
    allowed_variance,
    choose_integrator,
    probe_rows,
)
from pincvi.inference.integrators.grid import least_nodes
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.likelihood import Integrator, Likelihood
from pincvi.inference.sample import Sample
from pincvi.inference.stages.natural_gradients import Target
from pincvi.models.parameters import Layout
from pincvi.models.program import Program

WORKING_TAKERS = 4096  # the subsample that is passed over hundreds of times
_PARTICLE_PASSES, _GRID_PASSES = 640, 2000  # over that subsample, at most
_TINY_GRID_NODES = 128  # so cheap that the working subsample can be four times as large
_GROWTH = 8  # from one sample to the next
_MAX_STEPS = 8  # for each sample
_SEARCH_STEPS = 20
_CURVATURE_TAKERS = 2**15
_RIDGE_STEP = 0.005
_TOLERANCE = 0.2  # rms, in standard errors: the error allowed in the last step
_SD_TOLERANCE = 0.1


@dataclass(frozen=True)
class NewtonMode:
    unconstrained: Tensor
    target: Target  # the log-likelihood near it


def newton_mode(
    program: Program, encoder: Encoder, dataset: DataSet, start: Tensor, rng: np.random.Generator, history: History
) -> NewtonMode:
    """Finds the mode from unconstrained values near it: by L-BFGS on a subsample, and then by Newton's method."""
    working_takers = WORKING_TAKERS * (4 if least_nodes(program) <= _TINY_GRID_NODES else 1)
    working = dataset.sample(working_takers)
    probe, layout, variance = probe_rows(working, rng), program.layout, allowed_variance(dataset.takers)
    quick = choose_integrator(program, encoder, layout.constrained(start), probe, QUICK, variance, rng)
    mode = first_mode(quick, working.scaled(min(working_takers / dataset.takers, 1)), start)
    precise = choose_integrator(program, encoder, layout.constrained(mode), probe, PRECISE, variance, rng)
    mode, quadratic = full_mode(precise, dataset, mode, working_takers, history)

    if precise.grid is not None:
        quick = precise
    whole = quick is precise and dataset.takers <= working_takers
    expansion = quadratic if whole else expand(quick, working, quadratic.anchor)
    patience = _PARTICLE_PASSES if quick.grid is None or quick.grid.size > MAX_GRID_NODES else _GRID_PASSES
    return NewtonMode(mode, Target(quadratic, quick.likelihood(working), expansion, patience))


def expand(integrator: Integrator | Grouped, sample: Sample, constrained: Tensor) -> Quadratic:
    return Quadratic(
        constrained, integrator.likelihood(sample)(constrained)[1], integrator.information(sample, constrained)
    )


def first_mode(integrator: Integrator | Grouped, sample: Sample, start: Tensor) -> Tensor:
    """The mode for a sample small enough to pass over many times."""
    layout = integrator.layout
    scale = laplace_scale(layout, expand(integrator, sample, layout.constrained(start)).concave(), start)
    return maximise(layout, integrator.likelihood(sample), start, scale, steps=100)


def growing_sizes(start: int, end: int) -> list[int]:
    sizes = [end]
    while sizes[0] // _GROWTH > 1.5 * start:
        sizes.insert(0, sizes[0] // _GROWTH)
    return sizes


def full_mode(
    integrator: Integrator, dataset: DataSet, start: Tensor, start_takers: int, history: History
) -> tuple[Tensor, Quadratic]:
    """The full-data mode, from that of a subsample, and an expansion of the log-likelihood near it.

    Each sample's mode lies about √(_GROWTH − 1) standard errors from the next one's. Where the log-likelihood
    is quadratic over that distance, one Newton step covers it and the full data are read once.
    """
    unconstrained = start
    for takers in growing_sizes(start_takers, dataset.takers):
        unconstrained, quadratic, settled = _newton(integrator, dataset, takers, unconstrained, history)
    if not settled:
        history.problems.append(
            f"The item parameters were still moving after {_MAX_STEPS} Newton steps. The Q-matrix may not "
            "identify them: give each attribute at least three items, or fit a simpler model."
        )
    return unconstrained, quadratic


def _newton(
    integrator: Integrator, dataset: DataSet, takers: int, unconstrained: Tensor, history: History
) -> tuple[Tensor, Quadratic, bool]:
    """Steps to the mode for `takers` people, and says whether the last step was within tolerance."""
    layout = integrator.program.layout
    final = takers == dataset.takers
    share = takers / dataset.takers  # a subsample counts as itself, so that the prior keeps its due weight
    likelihood = dataset.summed(integrator.likelihood, takers)
    curvature_takers = _CURVATURE_TAKERS if final else _CURVATURE_TAKERS // 2
    program = integrator.program
    ridged = program.estimates_population and not program.population.binary and curvature_takers < takers
    for attempt in range(_MAX_STEPS):
        anchor, constrained = unconstrained, layout.constrained(unconstrained)
        halves = dataset.sample(min(curvature_takers, takers)).scaled(share).halves()
        first, second = raw = [integrator.information(half, constrained) for half in halves]
        quadratic = Quadratic(constrained, likelihood(constrained)[1], first + second)
        if ridged and attempt:
            first, second = _exact_along_ridges(likelihood, quadratic.concave(), raw, program.items)
            quadratic = replace(quadratic, information=first + second)
        concave = quadratic.concave()
        scale = laplace_scale(layout, concave, anchor)
        search = partial(maximise, layout, likelihood, anchor, scale, steps=_SEARCH_STEPS, tolerance=_TOLERANCE)
        if ridged and not attempt:
            # Ridges curve, so a first step along them always falls short: search before paying for their curvature.
            unconstrained = search()
            continue

        unconstrained = maximise(layout, concave, anchor, scale, steps=200)
        # The step errs as far as the gradient leaves its straight line, and as far as the curvature is noisy.
        # The two halves' curvatures differ by as much as their sum errs.
        unseen = math.sqrt(max(1 - curvature_takers / takers, 0))
        step, half = layout.constrained(unconstrained) - constrained, integrator.likelihood(halves[0])
        bend = 2 * (half(constrained + step)[1] - half(constrained)[1] + raw[0] @ step)
        error = _in_standard_errors(layout, concave, unconstrained, bend + unseen * (first - second) @ step)
        history.record("mode", takers, "error of the step, in standard errors", error)
        if not error < (_TOLERANCE if final else 4 * _TOLERANCE):
            unconstrained = search()  # the expansion is no guide this far out, so follow the likelihood itself
        elif final and unseen and unseen * _spread(layout, quadratic, first, second, unconstrained) > _SD_TOLERANCE:
            curvature_takers *= 4
        else:
            return unconstrained, quadratic, True
    return unconstrained, quadratic, False


def _in_standard_errors(layout: Layout, quadratic: Quadratic, unconstrained: Tensor, slope: Tensor) -> float:
    """How far (rms) the mode at `unconstrained` moves if `slope` is added to the log-likelihood's gradient."""
    scale = laplace_scale(layout, quadratic, unconstrained)
    _, pull = torch.autograd.functional.vjp(layout.constrained, unconstrained, slope)
    return float((scale @ (pull @ scale) / scale.norm(dim=1)).square().mean().sqrt())


def _exact_along_ridges(likelihood: Likelihood, rough: Quadratic, halves: list[Tensor], items: int) -> list[Tensor]:
    """Mends the population's rows and columns of each half's information with differences on the full data.

    Slip and guess can absorb nearly all of a change in a population parameter. The little curvature left along
    that ridge sets the standard errors, and a subsample's noise would swamp it.
    """
    own, rest = slice(2 * items), slice(2 * items, None)
    information = rough.information
    # The added identity stands in for the prior, where the data say nothing about an item.
    identity = torch.eye(len(information), dtype=information.dtype, device=information.device)
    follow = -torch.linalg.solve(information[own, own] + identity[own, own], information[own, rest])
    products = []
    for ridge in torch.cat([follow, identity[rest, rest]]).T:
        # Short enough for the gradient to stay straight, and for slip and guess to stay above zero.
        length = min(_RIDGE_STEP, float((rough.anchor[own] / ridge[own].abs()).min()) / 2)
        change = likelihood(rough.anchor - length * ridge)[1] - likelihood(rough.anchor + length * ridge)[1]
        products.append(change / (2 * length))
    exact = torch.stack(products, 1) / 2
    mended = [half.clone() for half in halves]
    for half in mended:
        half[own, rest] = exact[own] - half[own, own] @ follow
        half[rest, own] = half[own, rest].T
        corner = exact[rest] - half[rest, own] @ follow
        half[rest, rest] = (corner + corner.T) / 2
    return mended


def _spread(layout: Layout, quadratic: Quadratic, first: Tensor, second: Tensor, unconstrained: Tensor) -> float:
    """The largest relative error of a standard error, from the curvature of two half samples."""
    one, other = (
        laplace_scale(layout, replace(quadratic, information=2 * half).concave(), unconstrained).norm(dim=1)
        for half in (first, second)
    )
    return float((one / other).log().abs().max()) / 2
