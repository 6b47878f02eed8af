"""A likelihood whose particles are part of a Markov chain's state, which takes away their bias and their noise.

This is the block pseudo-marginal method (Tran, Kohn, Quiroz and Villani, 2016), with a block for each person. Their
estimated likelihood is unbiased, so a chain that holds sets of particles in proportion to it has the exact posterior.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pincvi.inference.backends.likelihoods import ManyLikelihoods
from pincvi.inference.backends.particles import ParticleLikelihood
from pincvi.inference.integrators.grouped import GroupedLikelihood
from pincvi.numerics.particles import BasePoints


class PseudoMarginal(ManyLikelihoods):
    """Every call gives one draw for each chain. A group that is summed on a grid is left as it is."""

    def __init__(self, likelihood: GroupedLikelihood, rng: np.random.Generator) -> None:
        self._parts, self._rng = list(likelihood.parts), rng
        self._pools = {
            number: part
            for number, (_, part) in enumerate(self._parts)
            if isinstance(part, ParticleLikelihood) and part.program.latent_size
        }

    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        for number, pool in self._pools.items():
            if self._parts[number][1] is pool:
                self._parts[number] = self._parts[number][0], self._fresh(pool, len(draws))
        return GroupedLikelihood(self._parts).at(draws)

    def refresh(self, draws: Tensor) -> bool:
        """One Metropolis step for each person's particles in each chain. Returns whether there are any."""
        for number, pool in self._pools.items():
            (columns, held), fresh = self._parts[number], self._fresh(pool, len(draws))
            assert isinstance(held, ParticleLikelihood)
            gain = fresh.log_marginals(draws[:, columns]) - held.log_marginals(draws[:, columns])
            taken = gain > torch.as_tensor(-self._rng.exponential(size=gain.shape), device=gain.device)
            taken, new, old = taken.repeat_interleave(pool.points.count, 0), fresh.points, held.points
            points = BasePoints(new.offsets.where(taken, old.offsets), new.log_volume.where(taken, old.log_volume))
            self._parts[number] = columns, replace(held, points=points)
        return bool(self._pools)

    def _fresh(self, pool: ParticleLikelihood, chains: int) -> ParticleLikelihood:
        starts = self._rng.integers(pool.points.sets, size=chains).tolist()
        windows = [pool.points.window(start, len(pool.sample)) for start in starts]
        offsets = torch.cat([each.offsets for each in windows], 1)
        return replace(pool, points=BasePoints(offsets, torch.cat([each.log_volume for each in windows])), by_draw=True)
