"""How far each person's guide is from their posterior, at fixed global parameters (Cremer, Li and Duvenaud, 2018)."""

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.backends.trace import kernel_for
from pincvi.models.program import Program
from pincvi.numerics.mixing import pareto_k
from pincvi.numerics.nodes import chunk_length
from pincvi.numerics.seeding import seeded

_POINTS = 4096
_STEPS, _RATE = 12, 0.8  # of natural gradient descent


def divergences(
    program: Program, encoder: Encoder, constrained: Tensor, signs: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """By person: log p(responses), and KL(guide ‖ posterior) for the encoder's guide and for its family's best.

    Both distributions are normalised on the same nodes, so a divergence is never negative and most noise cancels.
    """
    kernel, family, points = kernel_for(program, constrained[None]), encoder.family, program.points(_POINTS, 1, rng)
    values, results = program.layout.split(constrained).population, []
    for chunk in signs.split(chunk_length(program.nodes(_POINTS) * program.items // 4, signs.device)):
        a, b = encoder.guide(chunk)
        latent, log_volume = family.place(points, family.summary(a, b), kernel.values)
        nodes = kernel.weigh(chunk.T.float(), slice(None), latent, log_volume).nodes.merged(len(latent))
        latent, log_posterior = latent.double(), nodes.weights.double().log()
        log_guide = (family.log_density(latent, a.double(), b.double(), values) + log_volume).log_softmax(0)
        statistics, found = family.statistics(latent, a.double(), b.double(), values), []
        for _ in range(_STEPS + 1):
            found.append((log_guide.exp() * (log_guide - log_posterior)).sum(0))
            log_guide = _descended(log_guide, log_posterior, statistics)
        results.append(torch.stack([nodes.log_marginal.double(), found[0], torch.stack(found).amin(0)]))
    log_marginal, amortized, best = torch.cat(results, 1)
    return log_marginal, amortized, best


def _descended(log_guide: Tensor, log_posterior: Tensor, statistics: Tensor) -> Tensor:
    """The log weights (node, person) after a natural-gradient step in the exponential family of the `statistics`."""
    weights, log_ratio = log_guide.exp(), log_guide - log_posterior
    centred = statistics - (weights[..., None] * statistics).sum(0)
    weighted = (weights[..., None] * centred).permute(1, 2, 0)
    step = torch.linalg.pinv(weighted @ centred.transpose(0, 1), hermitian=True) @ (weighted @ log_ratio.T[..., None])
    change = _RATE * (centred * step[..., 0]).sum(-1)
    length = (weights * change.square()).sum(0).sqrt()  # no step moves the log weights by more than half an SD
    return (log_guide - change / (2 * length).clamp(min=1)).log_softmax(0)


def weight_quality(
    program: Program, encoder: Encoder, constrained: Tensor, signs: Tensor, particles: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Each person's effective sample size and Pareto k, for independent draws from the guide."""
    kernel, values, results = kernel_for(program, constrained[None]), program.layout.split(constrained).population, []
    with seeded(rng, program.device):
        for chunk in signs.split(chunk_length(program.nodes(particles) * program.items // 4, signs.device)):
            a, b = (each.double() for each in encoder.guide(chunk))
            latent = encoder.family.sample(a, b, values, particles)
            log_volume = -encoder.family.log_density(latent, a, b, values).float()
            nodes = kernel.weigh(chunk.T.float(), slice(None), latent.float(), log_volume).nodes
            weights = nodes.merged(particles).weights.double()
            results.append(torch.stack([1 / weights.square().sum(0), pareto_k(weights)]))
    ess, k = torch.cat(results, 1)
    return ess, k
