"""The learned item prior: the logits of an item's two sites are Normal(m, S), with m and S estimated from all items.

S has an inverse Wishart prior, and the items' mean logits have a normal one. Both m and S are integrated out, which
leaves a joint density over the items and adds no parameter.
"""

import torch
from torch import Tensor

# The SD of each logit then has a prior median of 0.47, and 90% of its mass from 0.22 to 1.7.
DEGREES, SCATTER = 3, 0.3
_CENTRE, _CENTRE_SD = -1.5, 1.5  # of the mean logits: chances from 0.02 to 0.72


def scatter(logits: Tensor) -> Tensor:
    """The prior's scatter matrix (..., 2, 2) plus that of the items' `logits` (..., 2, item)."""
    offsets = logits - logits.mean(-1, keepdim=True)
    return offsets @ offsets.mT + SCATTER * torch.eye(2, dtype=logits.dtype, device=logits.device)


def log_density(logits: Tensor, variance: Tensor | float = 0.0) -> Tensor:
    """Of `logits` (..., 2, item), up to a constant. Where they are only means, `variance` sums their covariances."""
    first, mixed, _, second = (scatter(logits) + variance).flatten(-2).unbind(-1)
    spread = (first * second - mixed.square()).log() * (DEGREES + logits.shape[-1] - 1)
    return -(spread + ((logits.mean(-1) - _CENTRE) / _CENTRE_SD).square().sum(-1)) / 2


def sample(ones: Tensor) -> Tensor:
    """Logits (2, item), from torch's global generator. `ones` (item,) gives their type and device."""
    normal = torch.randn(2, DEGREES + len(ones) + 1, dtype=ones.dtype, device=ones.device)
    wishart, own, centre = normal.split([DEGREES, len(ones), 1], 1)
    offsets = torch.linalg.cholesky(SCATTER * (wishart @ wishart.T).inverse()) @ own
    return offsets - offsets.mean(1, keepdim=True) + _CENTRE + _CENTRE_SD * centre
