"""P(right), which every integrator, backend and statistic takes from here."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

# float32 cannot tell 1 − slip from 1 below about this, and a likelihood must not round to zero.
MIN_CHANCE = 1e-6
MIN_LOG_FACTOR = -17.0  # as good as zero, and keeps products clear of slow subnormal floats


class Curves(NamedTuple):
    """Items' response functions. Each is a line, base + span × product, in the product of factors of its `Rule`."""

    base: Tensor
    span: Tensor

    def at(self, product: Tensor) -> Tensor:
        return torch.addcmul(self.base, self.span, product)

    def bounded(self) -> "Curves":
        """With both ends kept MIN_CHANCE away from 0 and 1."""
        low, high = (end.clamp(MIN_CHANCE, 1 - MIN_CHANCE) for end in (self.base, self.base + self.span))
        return Curves(low, high - low)

    def of(self, items: Tensor) -> "Curves":
        return self.map(lambda each: each.take(items))

    def of_answers(self, signs: Tensor) -> "Curves":
        """The lines of `answer_chance`."""
        return Curves(answer_chance(signs, self.base), signs * self.span)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Curves":
        """With the same change of shape or type made to both tensors."""
        return Curves(change(self.base), change(self.span))


def answer_chance(signs: Tensor, right: Tensor) -> Tensor:
    """P(the answer given), from P(`right`) and float `signs`: +1 right, −1 wrong, and 0 for none, which gives 1."""
    return torch.addcmul((signs < 1).to(right.dtype), signs, right)
