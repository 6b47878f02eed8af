"""The one mode finder: Newton's method under any curvature, with L-BFGS where the expansion is no guide."""

from collections.abc import Callable
from typing import Generic, NamedTuple

from torch import Tensor

from pincvi.inference.curvature.expansion import Curvature, Local
from pincvi.numerics.optimisers import lbfgs


class Found(NamedTuple, Generic[Local]):
    unconstrained: Tensor
    local: Local  # the last curvature
    settled: bool


def newton(
    curvature: Curvature[Local], start: Tensor, tolerance: float, record: Callable[[float], None] = lambda error: None
) -> Found[Local]:
    """The mode, to within `tolerance` standard errors. Each expansion's error goes to `record`."""
    for _ in range(curvature.expansions):
        expansion = curvature.expand(start)
        record(expansion.error)
        if expansion.error < tolerance:
            return Found(start + expansion.step, expansion.local, True)
        start = lbfgs(
            curvature.evaluate,
            expansion.here,
            curvature.patience,
            lambda at, step: curvature.distance(step) < 0.75 * tolerance or not curvature.holds(at.position),
            expansion.step,
        ).position
    return Found(start, expansion.local, False)
