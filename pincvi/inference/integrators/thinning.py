"""The coarsest grid that leaves the posterior of the globals as it is, for stages that evaluate it very often."""

import math
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pincvi.inference.integrators.choosing import probe_rows
from pincvi.inference.integrators.grid import MAX_NODES, Grid, Shape, grid_size, is_gauss, least_nodes, settled_shape
from pincvi.inference.integrators.grid_likelihood import GridLikelihood
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.sample import Sample
from pincvi.kernels.language import LANES
from pincvi.models.program import Program

DRAWS = 8  # of the posterior, that grids are compared on
_MAX_MARGINAL_NODES = 4096  # beyond it particles, or NUTS on the joint model, cost less
_GRID_ERROR = 0.05  # SD, over the posterior, of the error in the log-likelihood; no mean moves by more SDs than this
_FEW_NODES = 1024  # whose tables for all the draws take little memory
_MIN_NODES = 7  # equally spaced, on one axis


def thinned(integrator: Grouped, draws: Tensor, sample: Sample, rng: np.random.Generator) -> Grouped:
    """With the `marginal_shape` for each group that has one, and as it was for any other."""
    members = list(integrator.members)
    for number, columns, member, own in integrator.split(sample):
        shape = marginal_shape(member.program, draws[:, columns], own, rng)
        members[number] = member if shape is None else replace(member, grid=Grid(member.program, shape))
    return Grouped(integrator.groups, members)


def marginal_shape(program: Program, draws: Tensor, sample: Sample, rng: np.random.Generator) -> Shape | None:
    """An affordable grid that leaves the posterior round the constrained `draws` as it is, if there is one."""
    exact = program.population.grid_shape(program.q, 0)
    if program.population.binary:
        return exact
    gauss = is_gauss(program)
    if least_nodes(program) <= (_MAX_MARGINAL_NODES if gauss else MAX_NODES):
        exact = settled_shape(program, draws, probe_rows(sample, rng))

    @cache
    def values(shape: Shape) -> Tensor:
        likelihood, together = GridLikelihood(Grid(program, shape), sample), math.prod(shape) <= _FEW_NODES
        return torch.cat([likelihood.at(some)[0] for some in draws.split(len(draws) if together else 1)])

    if not gauss and math.prod(exact) <= MAX_NODES:
        # The answers say less about each later coordinate, which so needs fewer nodes.
        finest, (fewest, step) = exact, (_MIN_NODES, 1) if len(exact) > 1 else (LANES, LANES)  # the kernel's unit
        for axis in reversed(range(len(exact))):
            trials = ((*exact[:axis], count, *exact[axis + 1 :]) for count in range(fewest, exact[axis], step))
            allowed = _GRID_ERROR * math.sqrt(1 - axis / len(exact))
            exact = next((trial for trial in trials if (values(trial) - values(finest)).std() < allowed), exact)
    if len(exact) > 1 and gauss:
        capped = [tuple(min(count, most) for count in exact) for most in range(3, max(exact) + 1)]
        for coarse, fine in pairwise(capped):
            if math.prod(coarse) > _MAX_MARGINAL_NODES or math.prod(fine) > MAX_NODES:
                break
            if (values(coarse) - values(fine)).std() < _GRID_ERROR:
                return coarse
    return exact if grid_size(exact) <= _MAX_MARGINAL_NODES else None
