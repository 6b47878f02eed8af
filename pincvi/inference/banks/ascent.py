"""The mode of a bank's posterior, by quasi-Newton steps that start from its structured covariance.

The steps use gradients alone. A few rounds of messages give a gradient that is not quite the derivative of any value,
which would stall a line search.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pincvi.guides.messages import MessagePassing
from pincvi.inference.banks.curvature import Covariance, gradient_and_covariance
from pincvi.inference.banks.passes import GridPass, MessagePass, Sums
from pincvi.inference.cohort import Cohort
from pincvi.inference.grid import Grid
from pincvi.inference.journal import Journal
from pincvi.models.program import Program
from pincvi.numerics.optimisers import Secants

_MOST_STEPS = 80
_MEMORY = 12
_LONGEST = 1.0  # step of one unconstrained value
_TOLERANCE = 0.1  # rms, in standard errors: of the step that is left, among the items and in the population


@dataclass(frozen=True)
class Point:
    position: Tensor  # unconstrained
    sums: Sums
    gradient: Tensor  # of the log posterior there
    covariance: Covariance


def ascend(
    program: Program,
    grid: Grid | None,
    cohort: Cohort,
    takers: int,
    start: Tensor,
    tilt: Tensor,
    journal: Journal,
) -> tuple[Point, bool]:
    """The mode for about `takers` people an item, and whether it was reached.

    With no `grid`, messages are passed. `tilt` is added to the log-likelihood's gradient.
    """
    layout = program.layout
    make = partial(GridPass, grid) if grid else partial(MessagePass, MessagePassing(program, layout.natural(start)))
    total, people = cohort.summed(make, takers, listed=True), cohort.people * min(takers / cohort.takers, 1)

    def evaluate(position: Tensor) -> Point:
        free = position.detach().requires_grad_()
        natural, log_prior = layout.natural_and_log_prior(free)
        slope, *others = total(natural.detach())
        sums = Sums(slope + tilt, *others)
        (gradient,) = torch.autograd.grad(log_prior + natural @ sums.gradient, free)
        return Point(position, sums, *gradient_and_covariance(program, grid, position, gradient, sums, people))

    tolerance = _TOLERANCE if takers >= cohort.takers else 5 * _TOLERANCE
    secants, here = Secants(_MEMORY), evaluate(start)
    for _ in range(_MOST_STEPS):
        step = secants.direction(here.gradient, here.covariance.times)
        parts = (step / here.covariance.sd()).tensor_split([2 * program.items])
        left = max(float(part.square().mean().sqrt()) for part in parts if len(part))
        journal.record("mode", takers, "step still to take, in standard errors", left)
        if left < tolerance:
            return here, True
        there = _advance(evaluate, here, step.clamp(-_LONGEST, _LONGEST))
        secants.add(there.position - here.position, here.gradient, there.gradient)
        here = there
    return here, False


def _advance(evaluate: Callable[[Tensor], Point], here: Point, step: Tensor) -> Point:
    """The whole step, unless it overshoots so far that the posterior would fall."""
    there = evaluate(here.position + step)
    rise, fall = float(step @ here.gradient), -float(step @ there.gradient)
    return evaluate(here.position + step * max(rise / (rise + fall), 0.1)) if fall > rise > 0 else there
