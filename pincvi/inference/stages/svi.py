"""Minibatch SVI: the importance-weighted bound for the globals, and reweighted wake-sleep for the encoder.

Only the wake phase is run (Bornschein and Bengio, 2015).
"""

import math

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.backends.choosing import gradient_for, kernel_for
from pincvi.inference.history import History
from pincvi.inference.sample import Block, Sample
from pincvi.models.program import Program
from pincvi.models.traced import TracedProgram
from pincvi.numerics.optimisers import Adam, OptimiserLike, descent
from pincvi.numerics.particles import BasePoints

_BATCH = 256
_WINDOW = 40  # steps between looks at the bound
_MAX_WINDOWS = 25
_PROBE = 1024
_PROPOSAL_PARTICLES = 32
_FULL_PACE = 8  # population parameters
_PLATEAU = 0.01  # nats a person over one window


def minibatch_svi(
    program: Program,
    encoder: Encoder,
    sample: Sample,
    particles: int,
    optim: OptimiserLike | None,
    rng: np.random.Generator,
    history: History,
) -> Tensor:
    """Trains `encoder` until the bound levels off, and returns unconstrained globals near the mode."""
    device, pace = program.device, _pace(program)
    raw = (starting_position(program, sample.tally()) / pace).requires_grad_()
    descend = descent([([raw], 0.08), (encoder.parameters(), 0.5 / encoder.width)], optim)
    points = program.points(particles, 4 * _PROBE, rng)
    probe = sample.signs[torch.as_tensor(rng.integers(len(sample), size=_PROBE), device=device)]
    best = -np.inf
    for window in range(_MAX_WINDOWS):
        average, bounds = torch.zeros_like(raw), []
        for rows in torch.as_tensor(rng.integers(len(sample), size=(_WINDOW, _BATCH)), device=device):
            batch = Sample(sample.signs[rows], sample.weights[rows] * (len(sample) / _BATCH))
            some = points.window(int(rng.integers(points.sets)), _BATCH)
            loss, bound = surrogate_loss(program, encoder, raw * pace, batch, some)
            loss.backward()
            descend(1.0)
            average += raw.detach() * pace / _WINDOW
            bounds.append(bound)
        history.record_steps("minibatch", window * _WINDOW, "objective per person", torch.stack(bounds).tolist())
        elbo = _elbo(program, encoder, average, probe, points.window(0, _PROBE))
        history.record("minibatch", (window + 1) * _WINDOW, "ELBO per person", elbo)
        if elbo < best + _PLATEAU:
            break
        best = elbo
    return average


def surrogate_loss(
    program: Program, encoder: Encoder, unconstrained: Tensor, batch: Sample, points: BasePoints
) -> tuple[Tensor, Tensor]:
    """A loss to differentiate, and the batch's importance-weighted bound per person (Burda et al., 2016).

    The loss's gradient descends that bound in the globals, and KL(posterior ‖ guide) in the encoder.
    """
    constrained, log_prior = program.layout.constrained_and_log_prior(unconstrained)
    a, b = encoder.guide(batch.signs)
    gradient, family = gradient_for(program, constrained), encoder.family
    latent, log_volume = family.place(points, family.summary(a.detach(), b.detach()), gradient.kernel.values)
    block = Block(slice(0, len(batch)), slice(None), batch.signs.T.contiguous(), batch.weights)
    nodes = gradient.add(block, latent, log_volume).nodes
    loss = -log_prior - constrained @ gradient.total()[1]
    if program.latent_size:
        fixed = {name: value.detach() for name, value in gradient.kernel.values.items()}
        loss = loss + family.cross_entropy(nodes.merged(len(latent)), latent.detach(), a, b, fixed)
    return loss, nodes.log_marginal @ batch.weights / batch.weights.sum()


def train_proposal(
    program: Program, encoder: Encoder, constrained: Tensor, signs: Tensor, steps: int, rng: np.random.Generator
) -> None:
    """Trains the guide alone on the rows `signs`, by reweighted wake under fixed parameters."""
    kernel, family, optimiser = kernel_for(program, constrained[None]), encoder.family, Adam(encoder.parameters())
    points = program.points(_PROPOSAL_PARTICLES, 4 * _PROBE, rng)
    for step, rows in enumerate(torch.as_tensor(rng.integers(len(signs), size=(steps, _BATCH)), device=signs.device)):
        a, b = encoder.guide(signs[rows])
        some = points.window(int(rng.integers(points.sets)), _BATCH)
        latent, log_volume = family.place(some, family.summary(a.detach(), b.detach()), kernel.values)
        nodes = kernel.weigh(signs[rows].T.float().contiguous(), slice(None), latent, log_volume).nodes
        family.cross_entropy(nodes.merged(len(latent)), latent, a, b, kernel.values).backward()
        optimiser.step(0.6 / encoder.width * min((step + 1) / 20, 1 - step / steps))


def starting_position(program: Program, tally: Tensor) -> Tensor:
    """Slip and guess that leave each item's share of right answers a little inside their range.

    `tally` (2, item) counts right and wrong answers. Any other program starts at the medians of its priors.
    """
    if isinstance(program, TracedProgram):
        return program.prior_median()
    right, wrong = tally.double() + 1
    share = right / (right + wrong)
    slip = (1 - share) / 3
    unconstrained = share.new_zeros(program.layout.size)
    unconstrained[: 2 * program.items] = torch.cat([slip, 0.6 * share / (1 - slip)]).logit()
    return unconstrained


def _pace(program: Program) -> Tensor:
    """The length of each parameter's steps.

    The noise of many correlations adds up to a singular matrix, from which no later stage finds its way back.
    """
    pace = program.q.new_ones(program.layout.size)
    own = pace[2 * program.items :]
    if program.declared and not program.population.curved:
        own.fill_(min(math.sqrt(_FULL_PACE / len(own)), 1))
    return pace


def _elbo(program: Program, encoder: Encoder, unconstrained: Tensor, signs: Tensor, points: BasePoints) -> float:
    """The mean log importance weight. Unlike the importance-weighted bound it shows a poor guide plainly."""
    kernel = kernel_for(program, program.layout.constrained(unconstrained)[None])
    placed = encoder.family.place(points, encoder.proposal(signs), kernel.values)
    nodes = kernel.weigh(signs.T.float().contiguous(), slice(None), *placed).nodes
    count = points.count if program.latent_size else 1
    return float((nodes.log_marginal + (count * nodes.merged(count).weights).log().mean(0)).mean())
