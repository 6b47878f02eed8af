"""Plausible values: draws of a person's mastery from their posterior, jointly over the attributes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pincvi.inference.backends.choosing import particle_likelihood
from pincvi.inference.integrators.forward import ForwardLikelihood
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.sample import Sample
from pincvi.numerics.answers import Answers
from pincvi.numerics.beta import RESOLUTION
from pincvi.numerics.nodes import chunk_length, pick
from pincvi.statistics.populations.held_items import HeldItems
from pincvi.statistics.populations.people import Rows

_PARTICLES = 128  # for every eight latent coordinates; resampling errs by about the inverse of their effective number
_SETS = 1024
_LEVEL = 2  # of a trait's grid, whose nodes are then 1/16 apart


def plausible_values(held: HeldItems, rows: Rows, draws: Tensor, rng: np.random.Generator) -> Tensor:
    """(person, draw, quantity): a value under each draw of the items' and the population's constrained parameters."""
    population, parts = held.program.population, []
    on_grid = not held.terms and (population.binary or population.traits)
    for sample in rows.samples(draws.device):
        values = (_on_grid if on_grid else _from_nodes)(held, sample, draws, rng)
        parts.append(torch.stack(list(values), 1).float())
    return torch.cat(parts)


def _from_nodes(held: HeldItems, sample: Sample, draws: Tensor, rng: np.random.Generator) -> Iterator[Tensor]:
    program = held.program
    for draw in draws:
        shifted, constrained = held.given(sample, draw)
        if held.proposal is None:
            nodes = ForwardLikelihood(program, shifted).weighted(constrained[None])
        else:
            encoder = held.encoder(constrained)
            points = program.points(_PARTICLES * -(-program.latent_size // 8), min(_SETS, len(sample)), rng)
            likelihood = particle_likelihood(
                program, encoder.family, shifted, encoder.proposal(sample.signs, shifted.shifts), points
            )
            nodes = likelihood.weighted(constrained[None])
        mastery = torch.cat([each.take_along_dim(pick(weights, rng)[None, :, None], 0)[0] for weights, each in nodes])
        probits = torch.special.ndtri(mastery.double().clamp(RESOLUTION, 1 - RESOLUTION))
        yield torch.cat([mastery, held.traits(probits, {})], 1) if held.terms else mastery


def _on_grid(held: HeldItems, sample: Sample, draws: Tensor, rng: np.random.Generator) -> Iterator[Tensor]:
    """A profile, or a trait drawn evenly from around a node. The encoder's guide is for another population's trait."""
    program, population = held.program, held.program.population
    grid = Grid(program, max(held.grid, population.grid_shape(program.q, _LEVEL)))
    signs = Answers.of(sample.signs) if held.encoder(draws[0]).sparse else sample.signs
    chunks = list(signs.split(chunk_length(grid.size, draws.device)))
    for constrained in draws:
        table = grid.table(constrained[None])
        latent = grid.latent[torch.cat([pick(table.posterior(each).weights, rng) for each in chunks])]
        if population.binary:
            yield latent
            continue
        latent += (grid.latent[1] - grid.latent[0]) * torch.as_tensor(
            rng.random(latent.shape) - 0.5, device=latent.device
        )
        values = program.layout.split(constrained).population
        yield torch.cat([population.mastery(latent, values), held.traits(latent, values)], 1)
