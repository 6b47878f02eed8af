"""How much sampling whole clusters adds to the variance of a weighted sum over people."""

from torch import Tensor


def design_effect(terms: Tensor, clusters: Tensor) -> Tensor:
    """The variance of the sum of centred `terms` (person, ...) by cluster, over that by person. It is never below 1.

    The ratios along the last axis are averaged, as in the first-order correction of Rao and Scott (1981).
    """
    labels, numbers = clusters.unique(return_inverse=True)
    totals = terms.new_zeros(len(labels), *terms.shape[1:]).index_add_(0, numbers, terms)
    ratios = totals.square().sum(0) / terms.square().sum(0) * (len(labels) / max(len(labels) - 1, 1))
    return ratios.nanmean(-1).nan_to_num(1).clamp(min=1)
