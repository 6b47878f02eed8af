"""Minibatch SVI alone, on a chosen objective. Nothing afterwards hides what the objective gets wrong."""

import numpy as np
import torch

from pincvi.guides.amortized import AmortizedGuide
from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.inference.history import History
from pincvi.inference.sample import Sample
from pincvi.inference.stages.objectives import person_objective
from pincvi.inference.stages.svi import starting_position
from pincvi.models.program import Program
from pincvi.numerics.optimisers import OptimiserLike, descent
from pincvi.numerics.seeding import seeded

DEFAULT_STEPS = 4000
_BATCH = 256
_LOOKS = 10  # at the bound
_PROBE = 2048
_MIN_STEPS = 200  # in fewer, the bound stands still only because the step size has decayed
_PLATEAU = 0.03  # nats a person, over the second half of training


def plain_svi(
    program: Program,
    encoder: Encoder,
    sample: Sample,
    objective: str,
    particles: int,
    steps: int,
    optim: OptimiserLike | None,
    rng: np.random.Generator,
    history: History,
) -> Gaussian:
    """Trains `encoder` together with a Gaussian over the globals, by Adam with steps that decay fiftyfold."""
    device, layout = program.device, program.layout
    guide = AmortizedGuide(program, encoder)
    guide.encoder = encoder
    with torch.no_grad():
        guide.mean.copy_(starting_position(program, sample.tally()))
    rates = ([guide.mean], 0.05), ([guide.log_diagonal], 0.03), ([guide.lower], 0.004)
    descend = descent([*rates, (encoder.parameters(), 0.5 / encoder.width)], optim)
    probe = sample.signs[torch.as_tensor(rng.integers(len(sample), size=_PROBE), device=device)]

    @torch.no_grad()
    def bound() -> float:
        with seeded(np.random.default_rng(0), device):  # the same draws each time, so that changes are real
            parameters = layout.split(layout.constrained(guide.mean))
            return float(person_objective(objective, program, encoder, parameters, probe, particles)[1].mean())

    bounds, objectives = {0: bound()}, []
    with seeded(rng, device):
        for step in range(1, steps + 1):
            rows = torch.as_tensor(rng.integers(len(sample), size=_BATCH), device=device)
            constrained, log_prior = guide.gaussian().constrained_and_log_prior(torch.randn_like(guide.mean))
            people, reached = person_objective(
                objective, program, encoder, layout.split(constrained), sample.signs[rows], particles
            )
            (-(log_prior + guide.log_diagonal.sum()) / len(sample) - people.mean()).backward()
            descend(0.02 ** ((step - 1) / steps))
            objectives.append(reached.mean())
            if step == steps or step % max(steps // _LOOKS, 1) == 0:
                history.record_steps("minibatch", max(bounds), "objective per person", torch.stack(objectives).tolist())
                bounds[step], objectives = bound(), []
                history.record("minibatch", step, "bound per person", bounds[step])
    halfway = bounds[max(step for step in bounds if step <= steps // 2)]
    if steps < _MIN_STEPS or not bounds[steps] - halfway < _PLATEAU:
        history.problems.append(f"The bound had not levelled off after {steps:,} steps. Allow more steps.")
    return guide.requires_grad_(False).gaussian()
