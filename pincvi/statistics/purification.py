"""Iterative purification (Candell and Drasgow, 1988): the worst item is set aside, and the others are tested again.

A score test takes every other item to be sound. One that is not drags the population with it, and spoils their tests.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pincvi.inference.curvature.dense import OuterProduct
from pincvi.inference.curvature.newton import newton
from pincvi.inference.curvature.quadratic import maximise
from pincvi.inference.curvature.sandwich import SandwichTerms
from pincvi.inference.dataset import DataSet
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.likelihood import GridLikelihood, ParticleLikelihood
from pincvi.inference.integrators.person_gradients import person_gradients
from pincvi.models.items.priors import ItemPriors
from pincvi.models.parameters import Layout

_LEVEL = 0.01  # for a whole table of tests, by Bonferroni's bound
_MIN_EFFECT = 0.05  # in slip or in guess
_TAKERS = 2**14  # that the curvature and the effects are from
_TOLERANCE = 0.5  # standard errors; the tests allow for what is left


def flagged(tests: Tensor) -> Tensor:
    """Which of the `item_tests` (..., item, 5) find a difference that is both large and statistically significant."""
    chi_square = tests[..., -1]
    significant = (chi_square / -2).exp() * (~chi_square.isnan()).sum() < _LEVEL  # χ² has two degrees of freedom
    return significant & (tests[..., :2].abs().amax(-1) > _MIN_EFFECT)


@dataclass(frozen=True)
class Purification:
    tests: Tensor  # (..., item, 5); an item that was set aside keeps the test that found it
    integrator: Grouped  # which leaves those items out
    constrained: Tensor  # the mode without them
    dataset: DataSet

    @classmethod
    def run(
        cls, test: Callable[[SandwichTerms], Tensor], spread: SandwichTerms, integrator: Grouped, dataset: DataSet
    ) -> "Purification":
        """Sets aside fewer than half of the items tested, since only a majority can say which are the sound ones."""
        tests, constrained, layout = test(spread), spread.constrained, integrator.layout
        most = (int((~tests[..., -1].isnan()).view(-1, layout.items).any(0).sum()) - 1) // 2
        while len(aside := list(integrator.left_out)) < most:
            evidence = tests[..., -1].masked_fill(~flagged(tests), 0).view(-1, layout.items).amax(0)
            evidence[aside] = 0
            if not evidence.any():
                break
            integrator = replace(integrator, left_out=(aside := [*aside, int(evidence.argmax())]))
            everyone = dataset.summed(integrator.likelihood, dataset.takers)
            unconstrained = newton(
                OuterProduct(integrator, everyone, dataset.sample(_TAKERS)),
                layout.unconstrained(constrained),
                _TOLERANCE,
            )[0]
            constrained, earlier = layout.constrained(unconstrained), tests
            tests = test(SandwichTerms.measure(integrator, dataset, constrained, spread.clusters))
            tests[..., aside, :] = earlier[..., aside, :]
        return cls(tests, integrator, constrained, dataset)

    def refits(self, item: int) -> tuple[Tensor, Tensor]:
        """The item's slip and guess, estimated with all else held: in each group, and in all the others. (group, 2).

        A person's likelihood is linear in one item's parameters, so their gradient gives it at any other values.
        """
        integrator = replace(self.integrator, left_out=[each for each in self.integrator.left_out if each != item])
        items, sample = integrator.layout.items, self.dataset.sample(_TAKERS)
        parts = {
            number: self._gradients(member.likelihood(own), columns, item)
            for number, columns, member, own in integrator.split(sample)
        }
        origin, numbers = self.constrained[[item, items + item]], range(len(integrator.members))
        inside = [_refit(origin, [each for other, each in parts.items() if other == number]) for number in numbers]
        outside = [_refit(origin, [each for other, each in parts.items() if other != number]) for number in numbers]
        return torch.stack(inside), torch.stack(outside)

    def _gradients(self, likelihood: GridLikelihood | ParticleLikelihood, columns: Tensor, item: int) -> Tensor:
        """(3, person): the gradients in the item's slip and in its guess, and the weights."""
        parts = [self.constrained.new_empty(3, 0)]
        for block, used, gradients in person_gradients(likelihood, self.constrained[columns]):
            if len(own := gradients[(used == item) | (used == item + self.integrator.layout.items)]):
                parts.append(torch.cat([own, block.weights[None]]).double())
        return torch.cat(parts, 1)


def _refit(origin: Tensor, parts: list[Tensor]) -> Tensor:
    gradients, (weights,) = torch.cat([origin.new_empty(3, 0), *parts], 1).split(2)

    def likelihood(constrained: Tensor) -> tuple[float, Tensor]:
        ratios = (1 + (constrained - origin) @ gradients).clamp(min=1e-9)
        return float(weights @ ratios.log()), gradients @ (weights / ratios)

    layout, scale = Layout(ItemPriors(), origin.new_ones(1), {}), origin.new_ones(2).diag() / (1 + weights.sum()).sqrt()
    return layout.constrained(maximise(layout, likelihood, origin.new_zeros(2), scale, 200, 1e-3))
