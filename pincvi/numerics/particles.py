"""Standardised quasi-random points, which a guide's mean and SD turn into a person's particles."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from pincvi.kernels.language import LANES
from pincvi.numerics import quadrature

# A logistic distribution with SD 1.1. Posterior tails follow the prior, not the guide, and this much extra
# width cuts the bias of importance sampling by more than half.
LOGISTIC_SCALE = 1.1 * math.sqrt(3) / math.pi
# x (1.12 + 0.01 x²), for a normal x. Its tails outlast any normal's, so that the weights stay bounded. Narrower points
# bias a population's scale down, and wider ones up: by 2 SE at a width of 1, for 200,000 people and 15 attributes.
_STRETCH = 1.12, 0.01
_REACH = 2.3  # of a product rule, which puts its last nodes ten SDs out


@dataclass(frozen=True)
class BasePoints:
    """Sets of points from one distribution; each set covers it evenly."""

    offsets: Tensor  # (latent, node, set)
    log_volume: Tensor  # (node, set): −log(density × nodes), so that Σ volume × f estimates ∫ f

    @classmethod
    def draw(cls, size: int, count: int, sets: int, rng: np.random.Generator, device: torch.device) -> "BasePoints":
        """`sets` sets of `count` logistic points in `size` dimensions, most even if `count` is a power of two."""
        uniform = _sobol(size, count, sets, rng, device)
        lower, upper = (each.log_() for each in (uniform, 1 - uniform))
        log_volume = size * math.log(LOGISTIC_SCALE) - math.log(count) - lower.sum(0) - upper.sum(0)
        return cls(lower.sub_(upper).mul_(LOGISTIC_SCALE).float().contiguous(), log_volume.float().contiguous())

    @classmethod
    def near_normal(
        cls, size: int, count: int, sets: int, rng: np.random.Generator, device: torch.device
    ) -> "BasePoints":
        """As `draw`, but from a normal with stretched tails, and with each set in one piece of memory."""
        normal = torch.special.ndtri(_sobol(size, count, sets, rng, device)).permute(2, 0, 1).contiguous()
        square = normal.square()
        log_volume = (square / 2 + (_STRETCH[0] + 3 * _STRETCH[1] * square).log() + math.log(2 * math.pi) / 2).sum(1)
        offsets = normal * (_STRETCH[0] + _STRETCH[1] * square)
        return cls(offsets.float().permute(1, 2, 0), (log_volume.T - math.log(count)).float().contiguous())

    @classmethod
    def product_rule(cls, size: int, side: int, copies: int, device: torch.device) -> "BasePoints":
        """One set of `copies` of a grid with `side` nodes an axis: the trapezoid rule in arcsinh(offset / 2)."""
        steps, spacing = np.linspace(-_REACH, _REACH, side, retstep=True)
        nodes, log_weights = quadrature.product(size * [(2 * np.sinh(steps), np.log(2 * spacing * np.cosh(steps)))])
        offsets, log_volume = (torch.as_tensor(each, device=device).float() for each in (nodes, log_weights))
        return cls(offsets.T.repeat(1, copies)[..., None], (log_volume - math.log(copies)).repeat(copies)[:, None])

    @property
    def count(self) -> int:
        return self.offsets.shape[1]

    @property
    def sets(self) -> int:
        return self.offsets.shape[2]

    @cached_property
    def tiles(self) -> Tensor:
        """(tile, node, latent + 1, lane), as the fused kernel reads them: a set in each lane, with log volumes last."""
        sets = torch.arange(-(-self.sets // LANES) * LANES, device=self.offsets.device) % self.sets
        together = torch.cat([self.offsets, self.log_volume[None]]).float()
        together = together[..., sets] if self.sets % LANES else together
        return together.unflatten(2, (-1, LANES)).permute(2, 1, 0, 3).contiguous()

    def uniform(self) -> Tensor:
        """The points in the unit cube that logistic offsets stand for, in float64."""
        return (self.offsets.double() / LOGISTIC_SCALE).sigmoid()

    def window(self, start: int, people: int) -> "BasePoints":
        """One set for each of `people` people, from set `start` on and wrapping round."""
        start %= self.sets
        if self.sets == 1:
            return self
        chosen: slice | Tensor = slice(start, start + people)
        if start + people > self.sets:
            chosen = torch.arange(start, start + people, device=self.offsets.device) % self.sets
        return BasePoints(self.offsets[..., chosen], self.log_volume[..., chosen])

    def regrouped(self, count: int) -> "BasePoints":
        """The same Sobol points in sets of `count`, a power of two. Every such run of the sequence is even."""
        offsets, log_volume = (
            each.mT.flatten(-2).unflatten(-1, (-1, count)).mT for each in (self.offsets, self.log_volume)
        )
        return BasePoints(offsets, log_volume + math.log(self.count / count))

    def runs(self, count: int) -> list["BasePoints"]:
        """Every set, cut into `count` equal runs of nodes."""
        return list(map(BasePoints, self.offsets.chunk(count, 1), self.log_volume.chunk(count)))

    def place(self, mean: Tensor, sd: Tensor) -> tuple[Tensor, Tensor]:
        """Particles (node, person, latent) and their log volumes, from `mean` and `sd` (person, latent).

        People are the fastest axis in memory, so that every later step vectorises over them.
        """
        mean, sd = mean.T.contiguous(), sd.T.contiguous()
        latent = torch.addcmul(mean[:, None], sd[:, None], self.offsets)
        return latent.permute(1, 2, 0), self.log_volume + sd.log().sum(0)


def _sobol(size: int, count: int, sets: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    """Points (latent, node, set) inside the unit cube."""
    cube = qmc.Sobol(size, rng=rng).random_base2((count * sets - 1).bit_length())[: count * sets]
    cube += 2.0**-31
    return torch.as_tensor(cube, device=device).view(sets, count, size).permute(2, 1, 0)
