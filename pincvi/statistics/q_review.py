"""How much each change of one entry of the Q-matrix would raise the marginal log-likelihood.

Given a person's other answers, their chance on an item is linear in the posterior mean of its product of factors. So
with the other items held, each candidate is a regression with two coefficients: the item's slip and guess.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pincvi.numerics.answers import Answers
from pincvi.statistics.nodes import Nodes

_STEPS = 6
_EDGE = 1e-3
_CELLS = 2**17


def predictors(nodes: Nodes, q: Tensor) -> Tensor:
    """(answer, 1 + attribute): that posterior mean, for the item's row as it is and then with each entry changed."""
    without = nodes.left_out()
    total = without.sum(1)[..., None]
    factors = torch.cat([torch.ones_like(nodes.factors[..., :1]), nodes.factors, 1 / nodes.factors], -1)
    means = ((without.mul_(nodes.product).mT @ factors) / total)[nodes.given]
    same, added, dropped = means.split([1, q.shape[1], q.shape[1]], 1)
    return torch.cat([same, torch.where(q[nodes.item[nodes.given]] > 0, dropped, added)], 1).clamp_(0, 1)


def regress(every: Tensor, answers: Answers, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """On `predictors`: the greatest log-likelihood, the slope there and its standard error; each (item, candidate).

    It is Fisher scoring of the chances at 0 and at 1, within their bounds. The `weights` are the people's.
    """
    flat = every, answers.item, (answers.signs > 0).float()[:, None], weights[answers.person, None]
    chunks = list(zip(*(each.split(max(_CELLS // every.shape[1], 1)) for each in flat), strict=True))

    def summed(terms: Callable[[Tensor, Tensor, Tensor], list[Tensor]], count: int) -> Tensor:
        """By item, the weighted sums (item, candidate, term) of terms in the predictor, the chance and the answer."""
        sums = every.new_zeros(answers.items, count, every.shape[1], dtype=torch.float64)
        for high, item, right, weight in chunks:
            chance = torch.lerp(ends[item, :, 0], ends[item, :, 1], high)
            sums.index_add_(0, item, (torch.stack(terms(high, chance, right), 1) * weight[..., None]).double())
        return sums.mT

    ends, ridge = every.new_full((answers.items, every.shape[1], 2), 0.5), 1e-3 * every.new_ones(2).diag()
    for _ in range(_STEPS):
        sums = summed(_scoring_terms, 5).float()
        information = sums[..., [2, 3, 3, 4]].unflatten(-1, (2, 2)) + ridge
        wanted = ends + torch.linalg.solve(information, sums[..., :2])
        held = wanted.clamp(_EDGE, 1 - _EDGE)
        # Where one end meets its bound, the other takes up what it can.
        slack = ((wanted - held).flip(-1) * information[..., 0, 1:]) / information.diagonal(dim1=-2, dim2=-1)
        ends = (wanted + slack * (wanted == held)).clamp(_EDGE, 1 - _EDGE)
    likelihood = summed(lambda _, chance, right: [torch.lerp(1 - chance, chance, right).log()], 1)[..., 0]
    covariance = torch.linalg.inv(information.double())
    variance = covariance.diagonal(dim1=-2, dim2=-1).sum(-1) - 2 * covariance[..., 0, 1]
    return likelihood, ends[..., 1] - ends[..., 0], variance.sqrt()


def _scoring_terms(high: Tensor, chance: Tensor, right: Tensor) -> list[Tensor]:
    """An answer's gradient in the two ends, and the three entries of its information."""
    low, variance, residual = 1 - high, chance * (1 - chance), right - chance
    by_low, by_high = low / variance, high / variance
    return [by_low * residual, by_high * residual, by_low * low, by_low * high, by_high * high]
