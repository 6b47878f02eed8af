"""What is left of a bank's items once they are integrated out by Laplace's method, under each kind of prior.

An item then stands at its posterior mean, since an answer's chance is linear in its parameters. At its mode it would be
misplaced by a fraction of its SD, as all items would in the same direction.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pincvi.models.items import learned
from pincvi.models.parameters import by_item

# A Gaussian of scale σ, cut off so that its mean is m from the edge, is pushed from it by about exp(−0.6 m²/σ²) / m.
# The logit scale's Jacobian pushes by 1/m at any distance.
_FADE = 0.6
_ROUNDS = 12  # of the search for S, each of which at least halves the error of its logarithm


class ItemVolumes(NamedTuple):
    log_density: Tensor  # of the items' logits, which autograd can follow
    curvature: Tensor  # (item, 2, 2), or (2, 2) for all: what the prior adds to the information, on the logit scale
    centre: Tensor | None = None  # (2,): m, of a learned prior


def uniform_at_mode(logits: Tensor) -> ItemVolumes:
    """The uniform prior, with nothing integrated out. The `logits` are (2 × item,)."""
    chance = logits.detach().sigmoid()
    edges = torch.stack([1 - chance, chance]).square()  # the curvature of a prior's edges at a mode
    return ItemVolumes(logsigmoid(torch.stack([logits, -logits])).sum(), _diagonal(edges.sum(0)))


def uniform(logits: Tensor, observed: Tensor) -> ItemVolumes:
    """Each item is a Gaussian cut off at 0 and 1. `observed` (item, 2, 2) is the information on the logit scale."""
    chance = logits.detach().sigmoid()
    edges, slight = torch.stack([1 - chance, chance]).square(), 1e-9 * _diagonal(torch.ones_like(chance))
    distances = _FADE / (_inverse(observed + slight).diagonal(dim1=1, dim2=2).T.flatten() * edges)
    curvature = _diagonal((edges * (-distances).exp() * (1 + 2 * distances)).sum(0))
    logs = logsigmoid(torch.stack([logits, -logits]))
    # The prior is uniform in guess / (1 − slip), a scale on which the volume is larger by that divisor.
    stretch = (_inverse(observed + curvature) * observed).sum((1, 2)) / 2 @ logs[1, : len(observed)]
    return ItemVolumes(((-distances).exp() * logs).sum() - stretch, curvature)


def learned_normal(logits: Tensor, information: Tensor, free: Tensor) -> ItemVolumes:
    """Each of the `free` items is a Gaussian on the logit scale. Its `information` is on the constrained one."""
    logits, information = logits.view(2, -1)[:, free], information[free]
    slip, share = logits.sigmoid()
    by_slip = slip * (1 - slip)
    jacobian = torch.stack([by_slip, 0 * slip, -share * by_slip, (1 - slip) * share * (1 - share)], 1).view(-1, 2, 2)
    observed = jacobian.mT @ information @ jacobian
    precision = _prior_precision(logits.detach(), observed.detach())
    covariances = _inverse(precision + observed.detach())
    means = _mean_logits(logits, covariances)
    log_density = learned.log_density(means, covariances.sum(0)) - (covariances * observed).sum() / 2
    return ItemVolumes(log_density, precision, means.detach().mean(1))


def _mean_logits(logits: Tensor, covariances: Tensor) -> Tensor:
    """From the `logits` (2, item) of the mean chances, by the probit approximation (MacKay, 1992)."""
    return logits * (1 + math.pi / 8 * covariances.diagonal(dim1=1, dim2=2).T).sqrt()


def _prior_precision(logits: Tensor, observed: Tensor) -> Tensor:
    """The inverse of S, which is the scatter of the items' means plus their own covariances.

    EM would crawl there when the data say little of each item. These steps match the first part to what S leaves for it.
    """
    count = learned.DEGREES + logits.shape[1] - 1
    covariance = learned.scatter(logits) / count
    for _ in range(_ROUNDS):
        covariances = _inverse(covariance.inverse() + observed)
        left = torch.linalg.cholesky(covariance - covariances.sum(0) / count)
        white = left.inverse()
        values, vectors = torch.linalg.eigh(
            white @ learned.scatter(_mean_logits(logits, covariances)) @ white.T / count
        )
        change = left @ (vectors * values**0.25) @ vectors.T @ white
        covariance = change @ covariance @ change.T
    return covariance.inverse()


def _inverse(blocks: Tensor) -> Tensor:
    """Of symmetric (item, 2, 2). It is many times quicker than a general solver."""
    first, mixed, _, second = blocks.flatten(1).T
    return (torch.stack([second, -mixed, -mixed, first]) / (first * second - mixed.square())).T.unflatten(1, (2, 2))


def _diagonal(by_site: Tensor) -> Tensor:
    """(2 × item,) -> (item, 2, 2)."""
    return by_item(by_site).diag_embed()
