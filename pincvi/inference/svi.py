"""Minibatch SVI: the importance-weighted bound for the globals, reweighted wake for the encoder."""

import math

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.journal import Journal
from pincvi.inference.kernel import Gradient, Kernel
from pincvi.inference.sample import Block, Sample
from pincvi.models.program import Program
from pincvi.numerics.optimisers import Adam
from pincvi.numerics.particles import BasePoints

_BATCH = 256
_WINDOW = 40  # steps between looks at the bound
_MOST_WINDOWS = 25
_PROBE = 1024
_REHEARSAL_PARTICLES = 32
_FULL_PACE = 8  # population parameters
_PLATEAU = 0.01  # nats a person over one window


def minibatch_svi(
    program: Program, encoder: Encoder, sample: Sample, particles: int, rng: np.random.Generator, journal: Journal
) -> Tensor:
    """Trains `encoder` until the bound levels off, and returns unconstrained globals near the mode."""
    device = program.device
    pace = _pace(program)
    raw = (starting_position(program, sample.tally()) / pace).requires_grad_()
    for_globals, for_encoder = Adam([raw]), Adam(encoder.parameters())
    points = program.points(particles, 4 * _PROBE, rng)
    probe = sample.signs[torch.as_tensor(rng.integers(len(sample), size=_PROBE), device=device)]
    best = -np.inf
    for window in range(_MOST_WINDOWS):
        average = torch.zeros_like(raw)
        for rows in torch.as_tensor(rng.integers(len(sample), size=(_WINDOW, _BATCH)), device=device):
            batch = Sample(sample.signs[rows], sample.weights[rows] * (len(sample) / _BATCH))
            some = points.window(int(rng.integers(points.sets)), _BATCH)
            surrogate_loss(program, encoder, raw * pace, batch, some).backward()
            for_globals.step(0.08)
            for_encoder.step(0.5 / encoder.width)
            average += raw.detach() * pace / _WINDOW
        bound = _elbo(program, encoder, average, probe, points.window(0, _PROBE))
        journal.record("minibatch", (window + 1) * _WINDOW, "ELBO per person", bound)
        if bound < best + _PLATEAU:
            break
        best = bound
    return average


def surrogate_loss(program: Program, encoder: Encoder, position: Tensor, batch: Sample, points: BasePoints) -> Tensor:
    """A loss whose gradient descends the bound in `position`, and KL(posterior ‖ guide) in the encoder."""
    natural, log_prior = program.layout.natural_and_log_prior(position)
    a, b = encoder.guide(batch.signs)
    gradient, family = Gradient(program, natural), encoder.family
    latent, log_volume = family.place(points, family.summary(a.detach(), b.detach()), gradient.kernel.values)
    everyone = slice(0, len(batch))
    nodes = gradient.add(
        Block(everyone, slice(None), batch.signs.T.contiguous(), batch.weights), latent, log_volume
    ).nodes
    fixed = {name: value.detach() for name, value in gradient.kernel.values.items()}
    return family.cross_entropy(nodes, latent.detach(), a, b, fixed) - log_prior - natural @ gradient.total()[1]


def rehearse(
    program: Program, encoder: Encoder, natural: Tensor, signs: Tensor, steps: int, rng: np.random.Generator
) -> None:
    """Trains the guide alone on the rows `signs`, by reweighted wake under fixed parameters."""
    kernel, family, optimiser = Kernel(program, natural[None]), encoder.family, Adam(encoder.parameters())
    points = program.points(_REHEARSAL_PARTICLES, 4 * _PROBE, rng)
    for step, rows in enumerate(torch.as_tensor(rng.integers(len(signs), size=(steps, _BATCH)), device=signs.device)):
        a, b = encoder.guide(signs[rows])
        some = points.window(int(rng.integers(points.sets)), _BATCH)
        latent, log_volume = family.place(some, family.summary(a.detach(), b.detach()), kernel.values)
        nodes = kernel.weigh(signs[rows].T.float().contiguous(), slice(None), latent, log_volume).nodes
        family.cross_entropy(nodes, latent, a, b, kernel.values).backward()
        optimiser.step(0.6 / encoder.width * min((step + 1) / 20, 1 - step / steps))


def starting_position(program: Program, tally: Tensor) -> Tensor:
    """Slip and guess that leave each item's share of right answers a little inside their range.

    `tally` (2, item) counts right and wrong answers.
    """
    right, wrong = tally.double() + 1
    share = right / (right + wrong)
    slip = (1 - share) / 3
    position = share.new_zeros(program.layout.size)
    position[: 2 * program.items] = torch.cat([slip, 0.6 * share / (1 - slip)]).logit()
    return position


def _pace(program: Program) -> Tensor:
    """The length of each parameter's steps.

    The noise of many correlations adds up to a singular matrix, from which no later stage finds its way back.
    """
    pace = program.q.new_ones(program.layout.size)
    own = pace[2 * program.items :]
    if not program.population.curved:
        own.fill_(min(math.sqrt(_FULL_PACE / len(own)), 1))
    return pace


def _elbo(program: Program, encoder: Encoder, position: Tensor, signs: Tensor, points: BasePoints) -> float:
    """The mean log importance weight. Unlike the importance-weighted bound it shows a poor guide plainly."""
    kernel = Kernel(program, program.layout.natural(position)[None])
    placed = encoder.family.place(points, encoder.proposal(signs), kernel.values)
    nodes = kernel.weigh(signs.T.float().contiguous(), slice(None), *placed).nodes
    return float((nodes.log_marginal + (points.count * nodes.weights).log().mean(0)).mean())
