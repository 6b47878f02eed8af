"""Choosing the few draws of the global parameters that every score is averaged over."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

DRAWS = 32
POOL = 256
_FEW_DRAWS = 8
_NEGLIGIBLE_SHARE = 0.03  # of a score's variance
_NEGLIGIBLE_SHIFT = 0.0015  # of its mean, rms
_TRIALS = 2000

# Draws (draw, parameter) -> some people's means and SDs (person, quantity) and log-likelihoods under them
Score = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


def scoring_draws(score: Score, centre: Tensor, pool: Tensor, rng: np.random.Generator) -> Tensor:
    """The `centre` (1, parameter) if scores there are as good as averaged ones; otherwise DRAWS of the `pool`.

    They are the set, of many tried, whose means and SDs come nearest the whole pool's. Neighbours in the pool stay
    together, since they may be antithetic.
    """
    plugged, sd, _ = score(centre)
    results = [score(draw[None])[:2] for draw in pool[:_FEW_DRAWS]]
    shifts = torch.stack([mean for mean, _ in results]) - plugged
    between = shifts.square().mean(0)
    share = (between / (between + sd.square()).clamp(min=1e-12)).mean(0).max()
    # So few draws are off centre by chance, and that is no shift from averaging.
    shift = plugged + shifts.mean(0) - score(pool[:_FEW_DRAWS].mean(0, keepdim=True))[0]
    if share < _NEGLIGIBLE_SHARE and shift.square().mean().sqrt() < _NEGLIGIBLE_SHIFT:
        return centre

    results += [score(draw[None])[:2] for draw in pool[_FEW_DRAWS:]]
    means, sds = (torch.stack(part).flatten(1).double() for part in zip(*results, strict=True))
    means = means - means.mean(0)
    variances = sds.square() + means.square()
    pooled = variances.mean(0).clamp(min=1e-4)
    # What each pair of draws adds to the error of every mean and, to first order, of every SD.
    errors = torch.cat([means, (variances - variances.mean(0)) / (2 * pooled.sqrt())], 1).unflatten(0, (-1, 2)).sum(1)
    sets = torch.as_tensor(rng.random((_TRIALS, len(errors))).argsort(1)[:, : DRAWS // 2], device=pool.device)
    best = sets[(errors @ errors.T)[sets[:, :, None], sets[:, None]].sum((1, 2)).argmin()]
    return pool.unflatten(0, (-1, 2))[best].flatten(0, 1)
