"""How much each change of one entry of the Q-matrix would raise the marginal log-likelihood.

Given a person's other answers, their chance on an item is linear in the posterior mean of its product of factors. So
with the other items held, each candidate is a regression with two coefficients: the item's slip and guess.
"""

import torch
from torch import Tensor

from pincvi.statistics.expectations import Nodes

_STEPS = 6
_EDGE = 1e-3
_CELLS = 2**19


def predictors(nodes: Nodes, q: Tensor) -> Tensor:
    """(person, item, 1 + attribute): that posterior mean, for the row as it is and then with each entry changed."""
    signs = nodes.signs[:, None]
    without = nodes.weights[..., None] / torch.addcmul((signs < 1).float(), signs, nodes.chance)
    total = without.sum(1)[..., None]
    factors = torch.cat([torch.ones_like(nodes.factors[..., :1]), nodes.factors, 1 / nodes.factors], -1)
    same, added, dropped = (without.mul_(nodes.product).mT @ factors).split([1, q.shape[1], q.shape[1]], -1)
    return (torch.cat([same, torch.where(q > 0, dropped, added)], -1) / total).clamp_(0, 1)


def regress(every: Tensor, signs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """On `predictors`: the greatest log-likelihood, the slope there and its standard error; each (item, candidate)."""
    length = max(_CELLS // every[:, 0].numel(), 1)
    parts = [_regress(*part, weights) for part in zip(every.split(length, 1), signs.split(length, 1), strict=True)]
    likelihood, slope, error = (torch.cat(part) for part in zip(*parts, strict=True))
    return likelihood, slope, error


def _regress(every: Tensor, signs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fisher scoring of the chances at 0 and at 1, within their bounds."""
    high = every.permute(1, 2, 0).contiguous()
    basis, right, weight = (
        torch.stack([1 - high, high], 2),
        (signs.T > 0).float()[:, None],
        (signs.abs().T * weights)[:, None],
    )
    ends = high.new_full((*high.shape[:2], 2), 0.5)
    ridge = 1e-3 * torch.eye(2, dtype=high.dtype, device=high.device)
    for _ in range(_STEPS):
        chance = torch.lerp(ends[..., :1], ends[..., 1:], high)
        scaled = basis * (weight / (chance * (1 - chance)))[:, :, None]
        information = scaled @ basis.mT + ridge
        pull = (scaled @ (right - chance)[..., None])[..., 0]
        wanted = ends + torch.linalg.solve(information, pull)
        held = wanted.clamp(_EDGE, 1 - _EDGE)
        # Where one end meets its bound, the other takes up what it can.
        slack = ((wanted - held).flip(-1) * information[..., 0, 1:]) / information.diagonal(dim1=-2, dim2=-1)
        ends = (wanted + slack * (wanted == held)).clamp(_EDGE, 1 - _EDGE)
    chance = torch.lerp(ends[..., :1], ends[..., 1:], high)
    likelihood = (torch.where(right > 0, chance, 1 - chance).log() * weight).sum(-1, dtype=torch.float64)
    covariance = torch.linalg.inv(information.double())
    variance = covariance.diagonal(dim1=-2, dim2=-1).sum(-1) - 2 * covariance[..., 0, 1]
    return likelihood, ends[..., 1] - ends[..., 0], variance.sqrt()
