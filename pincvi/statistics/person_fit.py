"""How well a person's answers suit the model: the standardised log-likelihood, and its p-value by simulation.

With mastery estimated from the same answers, the statistic is far from standard normal. So it is compared with that of
simulated people who answered about as many items, about as well. They come from a fixed seed.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pincvi.data.signs import Dense
from pincvi.statistics.expectations import Expectations, Nodes

LEVEL = 0.05
_SIMULATED = 8192  # for each length of test
_STRATA = 4  # of ability
_STEP = 1.1  # the ratio between lengths
_MIN_ANSWERS = 3


def statistics(nodes: Nodes) -> Tensor:
    """(person, 2): the log-likelihood's excess over its expectation, in SDs; and the mean chance on all items."""
    chance, given = nodes.chance, nodes.signs.abs()
    logit = chance.logit()
    weighted = chance * logit
    excess = (nodes.signs > 0) * nodes.expect(logit) - given * nodes.expect(weighted)
    variance = given * nodes.expect(weighted.mul_(logit.addcmul_(logit, chance, value=-1)))
    return torch.stack([excess.sum(1) / variance.sum(1).clamp(min=1e-12).sqrt(), nodes.expect(chance).mean(1)], 1)


class PersonFit:
    def __init__(self, expectations: Expectations) -> None:
        self._expectations = expectations
        self._references: dict[int, tuple[Tensor, list[Tensor]]] = {}

    def __call__(self, signs: Dense) -> tuple[Tensor, Tensor]:
        return self.judge(self._statistics(signs), signs)

    def judge(self, found: Tensor, signs: Dense) -> tuple[Tensor, Tensor]:
        """Each person's statistic and p-value, given their `statistics`. Both are NaN with too few answers."""
        items, (lz, ability) = signs.shape[1], found.T
        answered, p = np.count_nonzero(signs, 1), torch.full_like(lz, torch.nan)
        steps = np.where(answered < _MIN_ANSWERS, -1, np.round(np.log(items / answered.clip(1)) / math.log(_STEP)))
        for step in np.unique(steps[steps >= 0]):
            bounds, references = self._reference(max(round(items / _STEP**step), _MIN_ANSWERS))
            rows = torch.as_tensor(np.flatnonzero(steps == step), device=p.device)
            strata = torch.bucketize(ability[rows], bounds)
            for number, reference in enumerate(references):
                own = rows[strata == number]
                # On a short test many people tie, to within rounding. Half of them count as lower.
                below = torch.searchsorted(reference, lz[own] - 1e-4) + torch.searchsorted(reference, lz[own] + 1e-4)
                p[own] = (below / 2 + 1).float() / (len(reference) + 1)
        return lz.masked_fill(p.isnan(), torch.nan), p

    def _statistics(self, signs: Dense) -> Tensor:
        return torch.cat(list(map(statistics, self._expectations.nodes(signs))))

    def _reference(self, length: int) -> tuple[Tensor, list[Tensor]]:
        """The bounds between strata, and each one's statistics in order."""
        if length not in self._references:
            rng = np.random.default_rng(length)
            right = self._expectations.simulate(_SIMULATED, rng).cpu().numpy()
            given = rng.permuted(np.tile(np.arange(right.shape[1]) < length, (_SIMULATED, 1)), axis=1)
            lz, ability = self._statistics(((2 * right - 1) * given).astype(np.int8)).T.contiguous()
            bounds = ability.sort()[0][_SIMULATED // _STRATA :: _SIMULATED // _STRATA] + 1e-4
            strata = torch.bucketize(ability, bounds)
            self._references[length] = bounds, [lz[strata == number].sort()[0] for number in range(_STRATA)]
        return self._references[length]
