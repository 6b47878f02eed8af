"""The posterior of some items' slip and guess, each given the frozen parameters of the others."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pincvi.data.signs import Signs, as_dense
from pincvi.inference.study import DRAWS
from pincvi.models.items.priors import ItemPriors
from pincvi.numerics.design_effects import design_effect
from pincvi.scoring.calibrated import Calibration
from pincvi.statistics.expectations import Expectations, expectations
from pincvi.statistics.frozen.ideals import ideals

MAX_ITEMS = 1000  # at once
MIN_TAKERS = 30
MIN_DISCRIMINATION = 0.15  # 1 − slip − guess, of an item that is of any use
_SETS = 2048
_BINS = 256  # of the ideal response
_AT_ONCE = 2**13  # people
_SIDE, _ZOOMS = 64, 5  # of the grid over an item's two parameters
_NEGLIGIBLE = 15.0  # nats below the peak
_DOUBT_DRAWS, _DOUBT_PEOPLE = 16, 2048
_PRIOR_PRECISION = 12.0  # that of a uniform
_EDGE = 1e-6


@torch.no_grad()
def item_draws(
    calibration: Calibration,
    frozen: Signs,
    answers: Signs,
    needs: Tensor,
    priors: ItemPriors,
    rng: np.random.Generator,
    weights: NDArray[np.float64] | None = None,
    groups: NDArray[np.int64] | None = None,
    clusters: NDArray[np.int64] | None = None,
) -> Tensor:
    """Draws (draw, slip or guess, item), from people's `answers` to the items and their `frozen` ones to the rest."""
    scorer, order, (program, mean, posterior) = calibration.scorer, rng.permutation(frozen.shape[0]), calibration.own
    model, weights = expectations(scorer, program, mean, _SETS), np.ones(len(order)) if weights is None else weights
    sums, kept = mean.new_zeros(4, len(needs), _BINS), []
    for own, members in [(model, order)] if groups is None else _by_group(calibration, order, groups):
        for some in np.array_split(members, -(-len(members) // _AT_ONCE)):
            sums += _binned(ideal := ideals(own, frozen[some], needs), answers[some], weights[some])
            kept += [] if clusters is None else [(some, ideal.float())]
    sums = sums[:3] * (sums[:2].sum((0, 2)) / sums[3].sum(1))[:, None]  # Kish's effective number of takers

    def posterior_draws() -> Tensor:
        return torch.stack([_on_grid(own, priors.of([item]), rng) for item, own in enumerate(sums.unbind(1))], 2)

    draws = posterior_draws()
    if clusters is not None:
        people, ideal = np.concatenate([some for some, _ in kept]), torch.cat([each for _, each in kept])
        sums /= _cluster_effects(draws.mean(0), ideal, answers[people], weights[people], clusters[people])[:, None]
        draws = posterior_draws()
    if not model.form:  # each taker answered other frozen items, so their errors average out
        return draws

    # The frozen parameters are uncertain, and each draw of them would have given other estimates.
    few, takers, shifts = frozen[order[:_DOUBT_PEOPLE]], sums[:2].sum((0, 2)), []
    centre = ideals(model, few, needs)
    for constrained in posterior.sample(2 * _DOUBT_DRAWS, rng)[::2]:
        other = ideals(expectations(scorer, program, constrained, _SETS), few, needs)
        shifts.append(_shift(draws.mean(0), centre, other, takers))
    mixing = draws.new_tensor(rng.standard_normal((DRAWS // 2, len(shifts)))) / len(shifts) ** 0.5
    slip, guess = (draws + torch.tensordot(torch.cat([mixing, -mixing]), torch.stack(shifts), 1)).unbind(1)
    slip = _reflected(slip)
    return torch.stack([slip, _reflected(guess / (1 - slip)) * (1 - slip)], 1)


def _by_group(
    calibration: Calibration, people: NDArray[np.int64], groups: NDArray[np.int64]
) -> Iterator[tuple[Expectations, NDArray[np.int64]]]:
    study = calibration.study
    assert study is not None
    for number in np.unique(groups):
        program, mean = study.joint.members[number], study.mean[study.joint.columns[number]]
        yield expectations(calibration.scorer, program, mean, _SETS), people[groups[people] == number]


def _cluster_effects(
    mean: Tensor, ideal: Tensor, answers: Signs, weights: NDArray[np.float64], clusters: NDArray[np.int64]
) -> Tensor:
    """Each item's design effect, from people's gradients in its slip and guess at their `mean` (2, item)."""
    (slip, guess), signs = mean.float(), ideal.new_tensor(as_dense(answers))
    slopes = (
        signs
        / ((signs < 1).float() + signs * (guess + (1 - slip - guess) * ideal))
        * ideal.new_tensor(weights)[:, None]
    )
    return design_effect(
        slopes[..., None] * torch.stack([-ideal, 1 - ideal], -1), torch.as_tensor(clusters, device=ideal.device)
    )


def _binned(ideal: Tensor, answers: Signs, weights: NDArray[np.float64]) -> Tensor:
    """(sum, item, bin): the weighted sums of right answers, wrong ones, takers' ideals and takers' weights."""
    signs, weight, items = ideal.new_tensor(as_dense(answers)), ideal.new_tensor(weights)[:, None], ideal.shape[1]
    bins = (ideal * _BINS).long().clamp(0, _BINS - 1) + _BINS * torch.arange(items, device=ideal.device)
    terms = weight * torch.stack([signs > 0, signs < 0, ideal * signs.abs(), weight * signs.abs()])
    return ideal.new_zeros(4, items * _BINS).index_add_(1, bins.flatten(), terms.flatten(1)).view(4, items, _BINS)


def _on_grid(sums: Tensor, priors: ItemPriors, rng: np.random.Generator) -> Tensor:
    """One item's draws (draw, slip or guess), given by bin the `sums` of its right answers, wrong ones and ideals."""
    right, wrong, total = sums
    filled = right + wrong > 0
    right, wrong, ideal = right[filled], wrong[filled], (total / (right + wrong))[filled]
    steps = (torch.arange(_SIDE, dtype=ideal.dtype, device=ideal.device) + 0.5) / _SIDE
    square, low, high = torch.cartesian_prod(steps, steps), ideal.new_zeros(2), ideal.new_ones(2)
    for _ in range(_ZOOMS):
        points, cell = low + (high - low) * square, (high - low) / _SIDE
        slip, share = points.split(1, 1)
        guess = share * (1 - slip)
        chance = guess + (1 - slip - guess) * ideal
        log_prior = priors.sites(ideal.new_ones(1))["slip"].log_prob(slip) + priors.log_factor(slip, share)
        log_density = chance.log() @ right + (-chance).log1p() @ wrong + log_prior
        likely = points[log_density > log_density.max() - _NEGLIGIBLE]
        low, high = (likely.amin(0) - 2 * cell).clamp(min=0), (likely.amax(0) + 2 * cell).clamp(max=1)
    levels = ideal.new_tensor((rng.permutation(DRAWS) + 0.5) / DRAWS)
    chosen = points[torch.searchsorted(log_density.softmax(0).cumsum(0), levels)]
    slip, share = (chosen + cell * ideal.new_tensor(rng.random((DRAWS, 2)) - 0.5)).clamp(_EDGE, 1 - _EDGE).T
    return torch.stack([slip, share * (1 - slip)], 1)


def _shift(mean: Tensor, ideal: Tensor, other: Tensor, takers: Tensor) -> Tensor:
    """How the estimates `mean` (slip or guess, item) move if the `other` ideals (person, item) are used instead."""
    slip, guess = mean
    chance, change = guess + (1 - slip - guess) * ideal, (1 - slip - guess) * (ideal - other)
    slopes = torch.stack([-other, 1 - other])
    weighted = slopes * (takers / len(ideal) / (chance * (1 - chance)))
    information = torch.einsum("api,bpi->iab", weighted, slopes) + _PRIOR_PRECISION * mean.new_ones(2).diag()
    return torch.linalg.solve(information, (weighted * change).sum(1).T[..., None])[..., 0].T


def _reflected(values: Tensor) -> Tensor:
    return (1 - (1 - values.abs()).abs()).clamp(_EDGE, 1 - _EDGE)
