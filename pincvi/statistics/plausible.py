"""Plausible values: draws of a person's mastery from their posterior, jointly over the attributes."""

import numpy as np
import torch
from torch import Tensor

from pincvi.data.signs import Signs, as_dense
from pincvi.inference.backends.closed_form import Particles
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.importance import SampledPosterior
from pincvi.numerics.nodes import chunk_length
from pincvi.statistics.held_items import HeldItems

_PARTICLES = 128  # for every eight latent coordinates; resampling errs by about the inverse of their effective number
_SETS = 1024
_LEVEL = 2  # of a trait's grid, whose nodes are then 1/16 apart
_CELLS = 2**22  # of responses written out in full at once


def plausible_values(held: HeldItems, signs: Signs, draws: Tensor, rng: np.random.Generator) -> Tensor:
    """(person, draw, quantity): a value of each mastery, and of a continuous trait, under each constrained draw.

    Traits are on the scale of the calibration's scores.
    """
    program, length = held.program, _CELLS // held.program.items
    draw = _on_grid if program.population.binary or program.population.traits else _from_particles
    parts = [signs[start : start + length] for start in range(0, signs.shape[0], length)]
    return torch.stack([draw(held, parts, constrained, rng) for constrained in draws], 1).float()


def _from_particles(held: HeldItems, parts: list[Signs], constrained: Tensor, rng: np.random.Generator) -> Tensor:
    program, encoder, values = held.program, held.encoder(constrained[len(held.items) :]), list[Tensor]()

    def choose(particles: Particles) -> tuple[Tensor, ...]:
        chosen = _pick(particles.nodes.weights, rng)
        return (particles.log_mastery[chosen, torch.arange(len(chosen), device=chosen.device)].exp(),)

    for some in parts:
        dense = torch.as_tensor(as_dense(some), device=program.device)
        points = program.points(_PARTICLES * -(-program.latent_size // 8), min(_SETS, len(dense)), rng)
        posterior = SampledPosterior(program, encoder, constrained[None], points)
        values += posterior.each(choose, dense, encoder.proposal(dense))
    return torch.cat(values)


def _on_grid(held: HeldItems, parts: list[Signs], constrained: Tensor, rng: np.random.Generator) -> Tensor:
    """A profile, or a trait drawn evenly from around a node. The encoder's guide is for another population's trait."""
    program, population = held.program, held.program.population
    grid = Grid(program, max(held.scorer.grid, population.grid_shape(program.q, _LEVEL)))
    table, length = grid.table(constrained[None]), chunk_length(grid.size, constrained.device)
    chunks = (chunk for some in parts for chunk in held.scorer.take(some).split(length))
    latent = grid.latent[torch.cat([_pick(table.posterior(each).weights, rng) for each in chunks])]
    if population.binary:
        return latent
    latent += (grid.latent[1] - grid.latent[0]) * torch.as_tensor(rng.random(latent.shape) - 0.5, device=latent.device)
    values = program.layout.split(constrained).population
    return torch.cat([population.mastery(latent, values), population.traits_on_scale(latent, values, held.scale)], 1)


def _pick(weights: Tensor, rng: np.random.Generator) -> Tensor:
    """A node for each person, by `weights` (node, person)."""
    uniform = torch.as_tensor(rng.random(weights.shape[1]), device=weights.device)
    return (weights[:-1].cumsum(0) < uniform).sum(0)
