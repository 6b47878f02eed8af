"""Each item: its curve against the observed proportions, and its row of the Q-matrix."""

import numpy as np
import pandas as pd
import torch

from pincvi.data.q.matrix import QMatrix
from pincvi.diagnostics.assessment.examinees import Examinees, Posteriors
from pincvi.statistics import q_review
from pincvi.statistics.expectations import Expectations

_BINS, _BANDS = 6, 3  # of the item's latent response, and of mean mastery


def item_fit(
    people: Examinees, found: Posteriors, model: Expectations, q: QMatrix
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By item: the share right and RMSD. And its curve: by bin of the latent response, the same shares."""
    person, draws = people.answers.person, found.log_mastery.shape[1]
    chance, latent = found.chances, model.ideal(found.products).clamp(0, 1)  # (answer, draw)
    overall = found.log_mastery.exp().mean(-1)
    band = torch.bucketize(
        overall,
        overall.flatten().sort()[0][overall.numel() // _BANDS :: overall.numel() // _BANDS][: _BANDS - 1].contiguous(),
    )
    cell = (latent * _BINS).long().clamp(max=_BINS - 1) * _BANDS + band[person]
    cell += people.answers.item[:, None] * _BINS * _BANDS
    weight = (people.weights[person, None] / draws).expand_as(chance)
    sums = [
        torch.bincount(cell.flatten(), (weight * each).flatten().double(), len(q.items) * _BINS * _BANDS)
        for each in (1, people.right[:, None], chance, latent)
    ]
    count, right, expected, place = torch.stack(sums).view(4, -1, _BINS, _BANDS).cpu().numpy()

    takers = np.where(count.sum((1, 2)), count.sum((1, 2)), np.nan)
    columns = {
        "answered": people.takers.cpu().numpy(),
        "observed": right.sum((1, 2)) / takers,
        "expected": expected.sum((1, 2)) / takers,
        "rmsd": np.sqrt((np.square(right - expected) / count.clip(1e-12)).sum((1, 2)) / takers),
    }
    index = pd.MultiIndex.from_product([q.items, range(1, _BINS + 1)], names=["item", "bin"])
    totals = {"people": count, "latent": place, "observed": right, "expected": expected}
    curves = pd.DataFrame({name: each.sum(2).ravel() for name, each in totals.items()}, index).query("people > 0")
    curves.iloc[:, 1:] = curves.iloc[:, 1:].div(curves["people"], axis=0)
    return pd.DataFrame(columns, q.item_index()), curves


def review(people: Examinees, found: Posteriors, model: Expectations, q: QMatrix) -> tuple[pd.DataFrame, pd.DataFrame]:
    """By item: the best change, and its gain. And the item's discrimination, estimated with no bound at 0."""
    likelihood, slope, error = (
        each.double().cpu().numpy()
        for each in q_review.regress(found.predictors, people.answers, people.weights / found.design_effect)
    )
    taken = (people.takers > 0).cpu().numpy()
    last = (q.needs > 0) & ((q.needs.sum(1, keepdims=True) == 1) | (q.needs.sum(0) == 1))  # of its row or column
    last |= not model.program.declared  # nothing says how a program of one's own would read another row
    last[list(model.program.corners.tables)] = True  # another row would need another table
    gains = np.where(last | ~taken[:, None], -np.inf, likelihood[:, 1:] - likelihood[:, :1])
    best, rows = gains.argmax(1), np.arange(len(gains))
    changes = {
        "change": np.where(q.needs[rows, best], "drop", "add"),
        "attribute": np.array(q.attributes)[best],
        "gain": gains[rows, best],
    }
    direction = float(model.ideal(model.constrained.new_tensor([0, 1])).diff())  # of the product, as mastery rises
    own = {"discrimination": direction * slope[:, 0], "discrimination_se": error[:, 0]}
    changed = pd.DataFrame(changes, q.item_index())[np.isfinite(gains[rows, best])]
    return changed.sort_values("gain", ascending=False), pd.DataFrame(own, q.item_index()).where(np.c_[taken, taken])
