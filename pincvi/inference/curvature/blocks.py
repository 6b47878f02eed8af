"""A bank's posterior covariance in structured form: a 2 × 2 block for each item, plus a few shared factors.

Two items are seldom given together, so their parameters are nearly independent, except through the population's.
A change in those is mostly absorbed by slip and guess, along *ridges*, which are the factors.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.func import jacfwd, jacrev

from pincvi.inference.backends.closed_form import item_lines
from pincvi.inference.curvature import volume
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.sparse_passes import Sums
from pincvi.models.program import Program

_MIN_CURVATURE = 0.1  # on the unconstrained scale; below that of any prior at its mode
# Answers fix the items' curves only up to a warp of θ's scale: θ + Σ a_r He_r(θ). The normal population pins each
# coefficient down, with information (r + 1)! a person.
_WARP_INFORMATION = (1.0, 2.0, 6.0, 24.0)


@dataclass(frozen=True)
class Covariance:
    blocks: Tensor  # (item, 2, 2): of slip and guess, given the factors
    loadings: Tensor  # (parameter, factor)

    def times(self, vector: Tensor) -> Tensor:
        result, items = self.loadings @ (vector @ self.loadings), 2 * len(self.blocks)
        result[:items] += (self.blocks @ vector[:items].view(2, -1).T[..., None]).squeeze(-1).T.flatten()
        return result

    def sd(self) -> Tensor:
        variance = self.loadings.square().sum(1)
        variance[: 2 * len(self.blocks)] += self.blocks.diagonal(dim1=1, dim2=2).T.flatten()
        return variance.sqrt()


def gradient_and_covariance(
    program: Program, grid: Grid | None, unconstrained: Tensor, gradient: Tensor, sums: Sums, people: float
) -> tuple[Tensor, Covariance]:
    """At `unconstrained` values. The log posterior's `gradient` comes back corrected if there is a trait."""
    items, jacobian = 2 * program.items, _line_jacobian(program, unconstrained)
    observed, chance = jacobian.mT @ sums.information @ jacobian, unconstrained[:items].sigmoid()
    edges = torch.stack([1 - chance, chance]).square()  # the curvature that the prior's two edges add at a mode
    if ridged := grid is not None and not program.population.binary:
        distances = volume.edge_distances(unconstrained, observed)
        edges *= (-distances).exp() * (1 + 2 * distances)
        known, weights, basis = volume.known_trait_information(grid, program.layout.constrained(unconstrained), sums)
        given = torch.linalg.inv(jacobian.mT @ known @ jacobian + _diagonal(edges.sum(0)))
        gradient = gradient + volume.correction(grid, unconstrained, sums, distances, jacobian @ given @ jacobian.mT)
    # The last term shortens steps far from a mode.
    blocks = torch.linalg.inv(observed + _diagonal(edges.sum(0) + (gradient[:items] * (1 - 2 * chance)).abs()))
    if grid is None:
        return gradient, Covariance(blocks, unconstrained.new_zeros(len(unconstrained), 0))

    own = unconstrained[items:]
    precision = -jacrev(jacrev(lambda own: program.layout.population(own)[1]))(own)
    if ridged:
        cross, complete = _population_information(grid, unconstrained, weights, basis)
        cross = jacobian.mT @ cross
        ridges = -given @ cross
        left = complete + cross.flatten(0, 1).T @ ridges.flatten(0, 1)
        left[len(own) :, len(own) :] += people * own.new_tensor(_WARP_INFORMATION).diag()
        # What is left rests on how curves bend, which an unknown θ blurs by the square of its reliability.
        reliability = 1 / (1 + people / complete[len(own), len(own)])
        precision = torch.block_diag(precision, own.new_zeros(2 * [len(_WARP_INFORMATION)])) + reliability**2 * left
        ridges = ridges.transpose(0, 1).flatten(0, 1)
    else:
        to_constrained = torch.cat(list(jacrev(lambda own: program.layout.population(own)[0])(own).values()))
        precision += to_constrained.T @ sums.population @ to_constrained
        ridges = unconstrained.new_zeros(items, len(own))
    values, vectors = torch.linalg.eigh(precision)
    root = vectors * values.clamp(min=_MIN_CURVATURE).rsqrt()
    return gradient, Covariance(blocks, torch.cat([ridges @ root, root[: len(own)]]))


def _diagonal(by_site: Tensor) -> Tensor:
    """(2 × item,) -> (item, 2, 2)."""
    return by_site.view(2, -1).T.diag_embed()


def _line_jacobian(program: Program, unconstrained: Tensor) -> Tensor:
    """(item, base or span, slip's or guess's coordinate)."""
    unconstrained = unconstrained.detach().requires_grad_()
    lines = item_lines(program, program.layout.constrained(unconstrained))
    rows = [torch.autograd.grad(line.sum(), unconstrained, retain_graph=True)[0][: 2 * program.items] for line in lines]
    return torch.stack(rows).view(2, 2, -1).permute(2, 0, 1)


def _derivatives(grid: Grid, own: Tensor) -> Tensor:
    """Of each log factor in the population's unconstrained parameters, then in the warps: (node, attribute, ·)."""
    program, theta = grid.program, grid.latent
    hermite = torch.cat([torch.ones_like(theta), theta, theta**2 - 1, theta**3 - 3 * theta], 1)

    def log_factors(own: Tensor, warp: Tensor) -> Tensor:
        values = program.layout.population(own)[0]
        return program.rule.log_factors(program.population.evaluate(theta + hermite @ warp[:, None], values)[0])

    return torch.cat(jacfwd(log_factors, (0, 1))(own, own.new_zeros(len(_WARP_INFORMATION))), -1)


def _population_information(grid: Grid, unconstrained: Tensor, weights: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """Fisher's information were θ known, about the population and the warps: with each item (item, 2, ·), and alone."""
    program = grid.program
    derivatives = _derivatives(grid, unconstrained[2 * program.items :])
    lever = item_lines(program, program.layout.constrained(unconstrained))[1] * basis[1]  # (node, item)
    cross = unconstrained.new_zeros(program.items, 2, derivatives.shape[-1])
    pairs = unconstrained.new_zeros(grid.size, program.attributes, program.attributes)
    for attribute, column in enumerate(program.q.T):
        needing = column.nonzero()[:, 0]
        pulled = weights[:, needing] * lever[:, needing]
        cross[needing] += (basis[..., needing] * pulled).permute(2, 0, 1) @ derivatives[:, attribute]
        pairs[:, attribute] = (pulled * lever[:, needing]) @ program.q[needing]
    return cross, derivatives.flatten(0, 1).T @ (pairs @ derivatives).flatten(0, 1)
