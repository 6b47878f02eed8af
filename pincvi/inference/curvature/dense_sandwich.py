"""A form's sandwich and score tests, with every pair of parameters."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from pincvi.inference.curvature.dense import OuterProduct
from pincvi.inference.curvature.newton import newton
from pincvi.inference.curvature.quadratic import MIN_CURVATURE, Quadratic, laplace_scale, log_posterior
from pincvi.inference.curvature.sandwich import (
    REFIT_TAKERS,
    REFIT_TOLERANCE,
    ItemScores,
    SandwichTerms,
    odds_of_answers,
)
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.sample import Sample
from pincvi.inference.study import Anchors, Draws
from pincvi.models.parameters import Layout, by_item
from pincvi.numerics.derivatives import jacobian


class _Sums(NamedTuple):
    """Over one group's people, in the group's own parameters."""

    gradient: Tensor  # Σ w s
    outer: Tensor  # Σ w s sᵀ
    meat: Tensor  # Σ w² s sᵀ; or, with clusters, each one's Σ w s (cluster, parameter)
    fisher: Tensor
    takers: Tensor


class DenseTerms(SandwichTerms[Grouped]):
    def adjusted(self, layout: Layout, draws: Tensor, anchors: Anchors | None, *, sandwich: bool) -> Draws:
        """Constrained `draws`, stretched by the `sandwich` on the unconstrained scale of `layout`.

        Each draw of the `anchors` moves the rest as a refit would, to first order, and brings its earlier populations.
        """
        unconstrained = layout.unconstrained(draws)
        centre, outer = unconstrained.mean(0), self._everyone.information
        # Curvature has a floor, which must lie below that of the draws' longest ridge.
        widest = float(torch.linalg.matrix_norm(unconstrained - centre, 2)) / math.sqrt(len(draws))
        root, constrained_root = self._roots(layout, centre, max(widest * math.sqrt(MIN_CURVATURE), 1.0))
        if sandwich:
            excess = self._variance([constrained_root[columns].T for columns in self.integrator.groups.columns])
            values, vectors = torch.linalg.eigh(excess - constrained_root.T @ outer @ constrained_root)
            stretch = root @ (vectors * (1 + values).clamp(min=0).sqrt()) @ vectors.T
            unconstrained = centre + torch.linalg.solve(root, (unconstrained - centre).T).T @ stretch.T
        if anchors is None:
            return Draws(layout.constrained(unconstrained).float())
        items, earlier = anchors.draws.tensor_split([layout.shared], 1)
        moves = _errors(anchors) @ outer[: layout.shared] @ constrained_root @ root.T
        constrained = layout.constrained(unconstrained - moves)
        constrained[:, : layout.shared] = torch.where(
            anchors.held[layout.owners], items, constrained[:, : layout.shared]
        )
        return Draws(torch.cat([constrained, earlier], 1).float())

    def item_scores(self, layout: Layout, groups: Sequence[int], anchors: Anchors | None = None) -> ItemScores:
        (covariance, step), own, items = self._refit(layout), self._quadratic(groups), slice(2 * layout.items)
        outer = own.information[items]
        absorbed = outer @ covariance  # of a gradient in each item, by the free parameters
        coefficients = [-absorbed[:, columns] for columns in self.integrator.groups.columns]
        for number in groups:
            coefficients[number].diagonal().add_(1)
        variance, anchored = self._variance(coefficients), None
        if layout.learned:
            variance = variance + absorbed @ (outer.T - self._everyone.information @ absorbed.T)
        if anchors is not None:
            carried = (outer - absorbed @ self._everyone.information)[:, : layout.shared] @ _errors(anchors).T
            anchored = _blocks(carried @ carried.T / carried.shape[1])
        fisher, takers = (torch.stack([self._sums[number][part] for number in groups]).sum(0) for part in (-2, -1))
        variance, whole, left = map(_blocks, (variance, outer[:, items], outer[:, items] - absorbed @ outer.T))
        score = by_item(own.slope[items] - outer @ step)[..., None]
        return ItemScores(score, variance, whole, left, fisher, takers, anchored)

    def without(self, items: Sequence[int]) -> "DenseTerms":
        integrator, dataset, layout = replace(self.integrator, left_out=items), self.dataset, self.integrator.layout
        everyone = dataset.summed(integrator.likelihood, dataset.takers)
        curvature = OuterProduct(integrator, everyone, dataset.sample(REFIT_TAKERS))
        mode = newton(curvature, layout.unconstrained(self.constrained), REFIT_TOLERANCE).unconstrained
        return DenseTerms(integrator, dataset, layout.constrained(mode), self.clusters)

    def answers(self, items: Sequence[int]) -> Iterator[tuple[int, Tensor, Tensor]]:
        integrator = replace(self.integrator, left_out=sorted({*self.integrator.left_out} - {*items}))
        for number, columns, member, own in integrator.split(self.dataset.sample(REFIT_TAKERS)):
            for block, used, each in member.likelihood(own).by_person(self.constrained[columns]):
                wanted = torch.isin(used[: len(block.signs)], used.new_tensor(items))
                row, person = (block.signs * wanted[:, None]).nonzero(as_tuple=True)
                terms = each[row, person], each[row + len(block.signs), person], block.weights[person]
                yield number, used[row], torch.stack(terms)

    @cached_property
    def _sums(self) -> list[_Sums]:
        total = self.dataset.summed(partial(_Pass, self.integrator, self.clusters), self.dataset.takers)
        flat, length = total(self.constrained), len(_Sums._fields)
        return [_Sums(*flat[first : first + length]) for first in range(0, len(flat), length)]

    @cached_property
    def _everyone(self) -> Quadratic:
        return self._quadratic(range(len(self._sums)))

    def _quadratic(self, groups: Sequence[int]) -> Quadratic:
        """Their gradient and outer product, in all the parameters."""
        gradient, outer = torch.zeros_like(self.constrained), self.constrained.new_zeros(2 * [len(self.constrained)])
        for number in groups:
            columns = self.integrator.groups.columns[number]
            gradient[columns] += self._sums[number].gradient
            outer[columns[:, None], columns] += self._sums[number].outer
        return Quadratic(self.constrained, gradient, outer)

    def _variance(self, coefficients: Sequence[Tensor]) -> Tensor:
        """Over samples, of the sum of each group's `coefficients` (·, its parameter) times its gradient."""
        pairs = list(zip(coefficients, self._sums, strict=True))
        if not self.clusters:
            return reduce(torch.add, (each @ group.meat @ each.T for each, group in pairs))
        totals = reduce(torch.add, (each @ group.meat.T for each, group in pairs))
        return totals @ totals.T * (self.clusters / (self.clusters - 1))

    def _roots(self, layout: Layout, unconstrained: Tensor, unit: float = 1.0) -> tuple[Tensor, Tensor]:
        """Square roots of B⁻¹: on the unconstrained scale, and on the constrained."""
        root = laplace_scale(layout, self._everyone, unconstrained, unit)
        return root, jacobian(layout.constrained, unconstrained) @ root

    def _measure_refit(self, layout: Layout) -> tuple[Tensor, Tensor]:
        """The constrained covariance of what `layout` leaves free, and the step that would take it to its mode."""
        unconstrained = layout.unconstrained(self.constrained)
        gradient = log_posterior(layout, self._everyone, unconstrained)[1]
        root, constrained_root = self._roots(layout, unconstrained)
        return constrained_root @ constrained_root.T, constrained_root @ (gradient @ root)


