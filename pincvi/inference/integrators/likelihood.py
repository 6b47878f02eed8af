"""The log-likelihood of the global parameters with people integrated out, by grid or by particles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.backends.choosing import gradient_for
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.louis import Information
from pincvi.inference.sample import Block, Sample
from pincvi.models.parameters import Layout
from pincvi.models.populations.base import Values
from pincvi.models.program import Program
from pincvi.numerics.nodes import exponentiate
from pincvi.numerics.particles import BasePoints

_DIFFERENCE = 0.01  # half the step of a central difference in a population parameter
_MAX_LOUIS_NODES = 256  # Louis's identity costs as much on a shared node as on a particle
_QUANTUM = 2.0**-18
_TOGETHER = 2**19  # nodes × people of the draws that are worked on at once

Placed = Iterator[tuple[Block, Tensor, Tensor]]  # blocks with their nodes and log volumes


class Likelihood(Protocol):
    def __call__(self, constrained: Tensor) -> tuple[float, Tensor]:
        """The log-likelihood at constrained parameters, and its gradient. Smooth and deterministic."""


class ManyLikelihoods(Likelihood, Protocol):
    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Values (draw,) and gradients (draw, parameter), at constrained parameters (draw, parameter)."""


class GridLikelihood:
    def __init__(self, grid: Grid, sample: Sample) -> None:
        self.grid = grid
        self._sample = sample
        patterns = sample.patterns()
        blocks = self.blocks if patterns is sample else patterns.blocks(2 * grid.size, 4)
        self._blocks = [(block, bool(block.signs.all())) for block in blocks]

    @cached_property
    def blocks(self) -> list[Block]:
        """With a column for each person."""
        return self._sample.blocks(2 * self.grid.size, 4)

    def __call__(self, constrained: Tensor) -> tuple[float, Tensor]:
        value, gradient = self.at(constrained[None])
        return value.item(), gradient[0]

    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        draws = draws.detach().requires_grad_()
        table = self.grid.table(draws)
        # An answer's log chance is sign × one coefficient + presence × another. The last is the log prior.
        right, wrong = table.log_chance.view(len(draws), self.grid.size, 2, -1).unbind(2)
        coefficients = (right - wrong) / 2, (right + wrong) / 2, table.log_prior.view(len(draws), -1, 1)
        counts = [torch.zeros_like(each) for each in coefficients]  # expected, by node
        values = draws.new_zeros(len(draws))
        with torch.no_grad():
            for block, complete in self._blocks:
                values += _add_block(block, complete, coefficients, counts)
        linear = torch.stack([(count * each).sum() for count, each in zip(counts, coefficients, strict=True)]).sum()
        return values, torch.autograd.grad(linear, draws)[0]

    def placed(self, values: Values) -> Placed:
        grid = self.grid
        for block in self._sample.blocks(grid.size, 2 * grid.size):
            yield block, grid.latent.float()[:, None], grid.log_volume.float()[:, None]


