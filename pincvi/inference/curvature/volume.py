"""What turns a bank's joint mode into the centre of its posterior, where the population has a trait.

Slopes and items trade off along a ridge. The joint mode misplaces each item by a fraction of its SD, all in one
direction, and over hundreds of items that adds up to many SDs of a slope. So the items are integrated out instead:
each is a Gaussian cut off at 0 and 1, which stands at its mean and adds the logarithm of its volume.
"""

import torch
from torch import Tensor

from pincvi.inference.backends.closed_form import item_lines
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.sparse_passes import Sums, products

# A Gaussian of scale σ, cut off so that its mean is m from the edge, is pushed from it by about exp(−0.6 m²/σ²) / m.
# The logit scale's Jacobian pushes by 1/m at any distance.
_FADE = 0.6


def edge_distances(unconstrained: Tensor, information: Tensor) -> Tensor:
    """0.6 m²/σ² of each item site, from 0 and from 1: (2, 2 × item). `information` (item, 2, 2) is of logits."""
    slight = 1e-9 * torch.eye(2, dtype=information.dtype, device=information.device)
    variance = torch.linalg.inv(information + slight).diagonal(dim1=1, dim2=2).T.flatten()
    chance = unconstrained[: len(variance)].sigmoid()
    return _FADE / (variance * torch.stack([1 - chance, chance]).square())


def known_trait_information(grid: Grid, constrained: Tensor, sums: Sums) -> tuple[Tensor, Tensor, Tensor]:
    """Fisher's information (item, 2, 2) about base and span were θ known; and its weights and basis, by node."""
    (base, span), product = item_lines(grid.program, constrained), products(grid, constrained)
    right = (base + span * product).clamp(1e-9, 1 - 1e-9)
    weights, basis = sums.population / (right * (1 - right)), torch.stack([torch.ones_like(product), product])
    return torch.einsum("ani,bni->iab", basis * weights, basis), weights, basis


def correction(grid: Grid, unconstrained: Tensor, sums: Sums, distances: Tensor, spread: Tensor) -> Tensor:
    """To add to the log posterior's gradient. `spread` (item, 2, 2) is the covariance of base and span, given θ."""
    unconstrained = unconstrained.detach().requires_grad_()
    sites = unconstrained[: distances.shape[1]]
    edges = torch.nn.functional.logsigmoid(torch.stack([sites, -sites]))
    known = known_trait_information(grid, grid.program.layout.constrained(unconstrained), sums)[0]
    volume = (spread * known).sum((1, 2)) / 2
    # The prior is uniform in guess / (1 − slip), a scale on which the volume is larger by that divisor.
    stretch = volume.detach() @ edges[1, : len(volume)]
    return torch.autograd.grad(((-distances).expm1() * edges).sum() - volume.sum() - stretch, unconstrained)[0]
