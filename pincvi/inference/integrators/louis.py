"""The observed information, by Louis's identity."""

from functools import partial

import torch
from torch import Tensor
from torch.autograd.functional import hessian, jacobian, vjp

from pincvi.inference.backends.closed_form import Kernel
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.sample import Block
from pincvi.models.program import Program


class Information:
    """Adds up the observed information about slip and guess, block by block.

    With s the complete-data score, a person contributes E[s] E[s]ᵀ − E[s sᵀ] − E[∇s]. An answer's chance is
    linear in its item's parameters, so the last term just cancels the entries of E[s sᵀ] within an item.

    Given the grid of a binary population's `profiles`, it covers the population's parameters too.
    """

    def __init__(self, program: Program, constrained: Tensor, profiles: Grid | None = None) -> None:
        self._constrained = constrained.detach()
        self._kernel = Kernel(program, self._constrained[None])
        self._index = torch.arange(2 * program.items, device=constrained.device).view(2, -1)
        self._by_line = constrained.new_zeros(2 * program.items, 2 * program.items)
        self._shares = None if profiles is None else _Shares(profiles, self._constrained)

    def add(self, block: Block, latent: Tensor, log_volume: Tensor) -> None:
        signs = block.signs.float()
        particles = self._kernel.weigh(signs, block.items, latent, log_volume)
        root = particles.nodes.weights.sqrt()
        scores = signs.new_empty(2, *particles.likelihood.shape)  # (base or span, item, node, person) × √weight
        torch.div(root, particles.likelihood, out=scores[0]).mul_((signs * block.weights.sqrt())[:, None])
        torch.mul(scores[0], particles.product, out=scores[1])
        flat = scores.flatten(0, 1).flatten(1)
        second_moment = flat @ flat.T
        second_moment.view(2, len(signs), 2, len(signs)).diagonal(dim1=1, dim2=3).zero_()
        weighted = scores.mul_(root).flatten(0, 1)
        mean = weighted.sum(1)
        index = self._index[:, block.items].flatten()
        self._by_line[index[:, None], index] += mean @ mean.T - second_moment
        if self._shares is not None:
            self._shares.add(block.weights, particles.nodes.weights, index, weighted)

    def total(self) -> Tensor:
        """Square, over the constrained parameters that it covers: slips first."""
        program = self._kernel.program
        lines = jacobian(lambda at: torch.stack(program.curves(at)), self._constrained, vectorize=True)
        lines = lines.flatten(0, 1)[:, : 2 * program.items]
        items = lines.T @ self._by_line @ lines
        if self._shares is None:
            return items
        cross = lines.T @ self._shares.by_line
        return torch.cat([torch.cat([items, cross], 1), torch.cat([cross.T, self._shares.total()], 1)])


class _Shares:
    """The terms of parameters that move nothing but the profiles' shares π, whose score is ∇ log π."""

    def __init__(self, grid: Grid, constrained: Tensor) -> None:
        self._grid = grid
        self._items, self._own = constrained.split([2 * grid.program.items, len(constrained) - 2 * grid.program.items])
        self._counts = constrained.new_zeros(grid.size)
        # (profile, parameter). Differentiating the pull-back takes a pass for each parameter, not for each profile.
        pull_back = partial(vjp, self._log_shares, self._own, create_graph=True)
        self._scores = jacobian(lambda counts: pull_back(counts)[1], self._counts, vectorize=True).T
        self._outer = constrained.new_zeros(len(self._own), len(self._own))
        self.by_line = constrained.new_zeros(len(self._items), len(self._own))

    def add(self, people: Tensor, weights: Tensor, index: Tensor, weighted: Tensor) -> None:
        """`weighted` (line, profile, person) holds the items' scores × `weights` × √`people`."""
        mean = self._scores.T @ (weights * people.sqrt()).double()
        self._counts += weights @ people
        self._outer += mean @ mean.T
        self.by_line[index] += weighted.sum(1).double() @ mean.T - (weighted @ people.sqrt()).double() @ self._scores

    def total(self) -> Tensor:
        # E[s sᵀ] + E[∇s] = E[∇²π / π]
        here = self._log_shares(self._own)
        curvature = hessian(lambda own: self._counts @ (self._log_shares(own) - here).exp(), self._own, vectorize=True)
        return self._outer - curvature

    def _log_shares(self, own: Tensor) -> Tensor:
        program = self._grid.program
        values = program.layout.split(torch.cat([self._items, own])).population
        return program.population.evaluate(self._grid.latent, values)[1]
