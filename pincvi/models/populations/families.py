"""The families that a person's guide comes from. The encoder picks a member by an a and a b for each coordinate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import logsigmoid

from pincvi.numerics import beta, normals
from pincvi.numerics.nodes import WeightedNodes
from pincvi.numerics.particles import BasePoints

Values = Mapping[str, Tensor]  # a population's parameters by name, each (..., entry)


class Family(ABC):
    """a and b are (person, latent), and latent coordinates (node, person, latent).

    `values` are of one draw, or as a kernel holds them: (draw, 1, 1 or person, entry).
    """

    moving: ClassVar[bool]  # whether the guide follows the values; it then has a network of its own
    components: ClassVar[int] = 1  # the particles that each base point becomes

    def size(self, latent_size: int) -> int:
        """The length of a person's a, and of their b."""
        return latent_size

    def points(self, size: int, count: int, sets: int, rng: np.random.Generator, device: torch.device) -> BasePoints:
        """Base points that suit it."""
        return BasePoints.draw(size, count, sets, rng, device)

    @abstractmethod
    def summary(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """What `place` needs of each person."""

    def carried(self, summary: tuple[Tensor, Tensor], shift: Tensor, stretch: Tensor) -> tuple[Tensor, Tensor]:
        """The summary of the same guide, after a `Population.carriage`. Here it is a mean and an SD."""
        return shift + stretch * summary[0], stretch * summary[1]

    @abstractmethod
    def place(self, points: BasePoints, summary: tuple[Tensor, Tensor], values: Values) -> tuple[Tensor, Tensor]:
        """Particles, and their log volumes (node, person). Each draw takes an equal run of the nodes."""

    @abstractmethod
    def sample(self, a: Tensor, b: Tensor, values: Values, count: int) -> Tensor:
        """Reparameterized draws, from torch's global generator."""

    @abstractmethod
    def log_density(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        """(node, person)."""

    @abstractmethod
    def statistics(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        """The family's sufficient statistics (node, person, ·), under one draw of the `values`."""

    def cross_entropy(self, nodes: WeightedNodes, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        """From the posterior to the guide, averaged over people and coordinates."""
        return -(nodes.weights * self.log_density(latent, a, b, values)).sum() / a.numel()


class Betas(Family):
    """A Beta over the logistic function of each coordinate, independently."""

    moving = False

    def summary(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return beta.logit_moments(a, b)

    def place(self, points: BasePoints, summary: tuple[Tensor, Tensor], values: Values) -> tuple[Tensor, Tensor]:
        return points.place(*summary)

    def sample(self, a: Tensor, b: Tensor, values: Values, count: int) -> Tensor:
        return beta.sample_logit(a, b, count)

    def log_density(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        return beta.logit_log_density(latent, a, b).sum(-1)

    def statistics(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        return logsigmoid(torch.cat([latent, -latent], -1))

    def cross_entropy(self, nodes: WeightedNodes, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        mean_log = nodes.expect(logsigmoid(latent.movedim(-1, 0)).movedim(0, -1))
        return beta.cross_entropy(a, b, mean_log, mean_log - nodes.expect(latent)).mean()


@dataclass(frozen=True)
class TiltedNormal(Family):
    """The population's own normal z = location + root × latent, times exp(pull × z − precision × z² / 2) for each z.

    The encoder says only what the answers add. The dependence comes from the population, so the guide keeps up with it
    however near singular it becomes.
    """

    normal: Callable[[Values], tuple[Tensor, Tensor]]  # the location (..., latent) and root (..., latent, latent)

    moving = True

    def points(self, size: int, count: int, sets: int, rng: np.random.Generator, device: torch.device) -> BasePoints:
        return BasePoints.near_normal(size, count, sets, rng, device)

    def summary(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        precision = (a * b).sqrt()
        return (a / b).log() * (1 + precision).sqrt(), precision

    def carried(self, summary: tuple[Tensor, Tensor], shift: Tensor, stretch: Tensor) -> tuple[Tensor, Tensor]:
        precision = summary[1] / stretch.square()
        return summary[0] / stretch + precision * shift, precision

    def place(self, points: BasePoints, summary: tuple[Tensor, Tensor], values: Values) -> tuple[Tensor, Tensor]:
        precision, pull = self._natural(summary, values)
        offsets = points.offsets.unflatten(1, (len(precision), -1)).permute(1, 3, 0, 2)
        latent, log_spread = normals.place(precision, pull, offsets)
        log_volume = points.log_volume.unflatten(0, (len(precision), -1)) + log_spread[:, None]
        return latent.flatten(1, 2).movedim(0, -1), log_volume.flatten(0, 1)

    def sample(self, a: Tensor, b: Tensor, values: Values, count: int) -> Tensor:
        factor, shift = self._whitening(a, b, values)
        noise = torch.randn(*a.shape, count, dtype=a.dtype, device=a.device)
        return solve_triangular(factor.mT, shift + noise, upper=True).permute(2, 0, 1)

    def log_density(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        factor, shift = self._whitening(a, b, values)
        white = factor.mT @ latent.permute(1, 2, 0) - shift
        return normals.log_determinant(factor) - (white.square() + math.log(2 * math.pi)).sum(1).T / 2

    def cross_entropy(self, nodes: WeightedNodes, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        (precision,), (pull,) = self._natural(self.summary(a, b), values)
        return normals.cross_entropy(precision, pull, latent, nodes.weights).sum() / a.numel()

    def statistics(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        z = latent @ self.normal(values)[1].T
        return torch.cat([z, z.square()], -1)

    def natural(self, summary: tuple[Tensor, Tensor], location: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
        """The guide's precision matrix over the latent coordinates, and that times its mean."""
        pull, precision = summary
        outer = torch.einsum("...k,...kij->...ij", precision, root[..., None] * root[..., None, :])
        identity = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
        return outer + identity, torch.einsum("...k,...kj->...j", pull - precision * location, root)

    def _natural(self, summary: tuple[Tensor, Tensor], values: Values) -> tuple[Tensor, Tensor]:
        """The same, with leading axes (draw, person)."""
        location, root = self.normal(values)
        return self.natural(
            summary, *(each[:, 0] if location.ndim > 1 else each[None, None] for each in (location, root))
        )

    def _whitening(self, a: Tensor, b: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        """L (person, latent, latent) and s (person, latent, 1), such that Lᵀ latent − s is standard."""
        (precision,), (pull,) = self._natural(self.summary(a, b), values)
        factor = torch.linalg.cholesky_ex(precision)[0]
        return factor, solve_triangular(factor, pull[..., None], upper=False)
