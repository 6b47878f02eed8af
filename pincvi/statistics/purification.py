"""Iterative purification (Candell and Drasgow, 1988): the worst item is set aside, and the others are tested again.

A score test takes every other item to be sound. One that is not drags the population with it, and spoils their tests.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pincvi.inference.curvature.quadratic import maximise
from pincvi.inference.curvature.sandwich import SandwichTerms
from pincvi.models.items.priors import ItemPriors
from pincvi.models.parameters import Layout, by_item

_LEVEL = 0.01  # for a whole table of tests, by Bonferroni's bound
_MIN_EFFECT = 0.05  # in slip or in guess
_TESTED_PER_ITEM = 50  # one item among so many hardly moves the others' tests, so several are set aside at once


def flagged(tests: Tensor) -> Tensor:
    """Which of the `item_tests` (..., item, 5) find a difference that is both large and statistically significant."""
    chi_square = tests[..., -1]
    significant = (chi_square / -2).exp() * (~chi_square.isnan()).sum() < _LEVEL  # χ² has two degrees of freedom
    return significant & (tests[..., :2].abs().amax(-1) > _MIN_EFFECT)


@dataclass(frozen=True)
class Purification:
    tests: Tensor  # (..., item, 5); an item that was set aside keeps the test that found it
    rounds: list[list[int]]  # the items that were set aside, in turn
    terms: SandwichTerms[Any]  # without them

    @classmethod
    def run(cls, test: Callable[[SandwichTerms[Any]], Tensor], terms: SandwichTerms[Any]) -> "Purification":
        """Sets aside fewer than half of the items tested, since only a majority can say which are the sound ones."""
        tests, items, rounds = test(terms), terms.integrator.layout.items, list[list[int]]()
        tested = int((~tests[..., -1].isnan()).view(-1, items).any(0).sum())
        while (room := (tested - 1) // 2 - len(aside := list(terms.integrator.left_out))) > 0:
            evidence = tests[..., -1].masked_fill(~flagged(tests), 0).view(-1, items).amax(0)
            evidence[aside] = 0
            if not (count := min(int(evidence.count_nonzero()), max(tested // _TESTED_PER_ITEM, 1), room)):
                break
            rounds.append(evidence.topk(count).indices.tolist())
            terms, earlier = terms.without(aside := aside + rounds[-1]), tests
            tests = test(terms)
            tests[..., aside, :] = earlier[..., aside, :]
        return cls(tests, rounds, terms)

    def differences(self) -> Iterator[tuple[int, Tensor]]:
        """For each item set aside, its slip and guess in each group less those in all the others: (group, 2).

        A person's likelihood is linear in one item's parameters, so their gradient gives it at any other values.
        """
        integrator = self.terms.integrator
        origins = by_item(self.terms.constrained[: 2 * integrator.layout.items])
        for items in self.rounds:
            parts = [(torch.full_like(item, number), item, terms) for number, item, terms in self.terms.answers(items)]
            group, answered, terms = (torch.cat(part, -1) for part in zip(*parts, strict=True))
            for item in items:
                own, whose = terms[:, answered == item].double(), group[answered == item]
                sides = (whose == number for number in range(len(integrator.members)))
                refit = partial(_refit, origins[item])
                yield item, torch.stack([refit(own[:, inside]) - refit(own[:, ~inside]) for inside in sides])


def _refit(origin: Tensor, answers: Tensor) -> Tensor:
    gradients, (weights,) = answers.split(2)

    def likelihood(constrained: Tensor) -> tuple[float, Tensor]:
        ratios = (1 + (constrained - origin) @ gradients).clamp(min=1e-9)
        return float(weights @ ratios.log()), gradients @ (weights / ratios)

    layout, scale = Layout(ItemPriors(), origin.new_ones(1), {}), origin.new_ones(2).diag() / (1 + weights.sum()).sqrt()
    return layout.constrained(maximise(layout, likelihood, origin.new_zeros(2), scale, 200, 1e-3))
