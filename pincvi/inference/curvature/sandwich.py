"""How people's gradients vary, at the posterior mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import torch
from torch import Tensor

from pincvi.inference.curvature.quadratic import Quadratic, laplace_scale
from pincvi.inference.dataset import DataSet
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.person_gradients import person_gradients
from pincvi.inference.sample import Sample
from pincvi.models.parameters import Layout


@dataclass(frozen=True)
class GroupSums:
    """Over one group's people, with weights w and gradients s in the group's own constrained parameters."""

    columns: Tensor  # of those among all
    gradient: Tensor  # Σ w s
    outer: Tensor  # Σ w s sᵀ
    meat: Tensor  # Σ w² s sᵀ; or, with clusters, each one's Σ w s (cluster, parameter)
    fisher: Tensor  # (item, 2, 2): the expected information about slip and guess, given each person's other answers
    takers: Tensor  # (item,), with a weight above 0


@dataclass(frozen=True)
class SandwichTerms:
    constrained: Tensor
    groups: list[GroupSums]
    clusters: int  # 0 where people were sampled one by one

    @classmethod
    def measure(cls, integrator: Grouped, dataset: DataSet, constrained: Tensor, clusters: int) -> "SandwichTerms":
        flat = dataset.summed(partial(_Pass, integrator, clusters), dataset.takers)(constrained)
        sums = [
            GroupSums(own, *flat[5 * number : 5 * number + 5]) for number, own in enumerate(integrator.groups.columns)
        ]
        return cls(constrained, sums, clusters)

    @cached_property
    def quadratic(self) -> Quadratic:
        return self.of(self.groups)

    def of(self, groups: Sequence[GroupSums]) -> Quadratic:
        """Their gradient and outer product, in all the parameters."""
        gradient, outer = torch.zeros_like(self.constrained), self.constrained.new_zeros(2 * [len(self.constrained)])
        for group in groups:
            gradient[group.columns] += group.gradient
            outer[group.columns[:, None], group.columns] += group.outer
        return Quadratic(self.constrained, gradient, outer)

    def variance(self, coefficients: Sequence[Tensor]) -> Tensor:
        """Over samples, of the sum of each group's `coefficients` (·, its parameter) times its gradient."""
        pairs = list(zip(coefficients, self.groups, strict=True))
        if not self.clusters:
            return reduce(torch.add, (each @ group.meat @ each.T for each, group in pairs))
        totals = reduce(torch.add, (each @ group.meat.T for each, group in pairs))
        return totals @ totals.T * (self.clusters / (self.clusters - 1))

    def roots(self, layout: Layout, unconstrained: Tensor) -> tuple[Tensor, Tensor]:
        """Square roots of the inverse of prior + outer product: on the unconstrained scale, and on the constrained."""
        root = laplace_scale(layout, self.quadratic, unconstrained)
        return root, torch.autograd.functional.jacobian(layout.constrained, unconstrained, vectorize=True) @ root


@dataclass(frozen=True)
class _Pass:
    integrator: Grouped
    clusters: int
    sample: Sample

    def __call__(self, constrained: Tensor) -> tuple[Tensor, ...]:
        items, every = self.integrator.layout.items, []
        for size in map(len, self.integrator.groups.columns):
            shapes = (size,), (size, size), (self.clusters or size, size), (items, 2, 2), (items,)
            every.append([constrained.new_zeros(shape) for shape in shapes])
        for number, columns, member, own in self.integrator.split(self.sample):
            gradient, outer, meat, fisher, takers = every[number]
            for block, used, each in person_gradients(member.likelihood(own), constrained[columns]):
                weighted = each * block.weights
                gradient[used] += weighted.double().sum(1)
                outer[used[:, None], used] += weighted @ each.T
                if own.tags is not None and self.clusters:
                    meat.index_put_((own.tags[block.people, 1:], used), weighted.T.double(), accumulate=True)
                else:
                    meat[used[:, None], used] += weighted @ weighted.T
                if not items:  # a traced program has no slip and guess to test
                    continue
                by_item = each[: 2 * len(block.signs)].unflatten(0, (2, -1))
                # Raising guess and lowering slip alike raises the chance by as much, which gives ±1 / P(the answer).
                odds = block.signs.abs() / ((by_item[1] - by_item[0]).abs() - 1).abs().clamp(min=1e-4)
                fisher[block.items] += torch.einsum("aip,bip->iab", by_item * odds * block.weights, by_item)
                takers[block.items] += (block.signs.abs() * (block.weights > 0)).sum(1)
        return tuple(tensor for group in every for tensor in group)
