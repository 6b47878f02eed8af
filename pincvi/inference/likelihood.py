"""The log-likelihood of the global parameters with people integrated out, by grid or by particles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.grid import Grid, Table
from pincvi.inference.kernel import Gradient, ItemInformation
from pincvi.inference.sample import Block, Sample, indicators
from pincvi.models.program import Program
from pincvi.numerics.nodes import normalise
from pincvi.numerics.particles import BasePoints

_DIFFERENCE = 0.01  # half the step of a central difference in a population parameter
_MOST_LOUIS_NODES = 256  # Louis's identity costs as much on a shared node as on a particle

Placed = Iterator[tuple[Block, Tensor, Tensor]]  # blocks with their nodes and log volumes


class Likelihood(Protocol):
    def __call__(self, natural: Tensor) -> tuple[float, Tensor]:
        """The log-likelihood at natural parameters, and its gradient. Smooth and deterministic."""


class GridLikelihood:
    def __init__(self, grid: Grid, sample: Sample) -> None:
        self._grid = grid
        self._sample = sample
        self._blocks = sample.blocks(2 * grid.size, 4)

    def __call__(self, natural: Tensor) -> tuple[float, Tensor]:
        natural = natural.detach().requires_grad_()
        table = self._grid.table(natural[None])
        log_chance = table.log_chance.detach().float().unflatten(1, (2, -1))
        log_prior = table.log_prior.detach().float()
        value = natural.new_zeros(())
        answer_counts = natural.new_zeros(log_chance.shape)  # expected, by node
        people_counts = natural.new_zeros(log_prior.shape)
        for block in self._blocks:
            answers = indicators(block.signs, 0).float().T
            part = Table(log_chance[..., block.items].flatten(1), log_prior, table.scored)
            weights, log_marginal = normalise(part.log_joint(answers))
            value += log_marginal.double() @ block.weights.double()
            answer_counts[..., block.items] += (weights.mul_(block.weights) @ answers).unflatten(1, (2, -1))
            people_counts += weights.sum(1)
        linear = (answer_counts.flatten(1) * table.log_chance).sum() + people_counts @ table.log_prior
        return value.item(), torch.autograd.grad(linear, natural)[0]

    def placed(self) -> Placed:
        grid = self._grid
        latent, log_volume = grid.latent.T.float()[..., None], grid.log_volume.float()[:, None]
        for block in self._sample.blocks(grid.size * grid.program.attributes, grid.size):
            people = len(block.weights)
            yield block, latent.repeat(1, 1, people).permute(1, 2, 0), log_volume.expand(-1, people)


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
        return gradient.total()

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

        The population's few columns are central differences of the gradient.
        """
        likelihood = source = self.likelihood(sample)
        if self.grid is not None and self.grid.size > _MOST_LOUIS_NODES and len(natural) == 2 * self.program.items:
            source = ParticleLikelihood(self.program, self.encoder, sample, self.points)
        items = ItemInformation(self.program, natural)
        for block, latent, log_volume in source.placed():
            items.add(block, latent, log_volume)
        first = 2 * self.program.items
        information = natural.new_zeros(len(natural), len(natural))
        information[:first, :first] = items.total()
        steps = _DIFFERENCE * torch.eye(len(natural), dtype=natural.dtype, device=natural.device)
        for column in range(first, len(natural)):
            change = likelihood(natural - steps[column])[1] - likelihood(natural + steps[column])[1]
            information[column] = information[:, column] = change / (2 * _DIFFERENCE)
        return information
