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
from pincvi.inference.curvature.blocks import Covariance, gradient_and_covariance
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.sparse_passes import GridPass, MessagePass, Sums
from pincvi.models.program import Program
from pincvi.numerics.optimisers import Secants

_MAX_STEPS = 80
_MEMORY = 12
_LONGEST = 1.0  # step of one unconstrained value
_TOLERANCE = 0.1  # rms, in standard errors: of the step that is left, among the items and in the population


@dataclass(frozen=True)
class Point:
    unconstrained: Tensor
    sums: Sums
    gradient: Tensor  # of the log posterior there
    covariance: Covariance


def preconditioned_lbfgs(
    program: Program,
    grid: Grid | None,
    dataset: DataSet,
    takers: int,
    start: Tensor,
    correction: Tensor,
    history: History,
) -> tuple[Point, bool]:
    """The mode for about `takers` people an item, and whether it was reached.

    With no `grid`, messages are passed. `correction` is added to the log-likelihood's gradient.
    """
    layout = program.layout
    make = partial(GridPass, grid) if grid else partial(MessagePass, MessagePassing(program, layout.constrained(start)))
    total, people = dataset.summed(make, takers, listed=True), dataset.people * min(takers / dataset.takers, 1)

    def evaluate(unconstrained: Tensor) -> Point:
        free = unconstrained.detach().requires_grad_()
        constrained, log_prior = layout.constrained_and_log_prior(free)
        slope, *others = total(constrained.detach())
        sums = Sums(slope + correction, *others)
        (gradient,) = torch.autograd.grad(log_prior + constrained @ sums.gradient, free)
        return Point(
            unconstrained, sums, *gradient_and_covariance(program, grid, unconstrained, gradient, sums, people)
        )

    tolerance = _TOLERANCE if takers >= dataset.takers else 5 * _TOLERANCE
    secants, here = Secants(_MEMORY), evaluate(start)
    for _ in range(_MAX_STEPS):
        step = secants.direction(here.gradient, here.covariance.times)
        parts = (step / here.covariance.sd()).tensor_split([2 * program.items])
        left = max(float(part.square().mean().sqrt()) for part in parts if len(part))
        history.record("mode", takers, "step still to take, in standard errors", left)
        if left < tolerance:
            return here, True
        there = _advance(evaluate, here, step.clamp(-_LONGEST, _LONGEST))
        secants.add(there.unconstrained - here.unconstrained, here.gradient, there.gradient)
        here = there
    return here, False


def _advance(evaluate: Callable[[Tensor], Point], here: Point, step: Tensor) -> Point:
    """The whole step, unless it overshoots so far that the posterior would fall."""
    there = evaluate(here.unconstrained + step)
    rise, fall = float(step @ here.gradient), -float(step @ there.gradient)
    return evaluate(here.unconstrained + step * max(rise / (rise + fall), 0.1)) if fall > rise > 0 else there
