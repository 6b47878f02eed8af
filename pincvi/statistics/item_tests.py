"""Score tests of whether an item's slip and guess differ for some people from what the fit gives it.

A test is a row: the differences in slip and in guess, their standard errors, and a χ² with two degrees of freedom.
"""

import torch
from torch import Tensor

from pincvi.inference.curvature.sandwich import GroupSums, SandwichTerms
from pincvi.models.parameters import Layout

_MIN_TAKERS = 20  # on each side; with fewer there is no test


def drift(spread: SandwichTerms, layout: Layout, anchors: Tensor) -> Tensor:
    """(item, 5): this cohort against each held item's old value, whose draws are `anchors` (draw, 2 × item)."""
    assert layout.held is not None
    errors = (anchors - layout.held).nan_to_num(0) / len(anchors) ** 0.5
    tests = _tests(spread, _refit(spread, layout), spread.groups, errors)
    old = layout.held.view(2, -1).T
    tests[:, :2] = (old + tests[:, :2]).clamp(0, 1) - old  # one step may overshoot what a chance can be
    takers = torch.stack([group.takers for group in spread.groups]).sum(0)
    return tests.masked_fill((layout.held[: layout.items].isnan() | (takers < _MIN_TAKERS))[:, None], torch.nan)


def functioning(spread: SandwichTerms, layout: Layout) -> Tensor:
    """(group, item, 5): each group against all the others. `layout` holds no item, so that drift counts for nothing."""
    refit, takers = _refit(spread, layout), torch.stack([group.takers for group in spread.groups])
    tests = torch.stack([_tests(spread, refit, [group], None) for group in spread.groups])
    tests[..., :2].clamp_(-1, 1)
    return tests.masked_fill((torch.minimum(takers, takers.sum(0) - takers) < _MIN_TAKERS)[..., None], torch.nan)


def _refit(spread: SandwichTerms, layout: Layout) -> tuple[Tensor, Tensor]:
    """The constrained covariance of what `layout` leaves free, and the step that would take it to its mode."""
    unconstrained = layout.unconstrained(spread.constrained).requires_grad_()
    constrained, log_prior = layout.constrained_and_log_prior(unconstrained)
    (gradient,) = torch.autograd.grad(log_prior + constrained @ spread.quadratic.slope, unconstrained)
    root, constrained_root = spread.roots(layout, unconstrained.detach())
    return constrained_root @ constrained_root.T, constrained_root @ (gradient @ root)


def _tests(
    spread: SandwichTerms, refit: tuple[Tensor, Tensor], tested: list[GroupSums], errors: Tensor | None
) -> Tensor:
    covariance, step = refit
    items, own = slice(2 * len(tested[0].fisher)), spread.of(tested)
    outer = own.information[items]
    absorbed = outer @ covariance  # of a gradient in each item, by the free parameters
    score = own.slope[items] - outer @ step
    coefficients = [-absorbed[:, group.columns] for group in spread.groups]
    for each, group in zip(coefficients, spread.groups, strict=True):
        each.diagonal().add_(float(any(group is other for other in tested)))
    variance = spread.variance(coefficients)
    if errors is not None:
        carried = (outer[:, items] - absorbed @ spread.quadratic.information[:, items]) @ errors.T
        variance = variance + carried @ carried.T

    score, variance = score.view(2, -1).T[..., None], _blocks(variance)
    # A step by the observed information falls far short of a large difference, and one by Fisher's does not.
    fisher = torch.stack([group.fisher for group in tested]).sum(0)
    to_effect = _inverse(fisher) @ _blocks(outer[:, items]) @ _inverse(_blocks(outer[:, items] - absorbed @ outer.T))
    error = (to_effect @ variance @ to_effect.mT).diagonal(dim1=1, dim2=2).sqrt()
    return torch.cat([(to_effect @ score)[..., 0], error, (score.mT @ _inverse(variance) @ score)[..., 0]], 1)


def _blocks(square: Tensor) -> Tensor:
    """(2 × item, 2 × item) -> (item, 2, 2)."""
    return square.reshape(2, len(square) // 2, 2, -1).diagonal(dim1=1, dim2=3).permute(2, 0, 1)


def _inverse(blocks: Tensor) -> Tensor:
    return torch.linalg.pinv(blocks, hermitian=True)