def _errors(anchors: Anchors) -> Tensor:
    """(draw, the items' parameter): of the held items' draws from their means, and 0 for the other items."""
    return (anchors.draws[:, : anchors.program.layout.shared] - anchors.of_items(anchors.earlier.mean)).nan_to_num(0)


def _blocks(square: Tensor) -> Tensor:
    """(2 × item, 2 × item) -> (item, 2, 2)."""
    return square.reshape(2, len(square) // 2, 2, -1).diagonal(dim1=1, dim2=3).permute(2, 0, 1)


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
            for block, used, each in member.likelihood(own).by_person(constrained[columns]):
                weighted = each * block.weights
                gradient[used] += weighted.double().sum(1)
                outer[used[:, None], used] += weighted @ each.T
                if own.tags is not None and self.clusters:
                    meat.index_put_((own.tags[block.people, 1:], used), weighted.T.double(), accumulate=True)
                else:
                    meat[used[:, None], used] += weighted @ weighted.T
                if not items:  # a traced program has no slip and guess to test
                    continue
                pairs = each[: 2 * len(block.signs)].unflatten(0, (2, -1))
                odds = block.signs.abs() * odds_of_answers(pairs)
                fisher[block.items] += torch.einsum("aip,bip->iab", pairs * odds * block.weights, pairs)
                takers[block.items] += (block.signs.abs() * (block.weights > 0)).sum(1)
        return tuple(tensor for group in every for tensor in group)
