"""Posterior predictive checks: the same items, answered by new people under draws of the parameters."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pincvi.diagnostics.assessment.examinees import Examinees
from pincvi.statistics.expectations import Expectations

REPLICATIONS = 100


@dataclass(frozen=True)
class Predictive:
    totals: pd.DataFrame  # by total score: the share observed, and the replications' mean and central 95%
    totals_p: float
    odds: dict[str, np.ndarray]  # by pair: the log odds ratio, its mean over the replications, and the share above it


def predictive(people: Examinees, model: Expectations, draws: Tensor, rng: np.random.Generator) -> Predictive:
    total, every_row = (people.signs > 0).sum(1, keepdim=True), torch.arange(len(people.weights), device=draws.device)
    observed, odds = _summariser(people.signs.abs(), people.weights)(people.signs > 0)
    # The replications have no clusters, so they get as few people as the clustered sample is worth.
    effect = people.design_effect((total == total.unique()).float())
    rows = (every_row[: max(int(len(every_row) / effect), 2)] * effect).long().clamp(max=len(every_row) - 1)
    given = people.signs[rows].abs()
    summary = _summariser(given, people.weights[rows])
    shares, mean_odds, above = [], torch.zeros_like(odds), torch.zeros_like(odds)
    for constrained in draws:
        replicated, ratios = summary(model.simulate(len(given), rng, constrained))
        shares.append(replicated)
        mean_odds += ratios / len(draws)
        above += ((ratios - odds).sign() + 1) / (2 * len(draws))

    every = torch.stack([observed, *shares]).double().cpu().numpy()[:, : int(people.signs.abs().sum(1).max()) + 1]
    # Pearson's χ² from the mean of all, in which the data and the replications play the same part.
    distances = (np.square(every - every.mean(0)) / every.mean(0).clip(1 / len(given))).sum(1)
    lower, upper = np.quantile(every[1:], [0.025, 0.975], axis=0)
    totals = pd.DataFrame({"observed": every[0], "expected": every[1:].mean(0), "lower": lower, "upper": upper})
    columns = {"log_odds_ratio": odds, "expected_log_odds_ratio": mean_odds, "odds_ratio_p": above}
    return Predictive(
        totals.rename_axis("total"),
        float((distances >= distances[0]).mean()),
        {name: column.double().cpu().numpy() for name, column in columns.items()},
    )


def _summariser(given: Tensor, weights: Tensor) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """A function from right answers (person, item) to each total score's share and each pair's log odds ratio."""
    first, second = torch.triu_indices(given.shape[1], given.shape[1], 1, device=given.device)
    both, complete = (given.T * weights) @ given, bool(given.all())

    def summary(answers: Tensor) -> tuple[Tensor, Tensor]:
        right = answers * given
        weighted = right.T * weights
        together = weighted @ right
        alone = (together.diagonal()[:, None] if complete else weighted @ given) - together
        cells = torch.stack([together, both - together - alone - alone.T, alone, alone.T])[:, first, second]
        cells = (cells.clamp(min=0) + 0.5).log()
        shares = weights.new_zeros(given.shape[1] + 1).index_add_(0, right.sum(1).long(), weights) / weights.sum()
        return shares, cells[:2].sum(0) - cells[2:].sum(0)

    return summary
