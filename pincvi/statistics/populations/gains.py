"""Each person's gain in mastery from the first sitting to the last, under the population that they all show."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pincvi.inference.backends.choosing import particle_likelihood
from pincvi.inference.integrators.forward import ForwardLikelihood
from pincvi.inference.sample import Sample
from pincvi.statistics.populations.estimation import Estimate
from pincvi.statistics.populations.people import Rows

# The normal scores of the quantiles that are kept. They include the ends of the usual intervals.
_UPPER = (0.3186, 0.6745, 1.0, 1.2816, 1.6449, 1.96, 2.5758, 3.2905)
SCORES = (*(-each for each in reversed(_UPPER)), *_UPPER)
_PARTICLES = 64  # under each draw, for every ten latent coordinates
_SETS = 256
# With few people the population is uncertain, and so it takes more draws, which then cost little.
_MIN_DRAWS, _MAX_DRAWS, _PERSON_DRAWS = 16, 256, 2**16


class Gains(NamedTuple):
    """Each is (person, attribute)."""

    mean: Tensor
    sd: Tensor
    positive: Tensor  # the probability that the gain is
    negative: Tensor
    quantiles: Tensor  # (person, attribute, score), at `SCORES`; there are none for binary mastery


def gains(estimate: Estimate, rows: Rows, rng: np.random.Generator) -> Gains:
    """They are averaged over draws of the items and of the population."""
    mode, count = estimate.mode, min(max(_PERSON_DRAWS >> len(rows.weights).bit_length(), _MIN_DRAWS), _MAX_DRAWS)
    noise = torch.as_tensor(rng.standard_normal((count // 2, len(mode))), device=mode.device)
    noise *= noise.square().mean(0).rsqrt()
    draws = estimate.draws(torch.cat([noise, -noise]))
    work = _of_profiles if estimate.held.proposal is None else _of_particles
    parts = [each for sample in rows.samples(mode.device) for each in work(estimate, sample, draws, rng)]
    return Gains(*map(torch.cat, zip(*parts, strict=True)))


def _of_profiles(estimate: Estimate, sample: Sample, draws: Tensor, rng: np.random.Generator) -> list[Gains]:
    likelihood = ForwardLikelihood(estimate.held.program, sample)
    up, down = torch.stack([likelihood.changes(each) for each in draws]).mean(0)
    return [Gains(up - down, (up + down - (up - down).square()).relu().sqrt(), up, down, up[..., None][..., :0])]


def _of_particles(estimate: Estimate, sample: Sample, draws: Tensor, rng: np.random.Generator) -> list[Gains]:
    program, encoder = estimate.held.program, estimate.held.encoder(draws.mean(0))
    size = len(estimate.held.known["scale"])
    count = len(draws) * _PARTICLES * 2 ** math.ceil(math.log2(-(-program.latent_size // 10)))
    points = program.points(count, min(_SETS, len(sample)), rng)
    likelihood = particle_likelihood(program, encoder.family, sample, encoder.proposal(sample.signs), points)
    levels, parts = torch.special.ndtr(torch.tensor(SCORES, device=draws.device)), []
    for by_node, mastery in likelihood.weighted(draws):
        gain, order = (mastery[..., -size:] - mastery[..., :size]).permute(1, 2, 0).contiguous().sort()
        weights = by_node.T.contiguous()[:, None].expand_as(order).gather(2, order)
        mean = (weights * gain).sum(2)
        sd = (weights * (gain - mean[..., None]).square()).sum(2).sqrt()
        places = torch.searchsorted(weights.cumsum(2), levels.expand(*mean.shape, -1).contiguous()).clamp(max=count - 1)
        # Where both masteries round to 1, or to 0, the gain has no sign.
        positive = ((weights * gain.sign()).sum(2).clamp(-1, 1) + 1) / 2
        parts.append(Gains(mean, sd, positive, 1 - positive, gain.gather(2, places)))
    return parts
