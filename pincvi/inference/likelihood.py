"""The log-likelihood of the global parameters with people integrated out, by grid or by particles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.grid import Grid, Table
from pincvi.inference.information import Information
from pincvi.inference.kernel import Gradient
from pincvi.inference.sample import Block, Sample, indicators
from pincvi.models.program import Program
from pincvi.numerics.nodes import normalise_runs
from pincvi.numerics.particles import BasePoints

_DIFFERENCE = 0.01  # half the step of a central difference in a population parameter
_MOST_LOUIS_NODES = 256  # Louis's identity costs as much on a shared node as on a particle
_TOGETHER = 2**19  # nodes × people of the draws that are worked on at once

Placed = Iterator[tuple[Block, Tensor, Tensor]]  # blocks with their nodes and log volumes


class Likelihood(Protocol):
    def __call__(self, natural: Tensor) -> tuple[float, Tensor]:
        """The log-likelihood at natural parameters, and its gradient. Smooth and deterministic."""


class GridLikelihood:
    def __init__(self, grid: Grid, sample: Sample) -> None:
        self.grid = grid
        self._sample = sample
        self.blocks = sample.blocks(2 * grid.size, 4)

    def __call__(self, natural: Tensor) -> tuple[float, Tensor]:
        value, gradient = self.at(natural[None])
        return value.item(), gradient[0]

    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Values (draw,) and gradients (draw, parameter), at natural parameters (draw, parameter)."""
        draws = draws.detach().requires_grad_()
        table = self.grid.table(draws)
        log_chance = table.log_chance.detach().float().view(len(draws), self.grid.size, 2, -1)
        log_prior = table.log_prior.detach().float().view(len(draws), -1)
        values = draws.new_zeros(len(draws))
        answer_counts = draws.new_zeros(log_chance.shape)  # expected, by node
        people_counts = draws.new_zeros(log_prior.shape)
        for block in self.blocks:
            answers = indicators(block.signs, 0).float().T
            together = max(_TOGETHER // (self.grid.size * len(answers)), 1)
            for some in (slice(first, first + together) for first in range(0, len(draws), together)):
                part = log_chance[some][..., block.items]
                log_joint = Table(part.flatten(2).flatten(0, 1), log_prior[some].flatten()).log_joint(answers)
                weights, log_marginals = normalise_runs(log_joint.view(len(part), -1, len(answers)))
                values[some] += log_marginals.double() @ block.weights.double()
                answer_counts[some, ..., block.items] += (weights.mul_(block.weights) @ answers).view_as(part)
                people_counts[some] += weights.sum(2)
        counts = answer_counts.view_as(table.log_chance)
        linear = (counts * table.log_chance).sum() + people_counts.flatten() @ table.log_prior
        return values, torch.autograd.grad(linear, draws)[0]

    def placed(self) -> Placed:
        grid = self.grid
        for block in self._sample.blocks(grid.size, 2 * grid.size):
            yield block, grid.latent.float()[:, None], grid.log_volume.float()[:, None]


class ParticleLikelihood:
    """Importance sampling from the encoder's guide, with each person's particles fixed."""

    def __init__(self, program: Program, encoder: Encoder, sample: Sample, points: BasePoints) -> None:
        self._program = program
        self._points = points
        self._mean, self._sd = encoder.proposal(sample.signs)
        self._blocks = sample.blocks(points.count * program.attributes, points.count)

    def __call__(self, natural: Tensor) -> tuple[float, Tensor]:
        gradient = Gradient(self._program, natural)
        for block, latent, log_volume in self.placed():
            gradient.add(block, latent, log_volume)
        value, slope = gradient.total()
        return value.item(), slope

    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """As in `GridLikelihood`."""
        values, gradients = zip(*map(self, draws), strict=True)
        return draws.new_tensor(values), torch.stack(gradients)

    def placed(self) -> Placed:
        for block in self._blocks:
            mean, sd = self._mean[block.people], self._sd[block.people]
            yield block, *self._points.window(block.people.start, len(mean)).place(mean, sd)


@dataclass(frozen=True)
class Integrator:
    """A way to integrate people out: on the grid where one is given, otherwise by particles."""

    program: Program
    encoder: Encoder
    points: BasePoints
    grid: Grid | None = None

    def likelihood(self, sample: Sample) -> GridLikelihood | ParticleLikelihood:
        if self.grid is not None:
            return GridLikelihood(self.grid, sample)
        return ParticleLikelihood(self.program, self.encoder, sample, self.points)

    def information(self, sample: Sample, natural: Tensor) -> Tensor:
        """The observed information (parameter, parameter) about the natural parameters.

        A continuous population's few columns are central differences of the gradient.
        """
        likelihood = source = self.likelihood(sample)
        if self.grid is not None and self.grid.size > _MOST_LOUIS_NODES and len(natural) == 2 * self.program.items:
            source = ParticleLikelihood(self.program, self.encoder, sample, self.points)
        louis = Information(self.program, natural, self.grid if self.program.population.binary else None)
        for block, latent, log_volume in source.placed():
            louis.add(block, latent, log_volume)
        known = louis.total()
        first = len(known)
        information = natural.new_zeros(len(natural), len(natural))
        information[:first, :first] = known
        steps = _DIFFERENCE * torch.eye(len(natural), dtype=natural.dtype, device=natural.device)
        for column in range(first, len(natural)):
            change = likelihood(natural - steps[column])[1] - likelihood(natural + steps[column])[1]
            information[column] = information[:, column] = change / (2 * _DIFFERENCE)
        return information
