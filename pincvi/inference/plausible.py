"""Plausible values: draws of a person's mastery from their posterior, jointly over the attributes."""

import numpy as np
import torch
from torch import Tensor

from pincvi.data.signs import Signs, as_dense
from pincvi.inference.grid import Grid
from pincvi.inference.importance import SampledPosterior
from pincvi.inference.kernel import Particles
from pincvi.inference.scorer import Scorer
from pincvi.models.program import Program
from pincvi.numerics.nodes import chunk_length, normalise

_PARTICLES = 128  # for every eight latent coordinates; resampling errs by about the inverse of their effective number
_SETS = 1024
_CELLS = 2**22  # of responses written out in full at once


def plausible_values(scorer: Scorer, program: Program, signs: Signs, draws: Tensor, rng: np.random.Generator) -> Tensor:
    """(person, draw, quantity): a value of each mastery, and of a continuous trait, under each natural draw.

    `program` may have another population than the scorer's, of the same kind.
    """
    if program.population.binary:
        return _profiles(Grid(program, scorer.grid), scorer, signs, draws, rng)

    def choose(particles: Particles) -> tuple[Tensor, ...]:
        scored, chosen = program.scored(particles.latent, particles.log_mastery), _pick(particles.nodes.weights, rng)
        return (scored[chosen, torch.arange(len(chosen), device=chosen.device)],)

    count, length, parts = _PARTICLES * -(-program.latent_size // 8), _CELLS // program.items, []
    for start in range(0, signs.shape[0], length):
        some = signs[start : start + length]
        dense, proposal = (
            torch.as_tensor(as_dense(some), device=program.device),
            scorer.encoder.proposal(scorer.take(some)),
        )
        values = []
        for natural in draws:
            points = program.points(count, min(_SETS, len(dense)), rng)
            values += SampledPosterior(program, scorer.encoder, natural[None], points).each(choose, dense, proposal)
        parts.append(torch.stack(values, 1))
    return torch.cat(parts)


def _profiles(grid: Grid, scorer: Scorer, signs: Signs, draws: Tensor, rng: np.random.Generator) -> Tensor:
    chunks = scorer.take(signs).split(chunk_length(grid.size, draws.device))
    tables = (grid.table(natural[None]) for natural in draws)
    chosen = [
        torch.cat([_pick(normalise(table.of_people(each).contiguous())[0], rng) for each in chunks]) for table in tables
    ]
    return grid.latent.float()[torch.stack(chosen, 1)]


def _pick(weights: Tensor, rng: np.random.Generator) -> Tensor:
    """A node for each person, by `weights` (node, person)."""
    lots = torch.as_tensor(rng.random(weights.shape[1]), device=weights.device)
    return (weights[:-1].cumsum(0) < lots).sum(0)
