"""A normal guide over each item's two logits in a bank, given their means and what the answers say there."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor
from torch.nn.functional import logsigmoid

from pincvi.models.items import learned
from pincvi.numerics import quadrature
from pincvi.numerics.optimisers import Point, lbfgs

_FIRST_VARIANCE, _GROWTH = 0.1, 2.0
_TRIES, _GAIN = 40, 5e-3  # of the search for S, which ends when a step would gain so few nats
_WORTH = 1.0  # nats; for less, S stays as it is, and so comes to rest within its standard error
_MAX_ITEMS = 2**13  # that S is estimated from
# No bank's logits are quite normal. Where the answers say little of discrimination, thousands of items would bend S to
# the shape of the difficulties, and SDs would be a third too small. So the likelihood of S is tempered to count as that
# of so many items at most (the coarsened posterior of Miller and Dunson, 2019).
_TRUSTED_ITEMS = 1024
_NODES = 6  # on each axis. With 3, the errors of thousands of items add up, and hide how they vary in discrimination.


class ItemQuadratics(NamedTuple):
    """Each item's log-likelihood in its slip and guess, around their values at its `logits`."""

    logits: Tensor  # (item, 2)
    slope: Tensor  # (item, 2)
    information: Tensor  # (item, 2, 2)
    jacobian: Tensor  # (item, 2, 2): of slip and guess in the logits

    def __call__(self, logits: Tensor) -> Tensor:
        """At other `logits` (..., item, 2)."""
        change = _slip_and_guess(logits) - _slip_and_guess(self.logits)
        return (change * (self.slope - _times(self.information, change) / 2)).sum(-1)

    def in_logits(self) -> tuple[Tensor, Tensor]:
        """The slope, and the information by the method of Gauss and Newton."""
        return _times(self.jacobian.mT, self.slope), self.jacobian.mT @ self.information @ self.jacobian

    def of(self, items: Tensor) -> "ItemQuadratics":
        return ItemQuadratics(*(each[items] for each in self))


@dataclass(frozen=True)
class ItemNormals:
    free: Tensor  # the numbers of the items that are not held
    curvature: Tensor  # (item, 2, 2): what the prior adds to the information
    covariances: Tensor  # (item, 2, 2)
    precision: Tensor | None  # (2, 2): the inverse of a learned S

    @classmethod
    def of(cls, items: ItemQuadratics, free: Tensor, precision: Tensor | None) -> "ItemNormals":
        """Under a learned prior with that `precision` (2, 2), or else under the uniform one."""
        own, curvature = items.logits[free], torch.ones_like(items.logits).diag_embed()
        # The uniform prior's is that of its two edges, at a mode.
        edges = (own.sigmoid().square() + (-own).sigmoid().square()).diag_embed()
        curvature[free] = edges if precision is None else precision
        return cls(free, curvature, _inverse(items.in_logits()[1] + curvature), precision)

    def offsets(self, noise: Tensor) -> Tensor:
        """From the means to the points (point, 2 × item) that standard `noise` (point, item, 2) stands for."""
        return _scaled(self.covariances, noise).mT.flatten(1)

    def log_prior(self, points: Tensor) -> Tensor:
        """Its expectation, from logits (point, 2 × item) that stand for the guide."""
        own = points.unflatten(1, (2, -1))[..., self.free]
        if self.precision is None:
            return (logsigmoid(own) + logsigmoid(-own)).sum() / len(own)
        means = own.mean(0)
        away = means - means.mean(1, keepdim=True)
        return learned.centre_log_density(means.mean(1)) - (away * (self.precision @ away)).sum() / 2


def learned_precision(items: ItemQuadratics, free: Tensor, last: ItemNormals | None) -> Tensor:
    """Far from the mode the quadratics mislead, so S may be only a few times what a step of EM would make it."""
    own = items.logits[free]
    within = _FIRST_VARIANCE * own.new_ones(2).diag() if last is None else last.covariances[free].mean(0)
    root = torch.linalg.cholesky(_GROWTH * (own.T.cov(correction=0) + within))
    start = root.inverse().T if last is None else torch.linalg.cholesky(last.precision)
    precision = _prior_precision(items.of(free[:: -(-len(free) // _MAX_ITEMS)]), start)
    values, vectors = torch.linalg.eigh(root.T @ precision @ root)
    vectors = root.inverse().T @ vectors
    return vectors * values.clamp(min=1) @ vectors.T


@torch.enable_grad()
def _prior_precision(items: ItemQuadratics, start: Tensor) -> Tensor:
    """The inverse of S at its mode, from a square root to `start` at. The items are integrated out.

    That takes adaptive Gauss-Hermite quadrature. Where the answers say little of each item EM would crawl, and
    Laplace's method alone would find half the variance.
    """
    (slope, information), centred = items.in_logits(), items.logits - items.logits.mean(0)
    weight = min(_TRUSTED_ITEMS / len(slope), 1)
    roots, weights = hermegauss(_NODES)
    nodes, log_volume = map(slope.new_tensor, quadrature.product(2 * [(roots, np.log(weights) + roots**2 / 2)]))

    def precision_at(position: Tensor) -> Tensor:
        root = start @ torch.stack([position[0].exp(), 0 * position[0], position[1], position[2].exp()]).view(2, 2)
        return root @ root.T

    def evaluate(position: Tensor) -> Point:
        free = position.detach().requires_grad_()
        precision, away = precision_at(free), centred - free[3:]
        covariances = _inverse(information + precision)
        moves = _times(covariances, slope - away @ precision) + _scaled(covariances, nodes[:, None])
        log_joint = items(items.logits + moves) - ((away + moves) @ precision * (away + moves)).sum(-1) / 2
        by_item = (log_joint + log_volume[:, None]).logsumexp(0)
        by_item = by_item + (_determinant(covariances).log() + precision.logdet()) / 2
        value = weight * by_item.sum() + learned.precision_log_density(precision)
        return Point(
            position, value.item(), torch.autograd.grad(value, free)[0], lambda each: each / (weight * len(slope))
        )

    found = lbfgs(evaluate, evaluate(slope.new_zeros(5)), _TRIES, lambda at, step: float(step @ at.gradient) < _GAIN)
    unmoved = evaluate(found.position * slope.new_tensor([0, 0, 0, 1, 1]))
    return precision_at((unmoved if found.value < unmoved.value + _WORTH else found).position)


def _slip_and_guess(logits: Tensor) -> Tensor:
    slip, share = logits.sigmoid().unbind(-1)
    return torch.stack([slip, (1 - slip) * share], -1)


# On blocks (item, 2, 2) these are many times quicker than the general routines.
def _times(blocks: Tensor, vectors: Tensor) -> Tensor:
    return blocks[..., 0] * vectors[..., :1] + blocks[..., 1] * vectors[..., 1:]


def _determinant(blocks: Tensor) -> Tensor:
    return blocks[:, 0, 0] * blocks[:, 1, 1] - blocks[:, 0, 1].square()


def _inverse(blocks: Tensor) -> Tensor:
    first, mixed, _, second = blocks.flatten(1).T
    return (torch.stack([second, -mixed, -mixed, first]) / _determinant(blocks)).T.unflatten(1, (2, 2))


def _scaled(covariances: Tensor, noise: Tensor) -> Tensor:
    """Their Cholesky factors times `noise` (..., item or 1, 2)."""
    first, (one, other) = covariances[:, 0, 0].sqrt(), noise.unbind(-1)
    rest = _determinant(covariances).clamp(min=1e-300).sqrt()
    return torch.stack([first * one, (covariances[:, 0, 1] * one + rest * other) / first], -1)
