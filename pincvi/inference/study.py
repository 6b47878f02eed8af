"""The joint posterior of a test's items and of several populations, as draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pincvi.models.groups import Groups
from pincvi.models.populations.base import Population, Values

DRAWS = 4096


@dataclass(frozen=True)
class Draws:
    constrained: Tensor  # (draw, parameter); neighbours may be antithetic

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """An even `count` of them, or all if there are no more."""
        pairs = self.constrained.unflatten(0, (-1, 2))
        return pairs[torch.as_tensor(rng.permutation(len(pairs))[: count // 2], device=pairs.device)].flatten(0, 1)


@dataclass(frozen=True)
class Study:
    """The populations are each group's, then the whole cohort's, then those of earlier cohorts, latest first."""

    joint: Groups
    groups: int
    scoring: int  # the population that people are scored under
    mean: Tensor  # (parameter,), constrained
    draws: Tensor  # (draw, parameter), float32
    held: Tensor  # (item,), bool: the anchors
    # Item tests, as in `item_tests`; NaN where there is none.
    drift: Tensor  # (item, 5)
    functioning: Tensor  # (group, item, 5)

    @property
    def populations(self) -> list[Population]:
        return [member.population for member in self.joint.members]

    @cached_property
    def sd(self) -> Tensor:
        return self.draws.double().std(0)

    def under(self, number: int) -> Draws:
        """The items with one population."""
        return Draws(self.draws[:, self.joint.columns[number]].double())

    def values(self, number: int) -> Values:
        """Draws (draw, entry) of one population's parameters."""
        return self.joint.members[number].layout.split(self.under(number).constrained).population

    def mastery(self, number: int) -> Tensor:
        """Draws (draw, attribute) of one population's mean mastery."""
        member = self.joint.members[number]
        means = member.population.powers(self.values(number), member.q.new_ones(member.attributes))[0]
        return means.expand(len(self.draws), -1)


@dataclass(frozen=True)
class Anchors:
    """What an earlier fit says of this test's items, and of its own populations. Its draws are joint."""

    mean: Tensor  # (2 × item,): NaN for an item that is not held
    draws: Tensor  # (draw, 2 × item)
    populations: list[Population]  # of its cohort, then of earlier ones
    population_mean: Tensor  # of their constrained parameters, in turn
    population_draws: Tensor
    scoring: int | None  # which of them to go on scoring under


def exactly(draws: Tensor) -> Tensor:
    """DRAWS rows, repeating the `draws` if there are fewer."""
    return draws[torch.arange(DRAWS, device=draws.device) % len(draws)]
