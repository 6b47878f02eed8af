"""Minibatch SVI alone, on a chosen objective. Nothing afterwards hides what the objective gets wrong."""

import numpy as np
import torch

from pincvi.guides.amortized import AmortizedGuide
from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.inference.journal import Journal
from pincvi.inference.objectives import person_objective
from pincvi.inference.sample import Sample
from pincvi.inference.svi import starting_position
from pincvi.models.program import Program
from pincvi.numerics.optimisers import Adam
from pincvi.numerics.seeding import seeded

DEFAULT_STEPS = 4000
_BATCH = 256
_LOOKS = 10  # at the bound
_PROBE = 2048
_LEAST_STEPS = 200  # in fewer, the bound stands still only because the step size has decayed
_PLATEAU = 0.03  # nats a person, over the second half of training


def plain_svi(
    program: Program,
    encoder: Encoder,
    sample: Sample,
    objective: str,
    particles: int,
    steps: int,
    rng: np.random.Generator,
    journal: Journal,
) -> Gaussian:
    """Trains `encoder` together with a Gaussian over the globals, by Adam with steps that decay fiftyfold."""
    device, layout = program.device, program.layout
    guide = AmortizedGuide(program, encoder)
    guide.encoder = encoder
    with torch.no_grad():
        guide.mean.copy_(starting_position(program, sample.tally()))
    rates = ([guide.mean], 0.05), ([guide.log_diagonal], 0.03), ([guide.lower], 0.004)
    optimisers = [(Adam(group), rate) for group, rate in (*rates, (encoder.parameters(), 0.5 / encoder.width))]
    probe = sample.signs[torch.as_tensor(rng.integers(len(sample), size=_PROBE), device=device)]

    @torch.no_grad()
    def bound() -> float:
        with seeded(np.random.default_rng(0), device):  # the same draws each time, so that changes are real
            parameters = layout.split(layout.natural(guide.mean))
            return float(person_objective(objective, program, encoder, parameters, probe, particles)[1].mean())

    bounds = {0: bound()}
    with seeded(rng, device):
        for step in range(1, steps + 1):
            rows = torch.as_tensor(rng.integers(len(sample), size=_BATCH), device=device)
            natural, log_prior = guide.gaussian().natural_and_log_prior(torch.randn_like(guide.mean))
            people, _ = person_objective(
                objective, program, encoder, layout.split(natural), sample.signs[rows], particles
            )
            (-(log_prior + guide.log_diagonal.sum()) / len(sample) - people.mean()).backward()
            for optimiser, rate in optimisers:
                optimiser.step(rate * 0.02 ** ((step - 1) / steps))
            if step == steps or step % max(steps // _LOOKS, 1) == 0:
                bounds[step] = bound()
                journal.record("minibatch", step, "bound per person", bounds[step])
    halfway = bounds[max(step for step in bounds if step <= steps // 2)]
    if steps < _LEAST_STEPS or not bounds[steps] - halfway < _PLATEAU:
        journal.problems.append(f"The bound had not levelled off after {steps:,} steps. Allow more steps.")
    return guide.requires_grad_(False).gaussian()
