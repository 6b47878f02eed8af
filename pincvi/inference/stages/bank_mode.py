"""The mode of a bank's posterior, reached through ever larger samples. docs/inference.md describes it."""

from functools import partial

import numpy as np
import torch

from pincvi.errors import InputError
from pincvi.guides.messages import MessagePassing
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.integrators.bias_correction import BiasCorrection
from pincvi.inference.integrators.grid import Grid, least_nodes, settled_shape
from pincvi.inference.stages.preconditioned import Point, preconditioned_lbfgs
from pincvi.inference.stages.svi import starting_position
from pincvi.models.program import Program
from pincvi.numerics.answers import Answers
from pincvi.numerics.particles import BasePoints

_GROWTH = 8  # from one sample to the next
_MIN_TAKERS = 300  # of the first
_CORRECTED_TAKERS = 4000  # with fewer, messages bias the items by under 0.4 standard errors (rms)
_CORRECTION_PARTICLES = 64
_PROBE = 256
_MAX_TABLE = 2**25  # profiles × items


def probe_of(dataset: DataSet, rng: np.random.Generator) -> Answers:
    """A few hundred people, on whom choices about precision are measured."""
    some = dataset.listed(-(-2 * _PROBE * dataset.takers // dataset.people) + 8).answers
    return some[torch.as_tensor(rng.permutation(len(some))[:_PROBE], device=dataset.device)]


def bank_mode(
    program: Program, dataset: DataSet, takers: int, probe: Answers, rng: np.random.Generator, history: History
) -> Point:
    """The mode for `takers` people an item, reached through ever larger samples."""
    if program.population.binary and least_nodes(program) * program.items > _MAX_TABLE:
        raise InputError(
            f"{program.population.name} tabulates every item under every profile, and the limit is {_MAX_TABLE:,} "
            f"entries; here there are {least_nodes(program) * program.items:,}. Merge attributes, or choose ho-pinc."
        )
    sizes = [takers]
    while sizes[0] // _GROWTH >= _MIN_TAKERS:
        sizes.insert(0, sizes[0] // _GROWTH)
    if len(sizes) == 1:
        sizes.insert(0, takers - 1)  # a rough mode first, to choose the grid or measure the bias at
    unconstrained = starting_position(program, torch.as_tensor(dataset.tally, device=program.device))
    for size in sizes:
        constrained, grid, correction = program.layout.constrained(unconstrained), None, unconstrained.new_zeros(())
        if program.estimates_population:
            grid = Grid(program, settled_shape(program, constrained[None], probe))
        elif size >= max(dataset.takers, _CORRECTED_TAKERS):
            points = BasePoints.draw(program.attributes, _CORRECTION_PARTICLES, 1, rng, program.device)
            make = partial(BiasCorrection, MessagePassing(program, constrained), points, int(rng.integers(2**63)))
            (correction,) = dataset.summed(make, size, listed=True)(constrained)
        point, settled = preconditioned_lbfgs(program, grid, dataset, size, unconstrained, correction, history)
        unconstrained = point.unconstrained
    if not settled:
        history.problems.append(
            "The item parameters were still moving at the last step. The design may not identify them: give each "
            "item to more people, with other items of its attributes, or fit a simpler model."
        )
    return point
