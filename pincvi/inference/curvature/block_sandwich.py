"""A bank's sandwich and score tests. They keep each item's own terms, and its terms with the factors that all share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pincvi.guides.low_rank import BlockLowRankNormal, item_blocks
from pincvi.inference.curvature.blocks import BlockCurvature
from pincvi.inference.curvature.newton import newton
from pincvi.inference.curvature.sandwich import (
    REFIT_TAKERS,
    REFIT_TOLERANCE,
    ItemScores,
    SandwichTerms,
    odds_of_answers,
)
from pincvi.inference.integrators.grouped import SparseGrouped
from pincvi.inference.sample import SparseBatch
from pincvi.inference.study import Anchors
from pincvi.models.groups import Groups
from pincvi.models.parameters import Layout, by_item, times_blocks

_MIN_STRETCH = 0.01  # of a variance, which the few degrees of freedom of some clusters may put below 0


class _Sums(NamedTuple):
    """By group, on their first axis. A person's gradient is s (item, 2) in the items, and t along the factors."""

    gradient: Tensor  # Σ w s
    fisher: Tensor
    takers: Tensor
    # These three have a second axis: the sums with w, and then those with w².
    blocks: Tensor  # s sᵀ (item, 2, 2)
    cross: Tensor  # s tᵀ (item, 2, factor)
    inner: Tensor  # t tᵀ
    # Each cluster's totals.
    item_totals: Tensor  # Σ w s (cluster, item, 2), sparse
    factor_totals: Tensor  # Σ w t (cluster, factor), of all groups together


