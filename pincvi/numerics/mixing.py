"""Diagnostics of Markov chains and of importance weights, from ArviZ. It is imported only when one is wanted."""

from importlib import import_module
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float64]


def r_hat(draws: Floats) -> Floats:
    """The rank-normalised split R-hat (Vehtari et al., 2021) of each parameter of `draws` (chain, draw, parameter).

    A single chain counts as its two halves, and one that never moves gets infinity.
    """
    half = draws.shape[1] // 2
    chains = draws if len(draws) > 1 else draws[0, : 2 * half].reshape(2, half, -1)
    with np.errstate(all="ignore"):
        return np.nan_to_num(_arviz().rhat(chains, 0, 1), nan=np.inf, posinf=np.inf)


def bulk_ess(draws: Floats) -> Floats:
    return _arviz().ess(draws, 0, 1, "bulk")


def tail_ess(draws: Floats) -> Floats:
    """The lesser of the effective sample sizes of the 5% and 95% quantiles."""
    return _arviz().ess(draws, 0, 1, "tail", prob=(0.05, 0.95))


def pareto_k(weights: Tensor) -> Tensor:
    """The shape (person,) of the tail of independent importance `weights` (node, person) (Vehtari et al., 2024)."""
    shapes = _arviz().pareto_khat(weights.cpu().numpy()[None], 0, 1, r_eff=1.0, tail="right")
    return torch.as_tensor(shapes, device=weights.device)


def _arviz() -> Any:
    return import_module("arviz_stats.base").array_stats
