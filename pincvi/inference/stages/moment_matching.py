"""From a bank's mode to its guide."""

import torch

from pincvi.guides.low_rank import BlockLowRankNormal, even_normal, item_runs, item_values
from pincvi.inference.curvature.blocks import BlockQuadratic
from pincvi.models.parameters import Layout
from pincvi.numerics.soft_clip import SoftClip

_POINTS = 256
_WIDER = 1.3  # than the guide, for the points that it is matched on
_ROUNDS = 2


def fit_low_rank(logits: Layout, mode: BlockQuadratic) -> BlockLowRankNormal:
    """Each item's Gaussian takes the mean and covariance of its prior × the quadratic of its likelihood.

    The scale is that of `svrg.laplace`, which bends only near 0 and 1.
    """
    items, constrained = 2 * logits.items, logits.constrained(mode.unconstrained)
    chance = mode.unconstrained[:items].sigmoid()
    rate = chance * (1 - chance)
    layout = logits.sharpened(1 / (rate * mode.covariance.sd()[:items]))
    mean = layout.unconstrained(constrained)
    stretch = torch.ones_like(mean)  # from the logit scale to this one
    log_rate = item_values(layout, slice(None), mean[:items].view(2, -1))[1]
    stretch[:items] = rate / log_rate.flatten().exp()
    roots = stretch[:items].view(2, -1).T[..., None] * torch.linalg.cholesky(mode.covariance.blocks)

    noise = _WIDER * torch.as_tensor(even_normal(_POINTS, 2), device=logits.device)
    log_volume = noise.square().sum(1, keepdim=True) / (2 * _WIDER**2)
    centres, anchor, slope = (each[:items].view(2, -1) for each in (mean, constrained, mode.slope))
    for some in _ROUNDS * item_runs(logits.items, _POINTS):
        points = centres[:, some] + torch.einsum("iab,db->dai", roots[some], noise)
        values, log_slopes = item_values(layout, some, points)
        change = values - anchor[:, some]
        bend = (torch.einsum("iab,dbi->dai", mode.information[some], change) * change).sum(1)
        rise = (change * slope[:, some] + log_slopes).sum(1)
        if mode.normals.learned:
            assert layout.sharpness is not None
            logit, logit_slopes = SoftClip(layout.sharpness.view(2, -1)[:, some]).logit(points)
            away = logit - mode.unconstrained[:items].view(2, -1)[:, mode.normals.free].mean(1, keepdim=True)
            bend = bend + (torch.einsum("iab,dbi->dai", mode.normals.curvature[some], away) * away).sum(1)
            rise = rise + (logit_slopes - log_slopes).sum(1)
        weights = (rise - bend / 2 + log_volume).softmax(0)
        centres[:, some] = (weights[:, None] * points).sum(0)
        offsets = points - centres[:, some]
        spread = torch.einsum("dai,dbi->iab", weights[:, None] * offsets, offsets)
        # One point may take all the weight if a fit stopped far from its mode.
        roots[some] = torch.linalg.cholesky(spread + 1e-4 * roots[some] @ roots[some].mT)
    return BlockLowRankNormal(layout, mean, roots, stretch[:, None] * mode.covariance.loadings)
