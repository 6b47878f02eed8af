"""Adam and L-BFGS on plain tensors. torch's optimiser classes import its compiler, a fifth of a small fit's time."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from pyro.optim import PyroLRScheduler, PyroOptim
from torch import Tensor
from torch.optim.adam import adam

# One of Pyro's optimisers, or a function from tensors to one of torch's, such as its class.
OptimiserLike: TypeAlias = PyroOptim | Callable[[list[Tensor]], torch.optim.Optimizer]

_MEMORY = 20
_LONGEST = 3.0  # step of one coordinate
_NOISE = 1e-6  # of a value, relative to its size


class Adam:
    def __init__(self, parameters: Iterable[Tensor], betas: tuple[float, float] = (0.9, 0.99)) -> None:
        self._betas = betas
        self._states = [
            (each, torch.zeros_like(each), torch.zeros_like(each), each.new_zeros((), dtype=torch.float32))
            for each in parameters
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Descends the gradients that `backward` has left, and clears them."""
        if not (states := [(each, each.grad, *rest) for each, *rest in self._states if each.grad is not None]):
            return
        parameters, gradients, means, squares, counts = map(list, zip(*states, strict=True))
        adam(
            parameters,
            gradients,
            means,
            squares,
            [],
            counts,
            fused=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
        for each in parameters:
            each.grad = None


def descent(groups: Sequence[tuple[Iterable[Tensor], float]], optim: OptimiserLike | None) -> Callable[[float], None]:
    """A function that descends the gradients that `backward` has left, and clears them.

    By default that is Adam, at each group's rate times the function's argument. The user's `optim` keeps its own rate.
    """
    if optim is None:
        optimisers = [(Adam(group), rate) for group, rate in groups]

        def step(decay: float) -> None:
            for optimiser, rate in optimisers:
                optimiser.step(rate * decay)

        return step
    tensors = [each for group, _ in groups for each in group]
    own = optim if isinstance(optim, PyroOptim) else optim(tensors)

    def own_step(decay: float) -> None:
        if isinstance(own, PyroOptim):
            own([each for each in tensors if each.grad is not None])
        if isinstance(own, PyroLRScheduler | torch.optim.Optimizer):  # the first moves on its schedule
            own.step()
        for each in tensors:
            each.grad = None

    return own_step


class Point(NamedTuple):
    """What an ascent knows of one position."""

    position: Tensor
    value: float  # NaN where there is only a gradient
    gradient: Tensor
    covariance: Callable[[Tensor], Tensor]  # multiplies by about the inverse curvature


def covariance_of(root: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda vector: root @ (vector @ root)


def lbfgs(
    evaluate: Callable[[Tensor], Point],
    here: Point,
    tries: int,
    done: Callable[[Point, Tensor], bool],
    step: Tensor | None = None,
) -> Point:
    """L-BFGS (Liu and Nocedal, 1989): ascends from `here`, until `done` says of a point and its next step that it is.

    It evaluates at most `tries` positions, the first of them a `step` away if one is given.
    """
    secants, trust = deque[tuple[Tensor, Tensor]](maxlen=_MEMORY), 1.0
    for _ in range(tries):
        if step is None:
            step = _direction(secants, here, trust)
            if done(here, step):
                break
        # With no value to check a step by, no coordinate goes far.
        if math.isnan(here.value) and step.clamp(-1, 1) @ here.gradient > 0:
            step = step.clamp(-1, 1)
        step = step / max(float(step.abs().max()) / _LONGEST, 1)
        there = evaluate(here.position + step)
        rise, fall, gain = float(step @ here.gradient), -float(step @ there.gradient), there.value - here.value
        # Near the top a sum over millions is too noisy to show a gain, but its slopes still do.
        if not (gain > 0 or (fall < 0.8 * rise and (math.isnan(here.value) or gain > -_NOISE * abs(here.value)))):
            step = step * (max(rise / (rise + fall), 0.1) if fall > rise > 0 else 0.3)
            continue
        turned = here.gradient - there.gradient
        if curved := rise + fall > 0.02 * abs(rise):
            secants.append((step, turned))
        if not math.isnan(here.value):
            trust = (rise + fall) / float(turned @ there.covariance(turned)) if curved else 4 * trust
        here, step = there, None
    return here


def _direction(secants: deque[tuple[Tensor, Tensor]], here: Point, trust: float) -> Tensor:
    """The two-loop recursion, over recent steps and how far each lowered the gradient."""
    rest, shares = here.gradient, []
    for moved, turned in reversed(secants):
        shares.append(moved @ rest / (moved @ turned))
        rest = rest - shares[-1] * turned
    step = trust * here.covariance(rest)
    for (moved, turned), share in zip(secants, reversed(shares), strict=True):
        step = step + moved * (share - turned @ step / (moved @ turned))
    return step
