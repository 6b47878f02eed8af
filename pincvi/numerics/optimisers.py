"""Adam and L-BFGS on plain tensors. torch's optimiser classes import its compiler, a fifth of a small fit's time."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import torch
from pyro.optim import PyroLRScheduler, PyroOptim
from torch import Tensor
from torch.optim.adam import adam

# One of Pyro's optimisers, or a function from tensors to one of torch's, such as its class.
OptimiserLike: TypeAlias = PyroOptim | Callable[[list[Tensor]], torch.optim.Optimizer]

_MEMORY = 20
_LONGEST = 3.0  # step of one coordinate
_MIN_RISE = 1e-4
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


class Secants:
    """L-BFGS's memory of an ascent: recent steps, and how far each lowered the gradient."""

    def __init__(self, memory: int) -> None:
        self._pairs: deque[tuple[Tensor, Tensor]] = deque(maxlen=memory)

    def add(self, moved: Tensor, before: Tensor, after: Tensor) -> bool:
        """Keeps a step, with the gradients `before` and `after` it, if it met a clear downward curve."""
        curved = bool(moved @ (before - after) > 0.02 * (moved @ before).abs())
        if curved:
            self._pairs.append((moved, before - after))
        return curved

    def direction(self, gradient: Tensor, covariance: Callable[[Tensor], Tensor]) -> Tensor:
        """The next step. `covariance` multiplies by a first guess at the inverse curvature."""
        rest, shares = gradient, []
        for moved, turned in reversed(self._pairs):
            shares.append(moved @ rest / (moved @ turned))
            rest = rest - shares[-1] * turned
        step = covariance(rest)
        for (moved, turned), share in zip(self._pairs, reversed(shares), strict=True):
            step = step + moved * (share - turned @ step / (moved @ turned))
        return step


def lbfgs(
    objective: Callable[[Tensor], tuple[float, Tensor]], start: Tensor, scale: Tensor, steps: int, tolerance: float
) -> Tensor:
    """L-BFGS (Liu and Nocedal, 1989): a maximum of `objective`, which gives a value and a gradient, in `steps` tries.

    `scale` is a square root of about the inverse curvature. In its units the gradient ends below `tolerance`.
    """
    position, (value, gradient) = start, objective(start)
    secants, trust, step = Secants(_MEMORY), 1.0, None

    def covariance(vector: Tensor) -> Tensor:
        return trust * scale @ (vector @ scale)

    for _ in range(steps):
        if step is None:
            step = secants.direction(gradient, covariance)
            step = step / max(float(step.abs().max()) / _LONGEST, 1)
        rise = float(step @ gradient)
        if rise < _MIN_RISE or (gradient @ scale).abs().max() < tolerance:
            break
        new_value, new_gradient = objective(position + step)
        gain, fall = new_value - value, -float(step @ new_gradient)
        # Near the top a sum over millions is too noisy to show a gain, but its slopes still do.
        if not (gain > 0 or (fall < 0.8 * rise and gain > -_NOISE * abs(value))):
            step = step * (max(rise / (rise + fall), 0.1) if fall > rise else 0.3)
            continue
        turned = gradient - new_gradient
        curved = secants.add(step, gradient, new_gradient)
        trust = float(step @ turned / (turned @ scale).square().sum()) if curved else 4 * trust
        position, value, gradient, step = position + step, new_value, new_gradient, None
    return position
