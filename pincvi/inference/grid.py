"""Exact integration over nodes that everyone shares: a batch's log-likelihoods are one matrix product."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pincvi.errors import InputError
from pincvi.inference.sample import indicators
from pincvi.models.program import Program
from pincvi.numerics.nodes import chunk_length, normalise

MOST_NODES = 2**16
_MOST_LEVELS = 6
_SLAB = 2**22  # entries of the largest table held at once
_SETTLED = 2e-4  # the largest change in a mean or log-likelihood that a finer grid may make


def grid_size(program: Program, level: int) -> int:
    return math.prod(program.population.grid_shape(program.q, level))


@dataclass(frozen=True)
class Table:
    """What the nodes say under some draws of the parameters. Draws and grid points share the node axis."""

    log_chance: Tensor  # (node, 2 × item): log P(right), then log P(wrong)
    log_prior: Tensor  # (node,): log of density × volume
    scored: Tensor  # (node, quantity): each mastery, then each trait

    def log_joint(self, answers: Tensor) -> Tensor:
        """`answers` (person, 2 × item) are the indicators of right and wrong. -> (node, person)"""
        return torch.addmm(self.log_prior[:, None], self.log_chance, answers.T)


class Grid:
    def __init__(self, program: Program, level: int) -> None:
        self.program = program
        self.size = grid_size(program, level)
        if self.size > MOST_NODES:
            raise InputError(
                f"Exact integration needs a grid of {self.size:,} nodes for this Q-matrix, and the limit is "
                f"{MOST_NODES:,}. Use the method 'refined', which corrects the encoder by importance sampling."
            )
        shape = program.population.grid_shape(program.q, level)
        self.latent, self.log_volume = program.population.grid(shape, program.device)

    def table(self, draws: Tensor) -> Table:
        """For natural parameters (draw, parameter), and differentiable in them."""
        program = self.program
        parameters = program.layout.split(draws[:, None])
        latent = self.latent.expand(len(draws), -1, -1)
        log_mastery, log_density = program.population.evaluate(latent, parameters.population)
        right = program.rule.probability(log_mastery, program.q, parameters.slip, parameters.guess)
        log_chance = torch.cat([right, 1 - right], -1).clamp(min=1e-15).log()
        scored = program.scored(latent, log_mastery)
        return Table(log_chance.flatten(0, 1), (log_density + self.log_volume).flatten(), scored.flatten(0, 1))


class ExactPosterior:
    """People's posteriors, averaged over `draws` (draw, parameter) of the natural parameters."""

    def __init__(self, program: Program, level: int, draws: Tensor) -> None:
        self._grid = Grid(program, level)
        self._draws = len(draws)
        self._slabs = draws.split(max(_SLAB // (2 * program.items * self._grid.size), 1))
        self._kept = self._grid.table(draws) if len(self._slabs) == 1 else None

    def __call__(self, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Means and SDs (person, quantity) of each mastery and trait, and log p(responses) (person,)."""
        moments, log_marginals = [], []
        for slab in self._slabs:
            table = self._kept or self._grid.table(slab)
            share = len(slab) / self._draws
            powers = share * torch.cat([table.scored, table.scored.square()], 1)
            parts = []
            for chunk in signs.split(chunk_length(4 * min(len(powers), 4096), signs.device)):
                weights, log_marginal = normalise(table.log_joint(indicators(chunk, 1).double()), len(slab))
                parts.append((weights.T @ powers, log_marginal + math.log(share)))
            moment, log_marginal = (torch.cat(part) for part in zip(*parts, strict=True))
            moments.append(moment)
            log_marginals.append(log_marginal)
        mean, square = torch.stack(moments).sum(0).chunk(2, 1)
        return mean, (square - mean.square()).clamp(min=0).sqrt(), torch.stack(log_marginals).logsumexp(0)


def settled_level(program: Program, draws: Tensor, signs: Tensor) -> int:
    """The coarsest level of grid at which a finer one changes nothing for these people."""
    for level in range(_MOST_LEVELS):
        if not grid_size(program, level) < grid_size(program, level + 1) <= MOST_NODES:
            return level
        coarse, fine = (ExactPosterior(program, at, draws)(signs) for at in (level, level + 1))
        if max(float((one - other).abs().max()) for one, other in zip(coarse, fine, strict=True)) < _SETTLED:
            return level
    return _MOST_LEVELS
