"""The guide over an item bank's global parameters: a Gaussian whose covariance is never written out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import qmc
from torch import Tensor

from pincvi.guides.gaussian import Gaussian, antithetic_normal
from pincvi.models.parameters import Layout, Parameters
from pincvi.numerics.soft_clip import SoftClip

_AT_ONCE = 2**20  # draws × parameters
_MARGINAL_DRAWS = 1024


@dataclass(frozen=True)
class BlockLowRankNormal:
    """Unconstrained values are mean + each item's own noise + loadings × noise that all share."""

    layout: Layout  # with a sharpness
    mean: Tensor  # (parameter,)
    roots: Tensor  # (item, 2, 2): lower Cholesky factors of each item's own covariance
    loadings: Tensor  # (parameter, factor)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """Antithetic draws (count, parameter) of the constrained parameters."""
        items, length = 2 * len(self.roots), max(_AT_ONCE // len(self.mean) // 2 * 2, 2)
        parts = []
        for start in range(0, count, length):
            noise = antithetic_normal(min(length, count - start), items + self.loadings.shape[1], rng, self.mean.device)
            unconstrained = self.mean + noise[:, items:] @ self.loadings.T
            unconstrained[:, :items] += torch.einsum(
                "iab,dbi->dai", self.roots, noise[:, :items].unflatten(1, (2, -1))
            ).flatten(1)
            parts.append(self.layout.constrained(unconstrained))
        return torch.cat(parts)

    def item_draws(self) -> Iterator[Tensor]:
        """Evenly spread draws (draw, slip or guess, item) from the marginals of successive items."""
        shared = self.loadings[: 2 * len(self.roots)].unflatten(0, (2, -1)).transpose(0, 1)
        roots = torch.linalg.cholesky(self.roots @ self.roots.mT + shared @ shared.mT)
        noise = torch.as_tensor(even_normal(_MARGINAL_DRAWS, 2), device=roots.device)
        for items in item_runs(len(roots), len(noise)):
            centre = self.mean[: 2 * len(roots)].view(2, -1)[:, items]
            yield item_values(self.layout, items, centre + torch.einsum("iab,db->dai", roots[items], noise))[0]

    def population_draws(self, count: int, rng: np.random.Generator) -> Tensor:
        """Antithetic draws (count, ·) of the population's constrained parameters."""
        own = slice(2 * len(self.roots), None)
        noise = antithetic_normal(count, self.loadings.shape[1], rng, self.mean.device)
        values, _ = self.layout.population(self.mean[own] + noise @ self.loadings[own].T)
        return torch.cat(list(values.values()), -1)

    def dense(self) -> Gaussian:
        covariance = self.loadings @ self.loadings.T
        index = torch.arange(2 * len(self.roots), device=self.mean.device).view(2, -1).T
        covariance[index[:, :, None], index[:, None]] += self.roots @ self.roots.mT
        return Gaussian(self.layout, self.mean, torch.linalg.cholesky(covariance))


def even_normal(count: int, size: int) -> np.ndarray:
    """Standard normal points (count, size) that cover the distribution evenly. They are always the same."""
    return qmc.MultivariateNormalQMC(np.zeros(size), rng=np.random.default_rng(0)).random(count)


def item_runs(items: int, draws: int) -> list[slice]:
    length = _AT_ONCE // (8 * draws)
    return [slice(start, start + length) for start in range(0, items, length)]


def item_values(layout: Layout, items: slice, unconstrained: Tensor) -> tuple[Tensor, Tensor]:
    """Slip and guess (..., 2, item) of some `items` at unconstrained values of that shape, and each site's log slope.

    Both sites are uniform, so those slopes are all of the prior.
    """
    assert layout.sharpness is not None
    transform = SoftClip(layout.sharpness.view(2, -1)[:, items])
    sites = transform(unconstrained)
    parameters = Parameters.from_sites({"slip": sites[..., 0, :], "guess_share": sites[..., 1, :]})
    return torch.stack([parameters.slip, parameters.guess], -2), transform.log_abs_det_jacobian(unconstrained, sites)
