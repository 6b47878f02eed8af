"""From draws of a posterior that takes people as independent and anchors as known, to draws that do neither."""

import torch
from torch import Tensor

from pincvi.inference.studies.spread import Spread
from pincvi.models.parameters import Layout


def adjusted(layout: Layout, draws: Tensor, spread: Spread, anchors: Tensor | None, *, sandwich: bool) -> Tensor:
    """Natural `draws` (draw, parameter), moved on the unconstrained scale of `layout`.

    With B the outer product of people's gradients plus the prior's curvature, and J their variance over samples plus
    the same, the `sandwich` stretches the draws by the map that turns B⁻¹ into B⁻¹ J B⁻¹. Equal weights change nothing.

    `anchors` (draw, 2 × item) are draws of the held items. Each moves the rest as a refit would, to first order.
    """
    position = layout.position(draws)
    centre, outer = position.mean(0), spread.quadratic.information
    root, natural_root = spread.roots(layout, centre)
    if sandwich:
        excess = spread.variance([natural_root[group.columns].T for group in spread.groups])
        values, vectors = torch.linalg.eigh(excess - natural_root.T @ outer @ natural_root)
        stretch = root @ (vectors * (1 + values).clamp(min=0).sqrt()) @ vectors.T
        position = centre + torch.linalg.solve(root, (position - centre).T).T @ stretch.T
    if anchors is None or layout.held is None:
        return layout.natural(position)
    items = slice(2 * layout.items)
    natural = layout.natural(position - (anchors - layout.held).nan_to_num(0) @ outer[items] @ natural_root @ root.T)
    natural[:, items] = torch.where(layout.held.isnan(), natural[:, items], anchors)
    return natural
