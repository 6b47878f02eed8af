"""Minibatch SVI: the importance-weighted bound for the globals, and reweighted wake-sleep for the encoder.

Only the wake phase is run (Bornschein and Bengio, 2015).
"""

import math

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.backends.choosing import particle_likelihood
from pincvi.inference.backends.particles import Wake
from pincvi.inference.history import History
from pincvi.inference.sample import Sample
from pincvi.kernels.language import LANES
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
            loss, bound = surrogate_loss(program, encoder, raw * pace, batch, points, _first_set(points, rng))
            loss.backward()
            descend(1.0)
            average += raw.detach() * pace / _WINDOW
            bounds.append(bound)
        history.record_steps("minibatch", window * _WINDOW, "objective per person", torch.stack(bounds).tolist())
        elbo = _elbo(program, encoder, average, probe, points)
        history.record("minibatch", (window + 1) * _WINDOW, "ELBO per person", elbo)
        if elbo < best + _PLATEAU:
            break
        best = elbo
    return average


def surrogate_loss(
    program: Program, encoder: Encoder, unconstrained: Tensor, batch: Sample, points: BasePoints, first_set: int = 0
) -> tuple[Tensor, Tensor]:
    """A loss to differentiate, and the batch's importance-weighted bound per person (Burda et al., 2016).

    The loss's gradient descends that bound in the globals, and KL(posterior ‖ guide) in the encoder.
    """
    constrained, log_prior = program.layout.constrained_and_log_prior(unconstrained)
    wake = _wake(program, encoder, constrained, batch, points, first_set, differentiate=True)
    assert wake.gradient is not None
    loss = wake.loss - log_prior - constrained @ wake.gradient
    return loss, wake.log_marginal @ batch.weights / batch.weights.sum()


def _wake(
    program: Program,
    encoder: Encoder,
    constrained: Tensor,
    batch: Sample,
    points: BasePoints,
    first_set: int = 0,
    *,
    differentiate: bool = False,
) -> Wake:
    (a, b), family = encoder.guide(batch.signs), encoder.family
    summary = family.summary(a.detach(), b.detach())
    likelihood = particle_likelihood(program, family, batch, summary, points, None, first_set)
    return likelihood.wake(constrained, a, b, differentiate=differentiate)


def _first_set(points: BasePoints, rng: np.random.Generator) -> int:
    return LANES * int(rng.integers(-(-points.sets // LANES)))


def train_proposal(
    program: Program, encoder: Encoder, constrained: Tensor, signs: Tensor, steps: int, rng: np.random.Generator
) -> None:
    """Trains the guide alone on the rows `signs`, by reweighted wake under fixed parameters."""
    points, optimiser = program.points(_PROPOSAL_PARTICLES, 4 * _PROBE, rng), Adam(encoder.parameters())
    ones = signs.new_ones(_BATCH, dtype=torch.float32)
    for step, rows in enumerate(torch.as_tensor(rng.integers(len(signs), size=(steps, _BATCH)), device=signs.device)):
        _wake(program, encoder, constrained, Sample(signs[rows], ones), points, _first_set(points, rng)).loss.backward()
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
    unconstrained[: program.layout.free_shared] = torch.cat(
        [slip, 0.6 * share / (1 - slip), program.corners.even_shares]
    ).logit()
    return unconstrained


def _pace(program: Program) -> Tensor:
    """The length of each parameter's steps.

    The noise of many correlations adds up to a singular matrix, from which no later stage finds its way back.
    """
    pace = program.q.new_ones(program.layout.size)
    own = pace[program.layout.free_shared :]
    if program.declared and not program.population.curved:
        own.fill_(min(math.sqrt(_FULL_PACE / len(own)), 1))
    return pace


def _elbo(program: Program, encoder: Encoder, unconstrained: Tensor, signs: Tensor, points: BasePoints) -> float:
    """The mean log importance weight. Unlike the importance-weighted bound it shows a poor guide plainly."""
    probe = Sample(signs, signs.new_ones(len(signs), dtype=torch.float32))
    return float(
        _wake(program, encoder, program.layout.constrained(unconstrained), probe, points).mean_log_weight.mean()
    )
