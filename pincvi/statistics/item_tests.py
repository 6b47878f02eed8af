"""Score tests of whether an item's slip and guess differ for some people from what the fit gives it.

A test is a row: the differences in slip and in guess, their standard errors, and a χ² with two degrees of freedom.
"""

from typing import Any

import torch
from torch import Tensor

from pincvi.inference.curvature.sandwich import ItemScores, SandwichTerms
from pincvi.inference.study import Anchors
from pincvi.models.parameters import Layout, by_item

_MIN_TAKERS = 20  # on each side; with fewer there is no test


def drift(terms: SandwichTerms[Any], anchors: Anchors) -> Tensor:
    """(item, 5): this cohort against each held item's old value."""
    scores = terms.item_scores(terms.integrator.layout, range(len(terms.integrator.members)), anchors)
    tests, old = _tests(scores), by_item(anchors.of_items(anchors.earlier.mean))
    tests[:, :2] = (old + tests[:, :2]).clamp(0, 1) - old  # one step may overshoot what a chance can be
    return tests.masked_fill((~anchors.held | (scores.takers < _MIN_TAKERS))[:, None], torch.nan)


def functioning(terms: SandwichTerms[Any], layout: Layout) -> Tensor:
    """(group, item, 5): each group against all the others. `layout` holds no item, so that drift counts for nothing."""
    scores = [terms.item_scores(layout, [number]) for number in range(len(terms.integrator.members))]
    tests, takers = torch.stack(list(map(_tests, scores))), torch.stack([each.takers for each in scores])
    tests[..., :2].clamp_(-1, 1)
    return tests.masked_fill((torch.minimum(takers, takers.sum(0) - takers) < _MIN_TAKERS)[..., None], torch.nan)


def _tests(scores: ItemScores) -> Tensor:
    score, variance = scores.score, scores.variance
    # A step by the observed information falls far short of a large difference, and one by Fisher's does not.
    to_effect = _inverse(scores.fisher) @ scores.outer @ _inverse(scores.left)
    error = (to_effect @ variance @ to_effect.mT).diagonal(dim1=1, dim2=2).sqrt()
    return torch.cat([(to_effect @ score)[..., 0], error, (score.mT @ _inverse(variance) @ score)[..., 0]], 1)


def _inverse(blocks: Tensor) -> Tensor:
    return torch.linalg.pinv(blocks, hermitian=True)
