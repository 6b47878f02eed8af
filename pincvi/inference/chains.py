"""The posterior of the global parameters as draws from Markov chains."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pincvi.numerics import mixing

MAX_R_HAT = 1.02
MIN_ESS = 400
MAX_DIVERGENT = 0.01


@dataclass(frozen=True)
class Chains:
    draws: Tensor  # (chain, draw, parameter), constrained
    diverging: Tensor | None = None  # (chain, draw), bool; only NUTS keeps count

    @cached_property
    def mixing(self) -> dict[str, mixing.Floats]:
        """`r_hat`, `ess_bulk` and `ess_tail`, each (parameter,); NaN for a held one."""
        draws = self.draws.cpu().numpy()
        held = (draws == draws[0, 0]).all((0, 1))
        measures = {"r_hat": mixing.r_hat, "ess_bulk": mixing.bulk_ess, "ess_tail": mixing.tail_ess}
        return {name: np.where(held & ~held.all(), np.nan, measure(draws)) for name, measure in measures.items()}

    @property
    def least_ess(self) -> float:
        return np.nanmin([self.mixing["ess_bulk"], self.mixing["ess_tail"]])

    @property
    def mixed(self) -> bool:
        return bool(np.nanmax(self.mixing["r_hat"]) <= MAX_R_HAT and self.least_ess >= MIN_ESS)

    def problems(self) -> list[str]:
        found = []
        if not self.mixed:
            found.append(
                f"The chains mixed poorly: R-hat reaches {np.nanmax(self.mixing['r_hat']):.3f} (at most {MAX_R_HAT} "
                f"is wanted) and the least effective sample size is {self.least_ess:.0f} (at least {MIN_ESS}). "
                f"Ask for more than {self.draws.shape[1]} draws a chain."
            )
        if self.diverging is not None and self.diverging.double().mean() > MAX_DIVERGENT:
            found.append(
                f"{int(self.diverging.sum())} of {self.diverging.numel()} transitions diverged, so NUTS may have "
                "missed part of the posterior. Lengthen the warm-up, add examinees, or fit a simpler model."
            )
        return found

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """`count` draws (count, parameter) that stand for all, or all of them if there are no more.

        A random set is halved again and again, keeping of each pair the draw that leaves the kept and the dropped
        more alike in their means. Every draw is as likely as any other to remain, so nothing is biased, and this
        does for a chain what antithetic pairs do for a guide.
        """
        pool = self.draws.flatten(0, 1)
        if count >= len(pool):
            return pool
        standard = (pool / pool.std(0).clamp(min=1e-12)).cpu().numpy()
        kept = rng.permutation(len(pool))[: count * 2 ** int(np.log2(len(pool) / count))]
        while len(kept) > count:
            imbalance, pairs = np.zeros(pool.shape[1]), kept.reshape(-1, 2)
            for pair in pairs:
                if imbalance @ (standard[pair[0]] - standard[pair[1]]) > 0:
                    pair[:] = pair[1], pair[0]
                imbalance += standard[pair[0]] - standard[pair[1]]
            kept = pairs[:, 0].copy()
        return pool[torch.as_tensor(kept, device=pool.device)]
