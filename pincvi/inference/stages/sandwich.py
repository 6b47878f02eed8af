"""From draws of a posterior that takes people as independent and anchors as known, to draws that do neither."""

import torch
from torch import Tensor

from pincvi.inference.curvature.sandwich import SandwichTerms
from pincvi.models.parameters import Layout


def adjusted(layout: Layout, draws: Tensor, spread: SandwichTerms, anchors: Tensor | None, *, sandwich: bool) -> Tensor:
    """Constrained `draws` (draw, parameter), moved on the unconstrained scale of `layout`.

    With B the outer product of people's gradients plus the prior's curvature, and J their variance over samples plus
    the same, the `sandwich` stretches the draws by the map that turns B⁻¹ into B⁻¹ J B⁻¹. Equal weights change nothing.

    `anchors` (draw, 2 × item) are draws of the held items. Each moves the rest as a refit would, to first order.
    """
    unconstrained = layout.unconstrained(draws)
    centre, outer = unconstrained.mean(0), spread.quadratic.information
    root, constrained_root = spread.roots(layout, centre)
    if sandwich:
        excess = spread.variance([constrained_root[group.columns].T for group in spread.groups])
        values, vectors = torch.linalg.eigh(excess - constrained_root.T @ outer @ constrained_root)
        stretch = root @ (vectors * (1 + values).clamp(min=0).sqrt()) @ vectors.T
        unconstrained = centre + torch.linalg.solve(root, (unconstrained - centre).T).T @ stretch.T
    if anchors is None or layout.held is None:
        return layout.constrained(unconstrained)
    items = slice(2 * layout.items)
    constrained = layout.constrained(
        unconstrained - (anchors - layout.held).nan_to_num(0) @ outer[items] @ constrained_root @ root.T
    )
    constrained[:, items] = torch.where(layout.held.isnan(), constrained[:, items], anchors)
    return constrained
