"""People's posteriors at one value of the global parameters, as nodes to take any expectation over."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pincvi.data.signs import Dense
from pincvi.inference.grid import Grid, Table
from pincvi.inference.importance import SampledPosterior
from pincvi.inference.kernel import LEAST_CHANCE, LEAST_LOG_FACTOR, Particles
from pincvi.inference.scorer import Scorer
from pincvi.models.program import Program
from pincvi.numerics.nodes import chunk_length, normalise

_MOST_PROFILES = 256  # beyond it each person's are resampled
_PARTICLES = 64  # doubled from five latent coordinates, and again from nine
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

    def pick(self, lots: Tensor) -> Tensor:
        """Log mastery (person, draw, attribute), drawn by uniform `lots` (person, draw)."""
        return self.log_mastery.expand(len(lots), -1, -1).take_along_dim(_chosen(self.weights, lots)[..., None], 1)


class Expectations:
    """`program` may have another population than the scorer's.

    With one of the `sets` of base points, a person's nodes depend on their responses alone. With many, their errors
    differ from person to person, and so cancel in a sum over people.
    """

    def __init__(self, scorer: Scorer, program: Program, natural: Tensor, sets: int, particles: int = 0) -> None:
        self._count = particles or _PARTICLES * 2 ** min((program.latent_size - 1) // 4, 2)
        self.scorer, self.program, self.natural, self._sets = scorer, program, natural, sets
        self.parameters, self._q = program.layout.split(natural), program.q.float()

    def factors(self, log_mastery: Tensor) -> Tensor:
        """Their logarithms."""
        return self.program.rule.log_factors(log_mastery).float().clamp(min=LEAST_LOG_FACTOR)

    def product(self, log_mastery: Tensor) -> Tensor:
        return (self.factors(log_mastery) @ self._q.T).clamp_(min=3 * LEAST_LOG_FACTOR).exp_()

    def chance(self, product: Tensor, natural: Tensor | None = None) -> Tensor:
        parameters = self.parameters if natural is None else self.program.layout.split(natural)
        base, span = (each.float() for each in self.program.rule.line(parameters.slip, parameters.guess))
        return torch.addcmul(base, span, product).clamp_(LEAST_CHANCE, 1 - LEAST_CHANCE)

    def simulate(self, people: int, rng: np.random.Generator, natural: Tensor | None = None) -> Tensor:
        """Which items (person, item) new people get right, at these parameters or at others."""
        values = self.program.layout.split(self.natural if natural is None else natural).population
        log_mastery = self.program.population.sample(
            values, people, self.natural.new_ones(self.program.attributes), rng
        )[0]
        return self.answer(self.chance(self.product(log_mastery), natural), rng)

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
        weights = normalise(self._table.of_people(signs))[0].T.float()
        log_mastery = self.grid.nodes(self.natural[None])[0].float()
        if self.grid.size <= _MOST_PROFILES:
            return weights.contiguous(), log_mastery
        evenly = (torch.arange(_MOST_PROFILES, dtype=torch.float32, device=signs.device) + 0.5) / _MOST_PROFILES
        chosen = _chosen(weights, evenly.expand(len(signs), -1))
        return weights.new_full(chosen.shape, 1 / _MOST_PROFILES), log_mastery[0, chosen]

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.program, self.scorer.grid)

    @cached_property
    def _table(self) -> Table:
        return self.grid.table(self.natural[None])

    @cached_property
    def _sampled(self) -> SampledPosterior:
        points = self.program.points(self._count, self._sets, np.random.default_rng(0))
        return SampledPosterior(self.program, self.scorer.encoder, self.natural[None], points)


def _chosen(weights: Tensor, lots: Tensor) -> Tensor:
    return torch.searchsorted(weights.cumsum(1).contiguous(), lots.contiguous()).clamp_(max=weights.shape[1] - 1)
