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
    tests, old = (
        _tests(scores, scores.outer, scores.fisher),
        by_item(anchors.of_items(anchors.earlier.mean)[: 2 * len(anchors.rows)]),
    )
    tests[:, :2] = (old + tests[:, :2]).clamp(0, 1) - old  # one step may overshoot what a chance can be
    return tests.masked_fill((~anchors.held | (scores.takers < _MIN_TAKERS))[:, None], torch.nan)


def functioning(terms: SandwichTerms[Any], layout: Layout) -> Tensor:
    """(group, item, 5): each group against all the others. `layout` holds no item, so that drift counts for nothing."""
    scores = [terms.item_scores(layout, [number]) for number in range(len(terms.integrator.members))]
    outer, fisher, takers = (
        torch.stack([getattr(each, name) for each in scores]) for name in ("outer", "fisher", "takers")
    )
    observed, expected = (own - own @ _inverse(own.sum(0)) @ own for own in (outer, fisher))
    tests = torch.stack(list(map(_tests, scores, observed, expected)))
    tests[..., :2].clamp_(-1, 1)
    return tests.masked_fill((torch.minimum(takers, takers.sum(0) - takers) < _MIN_TAKERS)[..., None], torch.nan)


def _tests(scores: ItemScores, observed: Tensor, expected: Tensor) -> Tensor:
    """The information in the test is `observed` by the outer product, and `expected` by Fisher's, if it is sound."""
    score, anchored = scores.score, 0 * scores.variance

    def squared(variance: Tensor) -> Tensor:
        return score.mT @ _inverse(variance) @ score

    # The outer product grows with a difference, and would hide it among the anchors' errors. Fisher's does not.
    if scores.anchored is not None:
        ratio = scores.fisher @ _inverse(scores.outer)
        anchored = ratio @ scores.anchored @ ratio.mT
    # Where slips or guesses are rare and happen to be rarer still, the score seems to vary less than it does.
    understated = (squared(observed) / squared(expected)).nan_to_num(1, 1).clamp(min=1)
    # A step by the observed information falls far short of a large difference, and one by Fisher's does not.
    to_effect = _inverse(scores.fisher) @ scores.outer @ _inverse(scores.left)
    error = (to_effect @ (scores.variance + anchored) @ to_effect.mT).diagonal(dim1=1, dim2=2).sqrt()
    return torch.cat([(to_effect @ score)[..., 0], error, squared(understated * scores.variance + anchored)[..., 0]], 1)


def _inverse(blocks: Tensor) -> Tensor:
    return torch.linalg.pinv(blocks, hermitian=True)