def _add_block(block: Block, complete: bool, coefficients: tuple[Tensor, ...], counts: list[Tensor]) -> Tensor:
    """Adds to the `counts` of each coefficient (draw, node, ·), and returns the log-likelihoods (draw,).

    In a `complete` block presence is constant, which halves the matrix products.
    """
    by_sign, by_presence = (each[..., block.items] for each in coefficients[:2])
    signs, constant = block.signs.float(), coefficients[2]
    if complete:
        constant = constant + by_presence.sum(2, keepdim=True)
    level = constant.mean(1, keepdim=True)
    exact = torch.cat([by_sign, *([] if complete else [by_presence]), constant - level], 2)
    # Rounding in a float32 sum is alike for everyone, and over a million people comes to a whole nat. Multiples
    # of the quantum add up without any, and what they leave out is added back to first order.
    lines = (exact / _QUANTUM).round_().mul_(_QUANTUM).float()
    features = torch.cat([signs, *([] if complete else [signs.abs()]), torch.ones_like(signs[:1])])
    values, sums = [], []
    for some in lines.split(max(_TOGETHER // (lines.shape[1] * len(block.weights)), 1)):
        weights, totals, peaks = exponentiate(some @ features)
        values.append((peaks.double() + totals.log())[:, 0] @ block.weights.double())
        sums.append(weights.mul_(block.weights / totals) @ features.T)
    expected = torch.cat(sums).double()
    net, present, people = expected.tensor_split([len(signs), -1], 2)
    counts[0][..., block.items] += net
    counts[1][..., block.items] += people if complete else present
    counts[2] += people
    return torch.cat(values) + level.flatten() * block.weights.double().sum() + (expected * (exact - lines)).sum((1, 2))


class ParticleLikelihood:
    """Importance sampling from the encoder's guide, with each person's base points fixed.

    Given constrained parameters as its `origin`, the guide is carried along with the population's departure from them.
    """

    def __init__(
        self, program: Program, encoder: Encoder, sample: Sample, points: BasePoints, origin: Tensor | None = None
    ) -> None:
        self.program = program
        self._points, self._family = points, encoder.family
        self._origin = None if origin is None else program.layout.split(origin.detach().float()).population
        self._summary = encoder.proposal(sample.signs)
        nodes = program.nodes(points.count)
        self.blocks = sample.blocks(nodes * program.attributes, nodes)

    def __call__(self, constrained: Tensor) -> tuple[float, Tensor]:
        gradient = gradient_for(self.program, constrained)
        for block, latent, log_volume in self.placed(gradient.kernel.values):
            gradient.add(block, latent, log_volume)
        value, slope = gradient.total()
        return value.item(), slope

    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        values, gradients = zip(*map(self, draws), strict=True)
        return draws.new_tensor(values), torch.stack(gradients)

    def placed(self, values: Values) -> Placed:
        return ((block, *self.place(block, values)) for block in self.blocks)

    def place(self, block: Block, values: Values) -> tuple[Tensor, Tensor]:
        points, (first, second) = self._points.window(block.people.start, len(block.weights)), self._summary
        population, summary = self.program.population, (first[block.people], second[block.people])
        if self._origin and values:
            summary = population.carried(summary, self._origin, {name: each[0, 0] for name, each in values.items()})
        return self._family.place(points, summary, values)


@dataclass(frozen=True)
class Integrator:
    """A way to integrate people out: on the grid where one is given, otherwise by particles."""

    program: Program
    encoder: Encoder
    points: BasePoints
    grid: Grid | None = None
    origin: Tensor | None = None  # as in `ParticleLikelihood`

    @property
    def layout(self) -> Layout:
        return self.program.layout

    @property
    def exact(self) -> bool:
        """Whether it sums over a grid, or over a program's discrete sites alone."""
        return self.grid is not None or not self.program.latent_size

    def likelihood(self, sample: Sample) -> GridLikelihood | ParticleLikelihood:
        if self.grid is not None:
            return GridLikelihood(self.grid, sample)
        return ParticleLikelihood(self.program, self.encoder, sample, self.points, self.origin)

    def information(self, sample: Sample, constrained: Tensor) -> Tensor:
        """The observed information (parameter, parameter) about the constrained parameters.

        A continuous population's few columns are central differences of the gradient.
        """
        likelihood = source = self.likelihood(sample)
        if self.grid is not None and self.grid.size > _MAX_LOUIS_NODES and len(constrained) == 2 * self.program.items:
            source = ParticleLikelihood(self.program, self.encoder, sample, self.points)
        louis = Information(self.program, constrained, self.grid if self.program.population.binary else None)
        for block, latent, log_volume in source.placed({}):
            louis.add(block, latent, log_volume)
        known = louis.total()
        first = len(known)
        information = constrained.new_zeros(len(constrained), len(constrained))
        information[:first, :first] = known
        steps = _DIFFERENCE * torch.eye(len(constrained), dtype=constrained.dtype, device=constrained.device)
        for column in range(first, len(constrained)):
            change = likelihood(constrained - steps[column])[1] - likelihood(constrained + steps[column])[1]
            information[column] = information[:, column] = change / (2 * _DIFFERENCE)
        return information
