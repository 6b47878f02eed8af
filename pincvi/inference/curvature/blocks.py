"""A bank's curvature in structured form: a 2 × 2 block for each item, plus a factor for each population parameter.

Two items are seldom given together, so their parameters are nearly independent, except through the populations'.

Along a ridge the joint mode misplaces each item by a fraction of its SD, all in one direction, and over hundreds of
items that adds up to many SDs of a population parameter. So where there are ridges the items are integrated out by
Laplace's method: each is a Gaussian cut off at 0 and 1, which stands at its mean and adds the logarithm of its volume.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pincvi.inference.curvature.expansion import Curvature, Expansion
from pincvi.inference.curvature.quadratic import MIN_CURVATURE, inverse_root
from pincvi.inference.curvature.ridges import ridge_rates
from pincvi.inference.dataset import DataSet
from pincvi.inference.integrators.grouped import SparseGrouped
from pincvi.models.parameters import Layout, by_item, times_blocks
from pincvi.numerics.answers import Edges
from pincvi.numerics.derivatives import hessian
from pincvi.numerics.optimisers import Point

# A Gaussian of scale σ, cut off so that its mean is m from the edge, is pushed from it by about exp(−0.6 m²/σ²) / m.
# The logit scale's Jacobian pushes by 1/m at any distance.
_FADE = 0.6
_MIN_PEOPLE, _PEOPLE_PER_FACTOR = 2**14, 64  # that the factors' curvature is measured on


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
    prior: Tensor  # (2 × item,): the curvature that the items' priors add
    ridges: Tensor  # (2 × item, ridge), on the unconstrained scale


class BlockCurvature(Curvature[BlockQuadratic]):
    """For about `takers` people an item. `bias` is added to the log-likelihood's gradient."""

    def __init__(
        self, integrator: SparseGrouped, layout: Layout, dataset: DataSet, takers: int, bias: Tensor | float = 0.0
    ) -> None:
        self._integrator, self._layout, self._bias = integrator, layout, bias
        self._dataset, self._takers = dataset, min(takers, dataset.takers)
        self._total = dataset.summed(integrator.likelihood, takers, listed=True)
        self._program = program = integrator.members[0].program
        self._edges = Edges(program.q) if program.estimates_population and not program.population.binary else None
        self._mixes: Tensor | None = None  # (ridge or population's parameter, factor), from the last expansion
        self._last: BlockQuadratic | None = None
        self.patience = 12 if program.estimates_population else 80

    def evaluate(self, unconstrained: Tensor) -> Point:
        """It has no value: a few rounds of messages give a gradient that is not quite the derivative of any."""
        if self._last is None or self._last.unconstrained is not unconstrained:
            self._last = self._pass(unconstrained)
        return Point(unconstrained, math.nan, self._last.gradient, self._last.covariance)

    def expand(self, unconstrained: Tensor) -> Expansion[BlockQuadratic]:
        self.evaluate(unconstrained)
        assert self._last is not None
        if self._program.estimates_population:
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
        constrained, log_density = layout.constrained_and_log_prior(free)
        slope, by_group = self._total(constrained.detach())
        slope, information, jacobian = slope + self._bias, by_group.sum(0), layout.item_jacobian(unconstrained)
        observed, chance = jacobian.mT @ information @ jacobian, unconstrained[:items].sigmoid()
        edges = torch.stack([1 - chance, chance]).square()  # the curvature of a prior's edges at a mode
        ridges = chance.new_zeros(items, 0)
        if self._edges is not None:
            slight = 1e-9 * _diagonal(torch.ones_like(chance))
            variance = torch.linalg.inv(observed + slight).diagonal(dim1=1, dim2=2).T.flatten()
            distances = _FADE / (variance * edges)
            edges = edges * (-distances).exp() * (1 + 2 * distances)
            following = torch.linalg.solve(observed + _diagonal(edges.sum(0)), jacobian.mT @ information)
            ridges, log_volume = self._ridges(constrained, by_group, following, jacobian)
            logs = logsigmoid(torch.stack([free[:items], -free[:items]]))
            # The prior is uniform in guess / (1 − slip), a scale on which the volume is larger by that divisor.
            stretch = (following * jacobian.mT).sum((1, 2)) / 2 @ logs[1, : layout.items]
            log_density = log_density + ((-distances).expm1() * logs).sum() - stretch + log_volume
        (gradient,) = torch.autograd.grad(log_density + constrained @ slope, free)
        # The last term shortens steps far from a mode.
        prior = edges.sum(0) if layout.held is None else edges.sum(0).where(layout.held.isnan(), 1)
        blocks = torch.linalg.inv(observed + _diagonal(prior + (gradient[:items] * (1 - 2 * chance)).abs()))
        covariance = self._covariance(blocks, ridges)
        return BlockQuadratic(unconstrained, slope, information, gradient, covariance, prior, ridges)

    def _covariance(self, blocks: Tensor, ridges: Tensor) -> BlockCovariance:
        """The ridges curve, so the factors follow the present ones. Along earlier ones a step would overshoot."""
        if self._mixes is None:
            return BlockCovariance(blocks, blocks.new_zeros(self._layout.size, 0))
        along, own = self._mixes.tensor_split([ridges.shape[1]])
        loadings = blocks.new_empty(self._layout.size, own.shape[1])
        torch.mm(ridges.to_sparse(), along, out=loadings[: len(ridges)])  # an item lies on its own attributes' alone
        loadings[len(ridges) :] = own
        return BlockCovariance(blocks, loadings)

    def _ridges(
        self, constrained: Tensor, by_group: Tensor, following: Tensor, jacobian: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The ridges, and a term whose gradient is that of the items' log volume, which is their flow's divergence.

        An item that its prior or an anchor holds back moves by only `following` (item, 2, 2) times what it should.
        """
        program, edges, at = self._program, self._edges, constrained.detach()
        assert edges is not None
        shares, lines = by_group.diagonal(dim1=2, dim2=3).sum(2) + 1e-9, program.rule.slopes(at)
        rates = ridge_rates(self._integrator, at, edges, shares / shares.sum(0))
        moved = ((following @ lines.inverse())[edges.item] @ rates[..., None])[..., 0]
        divergence = ((lines[1] @ jacobian)[edges.item] * moved).sum(-1)
        own = constrained[2 * program.items :].view(*divergence.shape[:2], -1)
        span = program.rule.curves(*at[: 2 * program.items].chunk(2)).span
        ridges = at.new_zeros(2, program.items, *moved.shape[:2], program.attributes)
        ridges[:, edges.item, :, :, edges.attribute] = (moved * span[edges.item, None]).permute(2, 3, 0, 1)
        return ridges.view(2 * program.items, -1), (own[..., edges.attribute] * divergence).sum()

    def _factors(self, local: BlockQuadratic) -> Tensor:
        """The factors' mixes, from the outer product of people's gradients in the populations and along the ridges."""
        layout, items, at = self._layout, 2 * self._layout.items, local.unconstrained
        own, ridges = at[items:], local.ridges
        directions = torch.block_diag(ridges, torch.eye(len(own), dtype=at.dtype, device=at.device))
        prior = -hessian(lambda own: layout.population(own)[1], own)
        precision = torch.block_diag(ridges.T @ (local.prior[:, None] * ridges), prior)
        precision += self._outer_product(layout.constrained(at), layout.tangents(at, directions).float())

        # Each parameter takes with it the mix of ridges that loses least.
        along, rest = slice(ridges.shape[1]), slice(ridges.shape[1], None)
        precision.diagonal()[along] += MIN_CURVATURE
        mix = -torch.linalg.solve(precision[along, along], precision[along, rest])
        root = inverse_root(precision[rest, rest] + precision[rest, along] @ mix)
        return torch.cat([mix @ root, root])

    def _outer_product(self, constrained: Tensor, directions: Tensor) -> Tensor:
        dataset, total = self._dataset, constrained.new_zeros(2 * [directions.shape[1]])
        people = max(_MIN_PEOPLE, _PEOPLE_PER_FACTOR * len(total) // 2)
        batch = dataset.listed(min(math.ceil(people * dataset.takers / dataset.people), self._takers))
        by_group = [directions[columns] for columns in self._integrator.groups.columns]
        for number, own, gradients in self._integrator.gradients(batch, constrained):
            slopes = gradients.along(by_group[number])
            total += (slopes.T * own.weights[gradients.people]) @ slopes
        return total * (self._takers / dataset.takers)


def _diagonal(by_site: Tensor) -> Tensor:
    """(2 × item,) -> (item, 2, 2)."""
    return by_item(by_site).diag_embed()
