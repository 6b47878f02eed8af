"""Choosing how finely to integrate people out."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.integrators.grid import Grid, least_nodes, settled_shape
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.importance import SampledPosterior
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.inference.sample import Sample
from pincvi.models.groups import Groups
from pincvi.models.program import Program

QUICK, PRECISE = (32,), (64, 128, 256, 512, 1024)  # particles
ROUGH, ROUGH_VARIANCE = (16, 32, 64, 128), 0.01  # particles, and the noise of a log-likelihood that they may leave
MAX_GRID_NODES = 1024  # a larger grid is slower than particles
_POINTS = 2**18  # base points in all; people share a set only beyond that
_PROBE = 1024


def probe_rows(sample: Sample, rng: np.random.Generator) -> Tensor:
    """The responses on which precision is measured."""
    return sample.signs[torch.as_tensor(rng.permutation(len(sample))[:_PROBE], device=sample.signs.device)]


def allowed_variance(takers: int) -> float:
    """Of a person's estimated log-likelihood.

    Where it is v, the item parameters were measured to get noise of about 2√v standard errors, and a bias of about
    0.2 v √takers.
    """
    return min(0.005, 1.5 / takers**0.5)


def fits_on_grid(program: Program) -> bool:
    return least_nodes(program) <= MAX_GRID_NODES or program.population.binary


def choose_integrators(
    groups: Groups,
    encoder: Encoder,
    constrained: Tensor,
    probe: Tensor,
    counts: tuple[int, ...],
    variance: float,
    rng: np.random.Generator,
) -> Grouped:
    pairs = zip(groups.members, groups.columns, strict=True)
    return Grouped(
        groups,
        [choose_integrator(each, encoder, constrained[own], probe, counts, variance, rng) for each, own in pairs],
    )


def choose_integrator(
    program: Program,
    encoder: Encoder,
    constrained: Tensor,
    probe: Tensor,
    counts: tuple[int, ...],
    variance: float,
    rng: np.random.Generator,
) -> Integrator:
    """The grid if it is small, and the first of `counts` particles that give a log-likelihood that `variance`."""
    encoder = encoder.under(program, program.layout.split(constrained).population)
    for count in counts:
        points = program.points(count, _POINTS // count, rng)
        if count == counts[-1] or program.population.binary:
            break
        one, other = (
            SampledPosterior(program, encoder, constrained[None], points.window(start, len(probe)))(probe)[2]
            for start in (0, points.sets // 2 + 1)
        )
        if float((one - other).square().mean()) / 2 < variance:
            break
    integrator = Integrator(program, encoder, points, origin=constrained)
    if not fits_on_grid(program):
        return integrator
    return replace(integrator, grid=Grid(program, settled_shape(program, constrained[None], probe)))
