"""The learned item prior: the logits of an item's two sites are Normal(m, S), with m and S estimated from all items.

S has an inverse Wishart prior, and the items' mean logits have a normal one. Both m and S are integrated out, which
leaves a joint density over the items and adds no parameter.
"""

import torch
from torch import Tensor

# The SD of each logit then has a prior median of 0.95, and 90% of its mass from 0.56 to 2.1. In five public tests it
# runs from 0.6 to 1.6.
_DEGREES, _SCATTER = 5, 3.0
_CENTRE, _CENTRE_SD = -1.5, 1.5  # of the mean logits: chances from 0.02 to 0.72


def log_density(logits: Tensor) -> Tensor:
    """Of `logits` (..., 2, item), up to a constant."""
    offsets = logits - logits.mean(-1, keepdim=True)
    first, mixed, _, second = (offsets @ offsets.mT).flatten(-2).unbind(-1)
    spread = ((first + _SCATTER) * (second + _SCATTER) - mixed.square()).log() * (_DEGREES + logits.shape[-1] - 1)
    return ((logits.mean(-1) - _CENTRE) / _CENTRE_SD).square().sum(-1) / -2 - spread / 2


def centre_slope(centre: Tensor) -> Tensor:
    """The gradient of the log prior of the items' mean logits (2,)."""
    return (_CENTRE - centre) / _CENTRE_SD**2


def precision_log_density(precision: Tensor) -> Tensor:
    """Of the inverse of S, for a bank, which takes a mode. Two degrees fewer bring that near the posterior mean."""
    return ((_DEGREES - 2) * precision.logdet() - _SCATTER * precision.trace()) / 2


def sample(ones: Tensor) -> Tensor:
    """Logits (2, item), from torch's global generator. `ones` (item,) gives their type and device."""
    normal = torch.randn(2, _DEGREES + len(ones) + 1, dtype=ones.dtype, device=ones.device)
    wishart, own, centre = normal.split([_DEGREES, len(ones), 1], 1)
    offsets = torch.linalg.cholesky(_SCATTER * (wishart @ wishart.T).inverse()) @ own
    return offsets - offsets.mean(1, keepdim=True) + _CENTRE + _CENTRE_SD * centre