class BlockTerms(SandwichTerms[SparseGrouped]):
    def adjusted(self, guide: BlockLowRankNormal, anchors: Anchors | None, *, sandwich: bool) -> BlockLowRankNormal:
        """The `guide` stretched by the `sandwich`, and joined with the `anchors` and their earlier populations."""
        layout, roots, loadings = guide.layout, guide.roots, guide.loadings
        if not (sandwich or anchors):
            return guide
        sums = self._sums(layout.tangents(guide.mean, loadings))
        if sandwich:
            identity = torch.eye(2, dtype=roots.dtype, device=roots.device).expand_as(sums.fisher)
            (blocks, _, inner), own = self._variance(sums, identity), layout.item_jacobian(guide.mean) @ roots
            stretched = roots @ _stretch(own.mT @ (blocks - sums.blocks[:, 0].sum(0)) @ own)
            guide = replace(
                guide,
                roots=torch.linalg.cholesky(stretched @ stretched.mT),
                loadings=loadings @ _stretch(inner - sums.inner[:, 0].sum(0)),
            )
        return guide if anchors is None else self._linked(guide, loadings, sums.cross[:, 0].sum(0), anchors)

    def _linked(self, new: BlockLowRankNormal, loadings: Tensor, cross: Tensor, anchors: Anchors) -> BlockLowRankNormal:
        """An error δ in the anchors moves the factors of those `loadings` by −crossᵀ δ, as a refit would."""
        old, items, held = anchors.normal, 2 * len(cross), anchors.held.repeat(2)
        moves = (old.layout.item_jacobian(old.mean).mT @ cross).transpose(0, 1).flatten(0, 1) * held[:, None]
        # Of the anchors' own noise, only its projection on this basis reaches the factors.
        basis, by_own = torch.linalg.qr(times_blocks(old.roots.mT, moves))
        fitted = torch.cat([new.loadings, -loadings @ by_own.T, -loadings @ (moves.T @ old.loadings[:items])], 1)
        earlier = torch.nn.functional.pad(old.loadings, (loadings.shape[1] + len(by_own), 0))
        earlier[:items, loadings.shape[1] : loadings.shape[1] + len(by_own)] = times_blocks(old.roots, basis)

        def joined(own: Tensor, other: Tensor) -> Tensor:
            chosen = torch.where(held.view(-1, *(own.ndim - 1) * [1]), other[:items], own[:items])
            return torch.cat([chosen, own[items:], other[items:]])

        populations = [member.population for member in self.integrator.groups.members]
        layout = Groups(anchors.program, populations + anchors.earlier.populations).layout
        marginals = new.roots @ new.roots.mT + item_blocks(fitted[:items])
        return BlockLowRankNormal.reduced(
            layout.sharpened(joined(new.sharpness, old.sharpness)),
            joined(new.mean, old.mean),
            torch.where(anchors.held[:, None, None], old.marginals, marginals),
            joined(fitted, earlier),
        )

    def item_scores(self, layout: Layout, groups: Sequence[int], anchors: Anchors | None = None) -> ItemScores:
        (covariance, item_step, factor_step, sums), groups = self._refit(layout), list(groups)
        outer, cross = sums.blocks[groups, 0].sum(0), sums.cross[groups, 0].sum(0)
        score = sums.gradient[groups].sum(0)[..., None] - outer @ item_step - cross @ factor_step[:, None]
        coefficients = (-outer @ covariance).repeat(len(sums.gradient), 1, 1, 1)
        coefficients[groups] += torch.eye(2, dtype=outer.dtype, device=outer.device)
        blocks, mixed, inner = self._variance(sums, coefficients)
        variance, anchored = blocks - mixed @ cross.mT - cross @ mixed.mT + cross @ inner @ cross.mT, None
        if anchors is not None:  # the population absorbs the errors that the anchors share
            carried = outer @ anchors.normal.layout.item_jacobian(anchors.normal.mean) @ anchors.normal.roots
            anchored = carried @ carried.mT
        if layout.learned:
            variance = variance + outer @ (covariance - covariance @ sums.blocks[:, 0].sum(0) @ covariance) @ outer
        left = outer - outer @ covariance @ outer - cross @ cross.mT
        fisher, takers = sums.fisher[groups].sum(0), sums.takers[groups].sum(0)
        return ItemScores(score, variance, outer, left, fisher, takers, anchored)

    def without(self, items: Sequence[int]) -> "BlockTerms":
        integrator, layout = replace(self.integrator, left_out=items), self.integrator.layout
        curvature = BlockCurvature(integrator, layout, self.dataset, self.dataset.takers)
        mode = newton(curvature, layout.unconstrained(self.constrained), REFIT_TOLERANCE).unconstrained
        return BlockTerms(integrator, self.dataset, layout.constrained(mode), self.clusters)

    def answers(self, items: Sequence[int]) -> Iterator[tuple[int, Tensor, Tensor]]:
        integrator = replace(self.integrator, left_out=sorted({*self.integrator.left_out} - {*items}))
        for number, own, each in integrator.gradients(self.dataset.listed(REFIT_TAKERS), self.constrained):
            wanted = torch.isin(each.item, each.item.new_tensor(items))
            terms = torch.cat([each.by_item, own.weights[each.people][None, each.person]])
            yield number, each.item[wanted], terms[:, wanted]

    def _measure_refit(self, layout: Layout) -> tuple[Tensor, Tensor, Tensor, _Sums]:
        """Each item's own constrained covariance and its step to the mode, the factors' step, and the sums."""
        at = layout.unconstrained(self.constrained)
        local = BlockCurvature(self.integrator, layout, self.dataset, self.dataset.takers).expand(at).local
        jacobian, loadings = layout.item_jacobian(at), local.covariance.loadings
        own = jacobian @ local.covariance.blocks
        step = own @ by_item(local.gradient[: 2 * layout.items, None])
        return own @ jacobian.mT, step, local.gradient @ loadings, self._sums(layout.tangents(at, loadings))

    def _sums(self, directions: Tensor) -> _Sums:
        """The factors move the constrained parameters in those `directions` (parameter, factor)."""
        total = self.dataset.summed(partial(_Pass, self.integrator, self.clusters), self.dataset.takers, listed=True)
        return _Sums(*total(self.constrained, directions.float()))

    def _variance(self, sums: _Sums, coefficients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Over samples, of each item's gradient times `coefficients` (group, item, 2, 2), and of the factors'.

        The parts are shaped as `blocks`, `cross` and `inner`.
        """
        if not self.clusters:
            blocks, cross = coefficients @ sums.blocks[:, 1] @ coefficients.mT, coefficients @ sums.cross[:, 1]
            return blocks.sum(0), cross.sum(0), sums.inner[:, 1].sum(0)
        totals, factors = sums.item_totals.coalesce(), sums.factor_totals
        group, cluster, item = totals.indices()
        values = (coefficients[group, item] @ totals.values()[..., None])[..., 0]
        totals = _sparse([item, cluster], values, (coefficients.shape[1], self.clusters, 2))
        (item, cluster), values = totals.indices(), totals.values()
        blocks = torch.zeros_like(coefficients[0]).index_add_(0, item, values[:, :, None] * values[:, None])
        cross = torch.stack([_sparse([item, cluster], each, totals.shape[:2]) @ factors for each in values.T], 1)
        scale = self.clusters / (self.clusters - 1)
        return scale * blocks, scale * cross, scale * factors.T @ factors


def _stretch(excess: Tensor) -> Tensor:
    """A square root of the identity plus `excess`."""
    values, vectors = torch.linalg.eigh(excess)
    return vectors * (1 + values[..., None, :]).clamp(min=_MIN_STRETCH).sqrt()


def _sparse(places: Sequence[Tensor], values: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.sparse_coo_tensor(torch.stack(list(places)), values, tuple(shape), check_invariants=False).coalesce()


@dataclass(frozen=True)
class _Pass:
    integrator: SparseGrouped
    clusters: int
    batch: SparseBatch

    def __call__(self, constrained: Tensor, directions: Tensor) -> _Sums:
        groups, items, factors = len(self.integrator.members), self.integrator.layout.items, directions.shape[1]
        zeros, powers = constrained.new_zeros, range(1 if self.clusters else 2)
        gradient, fisher, takers = zeros(groups, items, 2), zeros(groups, items, 2, 2), zeros(groups, items)
        blocks, cross, inner = (
            zeros(groups, len(powers), *shape) for shape in ((items, 2, 2), (items, 2, factors), (factors, factors))
        )
        places, values = [torch.zeros(3, 0, dtype=torch.long, device=constrained.device)], [zeros(0, 2)]
        factor_totals, by_group = (
            zeros(self.clusters, factors),
            [directions[each] for each in self.integrator.groups.columns],
        )
        for number, own, each in self.integrator.gradients(self.batch, constrained):
            weights, along = own.weights[each.people], each.along(by_group[number]).double()
            weighted = (each.by_item * weights[each.person]).T.double()
            gradient[number].index_add_(0, each.item, weighted)
            fisher[number] += each.blocks(weights[each.person] * odds_of_answers(each.by_item))
            takers[number] += each.item_sums(weights[each.person] > 0)
            for power in powers:
                scaled = along * weights[:, None] ** power
                blocks[number, power] += each.blocks(weights[each.person] ** (power + 1))
                cross[number, power].index_add_(0, each.item, weighted[..., None] * scaled[each.person, None])
                inner[number, power] += scaled.T @ (along * weights[:, None])
            if own.tags is not None and self.clusters:
                cluster = own.tags[each.people, 1]
                factor_totals.index_add_(0, cluster, along * weights[:, None])
                places.append(torch.stack([torch.full_like(each.item, number), cluster[each.person], each.item]))
                values.append(weighted)
        totals = _sparse(list(torch.cat(places, 1)), torch.cat(values), (groups, self.clusters, items, 2))
        return _Sums(gradient, fisher, takers, blocks, cross, inner, totals, factor_totals)
