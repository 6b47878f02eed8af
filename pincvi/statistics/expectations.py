"""People's posteriors at one value of the global parameters, as nodes to take any expectation over."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pincvi.data.signs import Dense
from pincvi.inference.backends.closed_form import Particles
from pincvi.inference.backends.trace import TraceKernel
from pincvi.inference.integrators.grid import Grid, Table
from pincvi.inference.integrators.importance import SampledPosterior
from pincvi.models.items.curves import MIN_CHANCE, MIN_LOG_FACTOR
from pincvi.models.program import Program
from pincvi.models.traced import TracedProgram
from pincvi.numerics.nodes import chunk_length
from pincvi.numerics.particles import BasePoints
from pincvi.scoring.scorer import Scorer

_MAX_PROFILES = 256  # beyond it each person's are resampled
_PARTICLES = 64  # doubled from five latent coordinates, and again from nine
_RANGE_PEOPLE = 8192
_GROUP = 2048  # people whose nodes are placed at once


@dataclass(frozen=True)
class Nodes:
    """Of a few people. A tensor's person axis has length one where they share the nodes."""

    people: slice
    signs: Tensor  # (person, item), float
    weights: Tensor  # (person, node)
    log_mastery: Tensor  # (person, node, attribute)
    factors: Tensor  # the same shape: the rule's
    product: Tensor  # (person, node, item): Π factor^q
    chance: Tensor  # the same shape: P(right)

    def expect(self, values: Tensor) -> Tensor:
        """(person, node, quantity) -> (person, quantity)."""
        return self.weights @ values[0] if len(values) == 1 else (self.weights[:, None] @ values)[:, 0]

    def pick(self, uniform: Tensor) -> list[Tensor]:
        """The log mastery, product and chance (person, draw, ·) of the nodes that `uniform` (person, draw) picks."""
        chosen = _chosen(self.weights, uniform)[..., None]
        values = self.log_mastery, self.product, self.chance
        return [each.expand(len(uniform), -1, -1).take_along_dim(chosen, 1) for each in values]


class Expectations:
    """`program` may have another population than the scorer's.

    With one of the `sets` of base points, a person's nodes depend on their responses alone. With many, their errors
    differ from person to person, and so cancel in a sum over people.
    """

    def __init__(self, scorer: Scorer, program: Program, constrained: Tensor, sets: int, particles: int = 0) -> None:
        self._count = particles or _PARTICLES * 2 ** min(max(program.latent_size - 1, 0) // 4, 2)
        self.scorer, self.program, self.constrained, self._sets = scorer, program, constrained, sets
        self.parameters, self._q = program.layout.split(constrained), program.q.float()

    def factors(self, log_mastery: Tensor) -> Tensor:
        """Their logarithms."""
        return self.program.rule.log_factors(log_mastery).float().clamp(min=MIN_LOG_FACTOR)

    def product(self, log_mastery: Tensor) -> Tensor:
        return (self.factors(log_mastery) @ self._q.T).clamp_(min=3 * MIN_LOG_FACTOR).exp_()

    def chance(self, product: Tensor, constrained: Tensor | None = None) -> Tensor:
        curves = self.program.curves(self.constrained if constrained is None else constrained)
        return curves.bounded().map(Tensor.float).at(product)

    def chances(self, people: int, rng: np.random.Generator, constrained: Tensor | None = None) -> Tensor:
        """P(right) (person, item) of new people, at these parameters or at others."""
        values = self.program.layout.split(self.constrained if constrained is None else constrained).population
        log_mastery = self.program.population.sample(
            values, people, self._q.new_ones(self.program.attributes).double(), rng
        )[0]
        return self.chance(self.product(log_mastery), constrained)

    def simulate(self, people: int, rng: np.random.Generator, constrained: Tensor | None = None) -> Tensor:
        """Which items (person, item) new people get right, at these parameters or at others."""
        return self.answer(self.chances(people, rng, constrained), rng)

    def ideal(self, product: Tensor) -> Tensor:
        """The ideal response: P(right) were there no slip and no guess."""
        return self.program.rule.curves(*product.new_zeros(2)).at(product)

    @staticmethod
    def answer(chance: Tensor, rng: np.random.Generator) -> Tensor:
        return torch.as_tensor(rng.random(chance.shape, np.float32), device=chance.device) < chance

    def weighted(self, signs: Dense) -> tuple[Tensor, Tensor]:
        """The `weights` and `log_mastery` of `Nodes`, for people who are few enough to be held at once."""
        dense = torch.as_tensor(signs, device=self.program.device)
        return self._profiles(dense) if self.program.population.binary else self._particles(signs, dense)

    def nodes(self, signs: Dense) -> Iterator[Nodes]:
        for first in range(0, len(signs), _GROUP):
            some = signs[first : first + _GROUP]
            dense = torch.as_tensor(some, device=self.program.device)
            weights, log_mastery = self.weighted(some)
            length = chunk_length(4 * weights.shape[1] * self.program.items, dense.device)
            for start in range(0, len(some), length):
                rows = slice(start, start + length)
                own = log_mastery if len(log_mastery) == 1 else log_mastery[rows]
                people, product = slice(first + start, first + min(rows.stop, len(some))), self.product(own)
                yield Nodes(
                    people,
                    dense[rows].float(),
                    weights[rows],
                    own,
                    self.factors(own).exp_(),
                    product,
                    self.chance(product),
                )

    def _particles(self, signs: Dense, dense: Tensor) -> tuple[Tensor, Tensor]:
        def keep(particles: Particles) -> tuple[Tensor, ...]:
            return particles.nodes.weights.T, particles.log_mastery.transpose(0, 1)

        weights, log_mastery = self._sampled.each(keep, dense, self.scorer.encoder.proposal(self.scorer.take(signs)))
        return weights, log_mastery

    def _profiles(self, signs: Tensor) -> tuple[Tensor, Tensor]:
        weights = self._table.posterior(signs).weights.T.float()
        log_mastery = self.grid.nodes(self.constrained[None])[0].float()
        if self.grid.size <= _MAX_PROFILES:
            return weights.contiguous(), log_mastery
        evenly = (torch.arange(_MAX_PROFILES, dtype=torch.float32, device=signs.device) + 0.5) / _MAX_PROFILES
        chosen = _chosen(weights, evenly.expand(len(signs), -1))
        return weights.new_full(chosen.shape, 1 / _MAX_PROFILES), log_mastery[0, chosen]

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.program, self.scorer.grid)

    @cached_property
    def _table(self) -> Table:
        return self.grid.table(self.constrained[None])

    @cached_property
    def _points(self) -> BasePoints:
        return self.program.points(self._count, self._sets, np.random.default_rng(0))

    @cached_property
    def _sampled(self) -> SampledPosterior:
        return SampledPosterior(self.program, self.scorer.encoder, self.constrained[None], self._points)


