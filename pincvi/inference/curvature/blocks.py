"""A bank's curvature in structured form: a 2 × 2 block for each item, plus a factor for each population parameter.

Two items are seldom given together, so their parameters are nearly independent, except through the populations'.

Along a ridge the joint mode misplaces each item by a fraction of its SD, all in one direction, and over hundreds of
items that adds up to many SDs of a population parameter. So the items are integrated out by Laplace's method: each
stands at its mean, and adds the logarithm of its volume.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad

from pincvi.inference.curvature import item_volumes
from pincvi.inference.curvature.expansion import Curvature, Expansion
from pincvi.inference.curvature.item_volumes import ItemVolumes
from pincvi.inference.curvature.quadratic import inverse_root
from pincvi.inference.curvature.ridges import ridge_rates
from pincvi.inference.dataset import DataSet
from pincvi.inference.integrators.grouped import SparseGrouped
from pincvi.models.parameters import Layout, by_item, times_blocks
from pincvi.numerics.answers import Edges
from pincvi.numerics.derivatives import hessian
from pincvi.numerics.optimisers import Point

_MIN_PEOPLE, _PEOPLE_PER_FACTOR = 2**14, 64  # that the factors' curvature is measured on
_MAX_ANSWERS = 2**20  # that it is measured on, if fewer people give so many
_LONG = 8  # answers a person about each attribute, from which people's mastery follows the items more than the prior


@dataclass(frozen=True)
class BlockCovariance:
    """On the unconstrained scale."""

    blocks: Tensor  # (item, 2, 2): of slip and guess, given the factors
    loadings: Tensor  # (parameter, factor)

    def __call__(self, vector: Tensor) -> Tensor:
        result, items = self.loadings @ (vector @ self.loadings), 2 * len(self.blocks)
        result[:items] += times_blocks(self.blocks, vector[:items, None])[:, 0]
        return result

    def sd(self) -> Tensor:
        variance = self.loadings.norm(dim=1).square()
        variance[: 2 * len(self.blocks)] += self.blocks.diagonal(dim1=1, dim2=2).T.flatten()
        return variance.sqrt()


@dataclass(frozen=True)
class BlockQuadratic:
    """What one pass over the people says."""

    unconstrained: Tensor
    slope: Tensor  # the log-likelihood's gradient, in the constrained parameters
    information: Tensor  # (item, 2, 2), likewise
    gradient: Tensor  # the log posterior's, in the unconstrained ones
    covariance: BlockCovariance
    volumes: ItemVolumes
    ridges: Tensor  # (2 × item, ridge), on the unconstrained scale; a learned prior's come last
    flows: (
        Tensor  # (2 × item, ridge): the population's ridges where no prior holds items back, on the constrained scale
    )


class BlockCurvature(Curvature[BlockQuadratic]):
    """For about `takers` people an item. `bias` is added to the log-likelihood's gradient."""

    def __init__(
        self, integrator: SparseGrouped, layout: Layout, dataset: DataSet, takers: int, bias: Tensor | float = 0.0
    ) -> None:
        self._integrator, self._layout, self._bias = integrator, layout, bias
        self._dataset, self._takers = dataset, min(takers, dataset.takers)
        self._total = dataset.summed(integrator.likelihood, takers, listed=True)
        self._program = program = integrator.members[0].program
        answers = dataset.tally.sum(0) @ program.q.cpu().numpy() / dataset.people
        self._long = answers.mean() >= _LONG and not program.population.binary
        ridged = self._long or (program.estimates_population and not program.population.binary)
        self._edges = Edges(program.q) if ridged else None
        self._learned = program.item_priors.learned and len(layout.free_items) > 0
        self._followed: Tensor | None = None  # (ridge, ridge): how far people follow the items, in a long test
        self._mixes: Tensor | None = None  # (ridge or population's parameter, factor), from the last expansion
        self._last: BlockQuadratic | None = None
        self._factored = program.estimates_population or ridged or self._learned
        self.patience = 12 if self._factored else 80

    def evaluate(self, unconstrained: Tensor) -> Point:
        """It has no value: a few rounds of messages give a gradient that is not quite the derivative of any."""
        if self._last is None or self._last.unconstrained is not unconstrained:
            self._last = self._pass(unconstrained)
        return Point(unconstrained, math.nan, self._last.gradient, self._last.covariance)

    def expand(self, unconstrained: Tensor) -> Expansion[BlockQuadratic]:
        self.evaluate(unconstrained)
        assert self._last is not None
        if self._long and self._followed is None:
            self._followed = self._following(self._last)
            self._last = self._pass(unconstrained)
        if self._factored:
            self._mixes = self._factors(self._last)
            self._last = replace(
                self._last, covariance=self._covariance(self._last.covariance.blocks, self._last.ridges)
            )
        step = self._last.covariance(self._last.gradient)
        return Expansion(self.evaluate(unconstrained), step, self.distance(step), self._last)

    def distance(self, step: Tensor) -> float:
        """The root mean square among the items or in the populations, whichever is more."""
        assert self._last is not None
        parts = (step / self._last.covariance.sd()).tensor_split([2 * self._layout.items])
        return max(float(part.square().mean().sqrt()) for part in parts if len(part))

    def _pass(self, unconstrained: Tensor) -> BlockQuadratic:
        layout, free, items = self._layout, unconstrained.detach().requires_grad_(), 2 * self._layout.items
        constrained = layout.constrained(free)
        slope, by_group = self._total(constrained.detach())
        slope, information, jacobian = slope + self._bias, by_group.sum(0), layout.item_jacobian(unconstrained)
        observed, chance = jacobian.mT @ information @ jacobian, unconstrained[:items].sigmoid()
        volumes = self._volumes(free[:items], information, observed)
        ridges = flows = chance.new_zeros(items, 0)
        if self._edges is not None:
            following = torch.linalg.solve(observed + volumes.curvature, jacobian.mT @ information)
            ridges, flows, divergence = self._ridges(constrained.detach(), by_group, following, jacobian)
            slope = slope + self._volume_gradient(flows, divergence, information)
        if volumes.centre is not None:
            moved = torch.linalg.solve(observed + volumes.curvature, volumes.curvature)
            ridges = torch.cat([ridges, times_blocks(moved, self._refits(unconstrained))], 1)
        log_density = volumes.log_density + layout.population(free[items:])[1]
        (gradient,) = torch.autograd.grad(log_density + constrained @ slope, free)
        if layout.held is not None:
            gradient[:items] = gradient[:items].where(layout.held.isnan(), -unconstrained[:items])
        # The last term shortens steps far from a mode.
        damping = by_item((gradient[:items] * (1 - 2 * chance)).abs()).diag_embed()
        covariance = self._covariance(torch.linalg.inv(observed + volumes.curvature + damping), ridges)
        volumes = volumes._replace(log_density=volumes.log_density.detach())
        return BlockQuadratic(unconstrained, slope, information, gradient, covariance, volumes, ridges, flows)

    def _volumes(self, logits: Tensor, information: Tensor, observed: Tensor) -> ItemVolumes:
        if self._learned:
            volumes = item_volumes.learned_normal(logits, information, self._layout.free_items)
        elif self._edges is not None:
            volumes = item_volumes.uniform(logits, observed)
        else:
            volumes = item_volumes.uniform_at_mode(logits)
        curvature = torch.eye(2, dtype=logits.dtype, device=logits.device).repeat(len(observed), 1, 1)  # if it is held
        curvature[self._layout.free_items] = volumes.curvature.expand_as(curvature)[self._layout.free_items]
        return volumes._replace(curvature=curvature)

    def _refits(self, unconstrained: Tensor) -> Tensor:
        """The moves (2 × item, 6) that a learned prior follows by changing its m and S: all linear maps of the logits."""
        logits, free = unconstrained[: 2 * self._layout.items].view(2, -1), self._layout.free_items
        features = logits.new_zeros(self._layout.items, 3)
        features[free, 0], features[free, 1:] = 1, (logits[:, free] - logits[:, free].mean(1, keepdim=True)).T
        return torch.block_diag(features, features)

    def _volume_gradient(self, flows: Tensor, divergence: Tensor, information: Tensor) -> Tensor:
        """The gradient of the items' log volume, whose derivative along each ridge is that ridge's `divergence`.

        An item's volume follows its takers' estimated mastery. In a short test that moves with the population, and in
        a long one with all the other items.
        """
        by_item = flows.new_zeros(len(flows))
        if self._followed is not None:
            pulls, share = times_blocks(information, flows), self._followed @ divergence
            by_item, divergence = pulls @ _solve(flows.T @ pulls, share), divergence - share
        return torch.cat([by_item, divergence[: self._layout.constrained_size - len(flows)]])

    def _following(self, local: BlockQuadratic) -> Tensor:
        """The share of the items' own information along the ridges that is lost because people follow."""
        flows, at = local.flows, self._layout.constrained(local.unconstrained)
        left = self._outer_product(at, pad(flows, (0, 0, 0, len(at) - len(flows))).float())
        own = flows.T @ times_blocks(local.information, flows)
        return _solve(own, own - left).T

    def _covariance(self, blocks: Tensor, ridges: Tensor) -> BlockCovariance:
        """The ridges curve, so the factors follow the present ones. Along earlier ones a step would overshoot."""
        if self._mixes is None:
            return BlockCovariance(blocks, blocks.new_zeros(self._layout.size, 0))
        along, own = self._mixes.tensor_split([ridges.shape[1]])
        loadings = blocks.new_empty(self._layout.size, own.shape[1])
        torch.mm(ridges.to_sparse(), along, out=loadings[: len(ridges)])  # an item lies on its own attributes' alone
        loadings[len(ridges) :] = own
        return BlockCovariance(blocks, loadings)

    def _ridges(self, at: Tensor, by_group: Tensor, following: Tensor, jacobian: Tensor) -> tuple[Tensor, ...]:
        """The ridges, their flows, and the divergence (ridge,) of each.

        An item that its prior or an anchor holds back moves by only `following` (item, 2, 2) times its flow.
        """
        program, edges = self._program, self._edges
        assert edges is not None
        shares, lines = by_group.diagonal(dim1=2, dim2=3).sum(2) + 1e-9, program.rule.slopes(at)
        rates = ridge_rates(self._integrator, at, edges, shares / shares.sum(0)) @ lines.inverse().T
        moved = (following[edges.item] @ rates[..., None])[..., 0]
        by_edge = ((lines[1] @ jacobian)[edges.item] * moved).sum(-1)
        divergence = at.new_zeros(*by_edge.shape[:2], program.attributes).index_add_(2, edges.attribute, by_edge)
        span = program.rule.curves(*at[: 2 * program.items].chunk(2)).span

        def columns(by_edge: Tensor) -> Tensor:
            ridges = at.new_zeros(2, program.items, *divergence.shape)
            ridges[:, edges.item, :, :, edges.attribute] = (by_edge * span[edges.item, None]).permute(2, 3, 0, 1)
            return ridges.view(2 * program.items, -1)

        return (
            columns(moved),
            columns(rates) if self._long else at.new_zeros(2 * program.items, 0),
            divergence.flatten(),
        )

    def _factors(self, local: BlockQuadratic) -> Tensor:
        """The factors' mixes, from the outer product of people's gradients in the populations and along the ridges."""
        layout, items, at = self._layout, 2 * self._layout.items, local.unconstrained
        own, ridges, curvature = at[items:], local.ridges, local.volumes.curvature
        directions = torch.block_diag(ridges, torch.eye(len(own), dtype=at.dtype, device=at.device))
        tangents, held_back = layout.tangents(at, directions), ridges.T @ times_blocks(curvature, ridges)
        count = ridges.shape[1]  # of the population's ridges
        if self._learned:
            pulls = times_blocks(curvature, refits := self._refits(at))
            held_back -= ridges.T @ pulls @ _solve(refits.T @ pulls, pulls.T @ ridges)
            count -= refits.shape[1]
        prior = -hessian(lambda own: layout.population(own)[1], own) if len(own) else own.new_zeros(0, 0)
        precision = torch.block_diag(held_back + torch.eye(len(held_back), dtype=at.dtype, device=at.device), prior)
        if count or len(own):
            precision += self._outer_product(layout.constrained(at), tangents.float())
        else:  # people's mastery hardly follows the items
            precision += tangents.T @ times_blocks(local.information, tangents)

        # Each of the population's parameters takes with it the mix of ridges that loses least.
        along, rest = (slice(*ends) for ends in pairwise([0, count if len(own) else 0, None]))
        mix = -torch.linalg.solve(precision[along, along], precision[along, rest])
        root = inverse_root(precision[rest, rest] + precision[rest, along] @ mix)
        return torch.cat([mix @ root, root])

    def _outer_product(self, constrained: Tensor, directions: Tensor) -> Tensor:
        dataset, total = self._dataset, constrained.new_zeros(2 * [directions.shape[1]])
        affordable = min(_MIN_PEOPLE, _MAX_ANSWERS * dataset.people / dataset.tally.sum())
        people = max(affordable, _PEOPLE_PER_FACTOR * len(total) // 2)
        batch = dataset.listed(min(math.ceil(people * dataset.takers / dataset.people), self._takers))
        by_group = [directions[columns] for columns in self._integrator.groups.columns]
        for number, own, gradients in self._integrator.gradients(batch, constrained):
            slopes = gradients.along(by_group[number])
            total += (slopes.T * own.weights[gradients.people]) @ slopes
        return total * (self._takers / dataset.takers)


def _solve(matrix: Tensor, other: Tensor) -> Tensor:
    """For a positive semidefinite `matrix`: several groups have nearly the same ridges."""
    return torch.linalg.solve(matrix + (1e-6 * matrix.diagonal() + 1e-9).diag(), other)
