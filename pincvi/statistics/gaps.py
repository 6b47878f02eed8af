"""How far each person's guide is from their posterior, at fixed global parameters."""

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.models.parameters import Parameters
from pincvi.models.program import Program
from pincvi.numerics import beta
from pincvi.numerics.nodes import chunk_length
from pincvi.numerics.pareto import pareto_k
from pincvi.numerics.seeding import seeded

_POINTS = 2048
_ROUNDS = 3  # of placing the points on the best guide so far
_NEWTON_STEPS = 4


def divergences(
    program: Program, encoder: Encoder, parameters: Parameters, signs: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """KL(guide ‖ posterior) of each person: for the encoder's Betas, and for the best Betas there are."""
    points = program.points(_POINTS, 1, rng)
    results = []
    for chunk in signs.split(chunk_length(_POINTS * program.items // 4, signs.device)):
        shapes = torch.cat(encoder.guide(chunk), 1).double()  # every a, then every b
        found = []
        for _ in range(_ROUNDS + 1):
            latent, log_volume = points.place(*beta.logit_moments(*shapes.chunk(2, 1)))
            log_posterior = (program.log_joint(chunk, latent, parameters) + log_volume).log_softmax(0)
            # A Beta is an exponential family in log u and log(1 − u).
            statistics = torch.nn.functional.logsigmoid(torch.cat([latent, -latent], -1))
            found.append(_divergence(shapes, statistics, log_volume, log_posterior)[0])
            for _ in range(_NEWTON_STEPS if len(found) <= _ROUNDS else 0):
                shapes = _divergence(shapes, statistics, log_volume, log_posterior)[1]
        results.append(torch.stack([found[0], torch.stack(found).amin(0)]))
    amortized, best = torch.cat(results, 1)
    return amortized, best


def _divergence(shapes: Tensor, statistics: Tensor, log_volume: Tensor, log_posterior: Tensor) -> tuple[Tensor, Tensor]:
    """The divergence on the nodes, and the shapes after a natural-gradient step down it.

    Both distributions are normalised on the same nodes, so the estimate is never negative and most noise cancels.
    """
    log_guide = ((statistics * shapes).sum(-1) + log_volume).log_softmax(0)
    weights, log_ratio = log_guide.exp(), log_guide - log_posterior
    centred = statistics - (weights[..., None] * statistics).sum(0)
    weighted = (weights[..., None] * centred).permute(1, 2, 0)
    step = torch.linalg.solve(weighted @ centred.transpose(0, 1), weighted @ log_ratio.T[..., None])[..., 0]
    return (weights * log_ratio).sum(0), (shapes - 0.8 * step).clamp(shapes / 2, 2 * shapes)


def weight_quality(
    program: Program, encoder: Encoder, parameters: Parameters, signs: Tensor, particles: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Each person's effective sample size and Pareto k, for independent draws from the guide."""
    results = []
    with seeded(rng, program.device):
        for chunk in signs.split(chunk_length(particles * program.items // 4, signs.device)):
            a, b = (each.double() for each in encoder.guide(chunk))
            latent = encoder.family.sample(a, b, parameters.population, particles)
            log_guide = encoder.family.log_density(latent, a, b, parameters.population)
            log_weights = program.log_joint(chunk, latent, parameters) - log_guide
            results.append(torch.stack([1 / log_weights.softmax(0).square().sum(0), pareto_k(log_weights)]))
    ess, k = torch.cat(results, 1)
    return ess, k
