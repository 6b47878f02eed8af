"""The observed information, by the identity of Louis (1982).

With s the complete-data score, a person contributes E[s] E[s]ᵀ − E[s sᵀ] − E[∇s]. An answer's chance is linear in its
item's parameters, so the last term just cancels the entries of E[s sᵀ] within an item.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from pincvi.inference.backends.particles import ParticleLikelihood
from pincvi.inference.integrators.grid_likelihood import GridLikelihood
from pincvi.inference.sample import Block, indicators
from pincvi.numerics.derivatives import hessian, jacobian
from pincvi.numerics.nodes import chunk_length

_ROWS = 8  # a thin matrix is filled up to a multiple of it, since its products are then up to 1.6 times as fast


def outer_product(by_person: Iterable[tuple[Block, Tensor, Tensor]], constrained: Tensor) -> Tensor:
    """Of people's gradients at those parameters: (parameter, parameter)."""
    total = constrained.new_zeros(len(constrained), len(constrained))
    for block, used, gradients in by_person:
        total[used[:, None], used] += (gradients * block.weights) @ gradients.T
    return total


def louis_information(likelihood: GridLikelihood | ParticleLikelihood, constrained: Tensor) -> Tensor:
    """(parameter, parameter). The rows and columns of a continuous population are left for the caller to fill."""
    program = likelihood.program
    assert not program.corners  # a table's chance is not linear in its parameters
    items, own = slice(2 * program.items), slice(2 * program.items, None)
    slopes = program.rule.slopes(constrained)
    if isinstance(likelihood, ParticleLikelihood):
        information = outer_product(likelihood.by_person(constrained), constrained)
        second = likelihood.second_moments(constrained)
    else:
        information = outer_product(likelihood.by_person(constrained, items_only=True), constrained)
        second, counts = _on_grid(likelihood, constrained)
        if program.population.binary:
            cross, curvature = _of_shares(likelihood, constrained, counts)
            information[items, own] -= (cross := (slopes.T @ cross.flatten(1)).view(2 * program.items, -1))
            information[own, items] -= cross.T
            information[own, own] -= curvature
    second.diagonal(dim1=0, dim2=2).zero_()
    information[items, items] -= torch.einsum("ac,iajb,bd->cidj", slopes, second, slopes).reshape(items.stop, -1)
    return information


def _on_grid(likelihood: GridLikelihood, constrained: Tensor) -> tuple[Tensor, Tensor]:
    """As `ParticleLikelihood.second_moments`, and the expected counts (node, code) of `Table.by_code`.

    At a shared node, everyone's score in a span is their score in the base times the same product.
    """
    grid, program = likelihood.grid, likelihood.program
    product = program.rule.product(grid.nodes(constrained[None])[0][0], program.q)
    lines, curves = torch.stack([torch.ones_like(product), product], 2), program.curves(constrained).bounded()
    right, numbers = curves.at(product).float(), torch.arange(program.items, device=constrained.device)
    second = constrained.new_zeros(program.items, program.items, 2, 2)
    counts = constrained.new_zeros(grid.size, 2 * program.items + 1)
    for block, weights in likelihood.posteriors(constrained):
        used, signs, weights = numbers[block.items], block.signs.float(), weights * block.weights
        counts[:, torch.cat([used, used + program.items])] += weights @ indicators(signs, 0).T
        counts[:, -1] += weights.sum(1)
        # The score in the base is 1 / right for a right answer, and −1 / (1 − right) for a wrong one.
        rows = torch.arange(-(-len(used) // _ROWS) * _ROWS, device=used.device) % len(used)
        signs, chances, length = (
            signs[rows],
            right[:, used[rows], None],
            chunk_length(4 * signs.numel(), used.device, 1),
        )
        shift = 1 - signs.abs() + signs.clamp(max=0)  # a missing answer must not divide by zero
        for nodes in torch.arange(grid.size, device=signs.device).split(length):
            scores = (chances[nodes] + shift).reciprocal_().mul_(weights[nodes, None].sqrt())
            scores = scores if block.complete else scores.mul_(signs.abs())
            pairs, own = (scores @ scores.mT)[:, : len(used), : len(used)].double(), lines[nodes][:, used]
            second[used[:, None], used] += torch.einsum("nij,nia,njb->ijab", pairs, own, own)
    return second.transpose(1, 2), counts


def _of_shares(likelihood: GridLikelihood, constrained: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """E[s sᵀ] + E[∇s] for parameters that move nothing but the profiles' shares π, whose score is ∇ log π.

    With the items it is (base or span, item, parameter), and among themselves E[∇²π / π].
    """
    grid = likelihood.grid
    items, own = constrained.tensor_split([2 * grid.program.items])

    def log_shares(own: Tensor) -> Tensor:
        return grid.nodes(grid.program.layout.joined(items, own))[1]

    by_line = (grid.slopes(constrained) * counts[:, :-1]).unflatten(2, (2, -1)).sum(2)
    here = log_shares(own[None])
    curvature = hessian(lambda own: (log_shares(own) - here).exp() @ counts[:, -1], own)
    return by_line.mT @ jacobian(log_shares, own), curvature