class _OfTrace(Expectations):
    """A program's chances may depend on more than mastery, so they come with its nodes.

    An item's chance, stretched to run from 0 to 1 over the population, stands for its product and its ideal response.
    """

    program: TracedProgram

    def chances(self, people: int, rng: np.random.Generator, constrained: Tensor | None = None) -> Tensor:
        parameters = self.parameters if constrained is None else self.program.layout.split(constrained)
        return self.program.draw(parameters, people, rng)[2].clamp(MIN_CHANCE, 1 - MIN_CHANCE)

    def ideal(self, product: Tensor) -> Tensor:
        return product

    def nodes(self, signs: Dense) -> Iterator[Nodes]:
        program, (low, high) = self.program, self._range
        kernel = TraceKernel(program, self.constrained[None])
        length = chunk_length(program.nodes(self._count) * program.items, program.device)
        for start in range(0, len(signs), length):
            some = torch.as_tensor(signs[start : start + length], device=program.device).float()
            encoder, points = self.scorer.encoder, self._points.window(start, len(some))
            particles = kernel.weigh(some.T, slice(None), *encoder.family.place(points, encoder.proposal(some), {}))
            log_mastery = particles.log_mastery.transpose(0, 1)
            chance = particles.product.permute(2, 1, 0).clamp(MIN_CHANCE, 1 - MIN_CHANCE)
            stretched, ones = ((chance - low) / (high - low).clamp(min=1e-6)).clamp_(0, 1), torch.ones_like(log_mastery)
            people = slice(start, start + len(some))
            yield Nodes(people, some, particles.nodes.weights.T, log_mastery, ones, stretched, chance)

    @cached_property
    def _range(self) -> tuple[Tensor, Tensor]:
        return self.chances(_RANGE_PEOPLE, np.random.default_rng(0)).aminmax(dim=0)


def expectations(scorer: Scorer, program: Program, constrained: Tensor, sets: int, particles: int = 0) -> Expectations:
    """The `Expectations` of any program."""
    return (Expectations if program.declared else _OfTrace)(scorer, program, constrained, sets, particles)


def _chosen(weights: Tensor, uniform: Tensor) -> Tensor:
    return torch.searchsorted(weights.cumsum(1).contiguous(), uniform.contiguous()).clamp_(max=weights.shape[1] - 1)
