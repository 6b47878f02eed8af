"""The mode by BHHH, from gradients alone, where the populations have too many parameters for curvature.

The outer product of people's gradients only sets the units. What the stages converge to does not depend on it.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.curvature.quadratic import Quadratic, laplace_scale, maximise
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.integrators.choosing import (
    PRECISE,
    ROUGH,
    ROUGH_VARIANCE,
    allowed_variance,
    choose_integrators,
    probe_rows,
)
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.likelihood import Likelihood
from pincvi.inference.sample import Sample
from pincvi.inference.stages.newton import growing_sizes
from pincvi.inference.stages.svi import train_proposal
from pincvi.models.groups import Groups
from pincvi.models.parameters import Layout

_FIRST_TAKERS, _TAKERS_PER_PARAMETER = 4096, 32
_POOL_TAKERS = 2**16  # that the batches are cut from
_CURVATURE_TAKERS = 2**14
_PROPOSAL_STEPS = 200
_MAX_PASSES = 12  # for each sample
_NEAR, _ROUGHLY, _CROWD_NEAR = 1.0, 2.0, 3.0  # standard errors; the guide's own steps cover what is left
_NOISE = 0.5  # nats: a smaller fall is no reason to step back


class Informative(Protocol):
    @property
    def layout(self) -> Layout: ...

    def information(self, sample: Sample, constrained: Tensor) -> Tensor:
        """The outer product of people's gradients."""


@dataclass(frozen=True)
class BhhhMode:
    unconstrained: Tensor
    quadratic: Quadratic  # the last expansion of the full data's log-likelihood
    pool: Sample  # the people that later stages cut their batches from
    quick: Grouped
    precise: Grouped


def bhhh_mode(
    groups: Groups,
    encoder: Encoder,
    dataset: DataSet,
    unconstrained: Tensor,
    rng: np.random.Generator,
    history: History,
) -> BhhhMode:
    """Finds the mode from `unconstrained` values near it, through ever larger samples."""
    layout, working = groups.layout, dataset.sample(_FIRST_TAKERS)
    probe = probe_rows(working, rng)

    def integrator(counts: tuple[int, ...], variance: float) -> Grouped:
        return choose_integrators(groups, encoder, layout.constrained(unconstrained), probe, counts, variance, rng)

    # With few people for each parameter, a subsample's mode is a worse start than the one given.
    if len(unconstrained) * _TAKERS_PER_PARAMETER <= _FIRST_TAKERS or dataset.takers <= _POOL_TAKERS:
        quick, some = integrator(ROUGH, ROUGH_VARIANCE), working.scaled(min(_FIRST_TAKERS / dataset.takers, 1))
        unconstrained = bhhh(quick, quick.likelihood(some), some, unconstrained, _ROUGHLY)[0]
    pool = dataset.sample(_POOL_TAKERS)
    if encoder.evidence is not None:
        train_proposal(
            groups.members[0],
            encoder,
            layout.constrained(unconstrained)[groups.columns[0]],
            pool.signs,
            _PROPOSAL_STEPS,
            rng,
        )
    quick, precise = integrator(ROUGH, ROUGH_VARIANCE), integrator(PRECISE, allowed_variance(dataset.takers))
    for takers in growing_sizes(_FIRST_TAKERS, dataset.takers):
        some = dataset.sample(min(_CURVATURE_TAKERS, takers)).scaled(takers / dataset.takers)
        # Few particles leave the mode about a standard error off, which only a subsample's noise hides.
        by, tolerance = (quick, _ROUGHLY) if takers < dataset.takers else (precise, _NEAR)
        tolerance = _CROWD_NEAR if takers > _POOL_TAKERS else tolerance
        unconstrained, quadratic, passes = bhhh(
            quick, dataset.summed(by.likelihood, takers), some, unconstrained, tolerance
        )
        history.record("mode", takers, "passes over the people", passes)
    return BhhhMode(unconstrained, quadratic, pool, quick, precise)


def bhhh(
    quick: Informative, likelihood: Likelihood, some: Sample, unconstrained: Tensor, tolerance: float
) -> tuple[Tensor, Quadratic, int]:
    """Steps of Berndt, Hall, Hall and Hausman (1974), until one moves no parameter by `tolerance` standard errors.

    Gives the last position, the expansion that led there, and the count of passes. The outer product is that of `some`.
    """
    layout, passes = quick.layout, 0
    best, start, share = -math.inf, unconstrained, 1.0
    while passes < _MAX_PASSES:
        constrained, log_prior = layout.constrained_and_log_prior(unconstrained)
        (value, gradient), passes = likelihood(constrained), passes + 1
        if not value + float(log_prior) > best - _NOISE and passes > 1:
            unconstrained, share = torch.lerp(start, unconstrained, 0.4), 0.6 * share
            continue
        best, start = value + float(log_prior), unconstrained
        quadratic = Quadratic(constrained, gradient, quick.information(some, constrained))
        scale = laplace_scale(layout, quadratic, start)
        step = maximise(layout, quadratic, start, scale, steps=100, tolerance=0.1) - start
        unconstrained = start + share * step
        if (step / scale.norm(dim=1)).abs().max() < tolerance:
            return unconstrained, quadratic, passes
    return start, quadratic, passes
