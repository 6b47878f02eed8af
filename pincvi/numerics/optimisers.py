"""Adam and L-BFGS on plain tensors. torch's optimiser classes import its compiler, a fifth of a small fit's time."""

from collections import deque
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

_MEMORY = 20
_LONGEST = 3.0  # step of one coordinate
_LEAST_RISE = 1e-4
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


def climb(
    objective: Callable[[Tensor], tuple[float, Tensor]], start: Tensor, scale: Tensor, steps: int, tolerance: float
) -> Tensor:
    """A maximum of `objective`, which gives a value and a gradient, in at most `steps` tries.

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
        if rise < _LEAST_RISE or (gradient @ scale).abs().max() < tolerance:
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
