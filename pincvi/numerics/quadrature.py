"""Deterministic integration rules. Each returns nodes and log weights."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import roots_sh_jacobi
from torch import Tensor
from torch.nn.functional import pad

Rule = tuple[NDArray[np.float64], NDArray[np.float64]]


def gauss_beta(count: int, a: float, b: float) -> Rule:
    """Gauss-Jacobi on (0, 1): exact under Beta(a, b) for polynomials of degree below 2 × count."""
    nodes, weights = roots_sh_jacobi(count, a + b - 1, a)
    return nodes, np.log(weights / weights.sum())


def equally_spaced(count: int, bound: float) -> Rule:
    """The trapezoid rule on ±bound, for integrands that vanish at both ends."""
    nodes, spacing = np.linspace(-bound, bound, count, retstep=True)
    return nodes, np.full(count, np.log(spacing))


def product(rules: Sequence[Rule]) -> Rule:
    """Every combination of one node from each rule: nodes (node, dimension), log weights (node,)."""
    nodes = np.meshgrid(*(nodes for nodes, _ in rules), indexing="ij")
    log_weights = np.meshgrid(*(log_weights for _, log_weights in rules), indexing="ij")
    return np.stack(nodes, -1).reshape(-1, len(rules)), np.sum(log_weights, 0).ravel()


def moving_gauss_beta(count: int, a: Tensor, b: Tensor) -> Tensor:
    """`gauss_beta`, differentiable in a and b (draw,): nodes and weights (2, draw, node).

    They are the eigenvalues of the Jacobi matrix, which is built from the Beta's canonical moments, and the squares of
    the eigenvectors' first entries.
    """
    order, a, b = torch.arange(1, 2 * count, device=a.device), a[:, None], b[:, None]
    canonical = (order // 2 + order % 2 * a) / (a + b + order - 1)
    chain = pad(canonical * (1 - pad(canonical[:, :-1], (1, 0))), (1, 0))
    beside = (chain[:, 1:-1:2] * chain[:, 2::2]).sqrt()
    jacobi = (chain[:, ::2] + chain[:, 1::2]).diag_embed() + beside.diag_embed(-1) + beside.diag_embed(1)
    nodes, vectors = torch.linalg.eigh(jacobi.nan_to_num(0))  # a trajectory of HMC may diverge until a or b overflows
    return torch.stack([nodes, vectors[:, 0].square()]).clamp(1e-30, 1)
