"""Pairs of items: whether they go together as the model expects."""

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from pincvi.diagnostics.assessment.examinees import Examinees, Posteriors
from pincvi.statistics.expectations import Expectations

_MIN_TOGETHER, _MIN_EXPECTED = 10, 5
_MEASURED_PAIRS = 256
_POPULATION_DRAWS = 2**17


def pair_table(
    people: Examinees, found: Posteriors, model: Expectations, items: tuple[str, ...], rng: np.random.Generator
) -> pd.DataFrame:
    """A row for every pair, with NaN where it was too seldom given together or an answer never varies."""
    signs, weights = people.signs.double(), people.weights.double()
    given, right = signs.abs(), (signs > 0).double()
    together = given.T @ given
    effective = ((given.T * weights) @ given).square() / ((given.T * weights.square()) @ given)
    observed = _correlation(right, given, weights, binary=True).masked_fill(together < _MIN_TOGETHER, torch.nan)
    chance, shares = _population(model, rng)
    expected = _correlation(chance, torch.ones_like(chance), shares, binary=True)
    if not given.all():
        # Those who took both items need not be typical. Their posteriors, beside everyone's, show how they differ.
        draws = found.log_mastery.shape[1]
        own, each = (
            found.chances.flatten(0, 1).double(),
            weights.repeat_interleave(draws),
        )
        expected += _correlation(own, given.repeat_interleave(draws, 0), each, binary=True)
        expected -= _correlation(own, torch.ones_like(own), each, binary=True)
    q3 = _correlation(right - found.chance, given, weights, binary=False).masked_fill(observed.isnan(), torch.nan)
    z = (observed - expected) / _standard_error(
        expected, shares @ chance / shares.sum(), effective / _design_effect(people, observed)
    )

    first, second = np.triu_indices(len(items), 1)
    squares = {
        "together": together.long(),
        "observed": observed,
        "expected": expected,
        "residual": observed - expected,
        "q3": q3,
        "z": z,
    }
    index = pd.MultiIndex([items, items], [first, second], names=["item", "other"])
    table = pd.DataFrame({name: square.cpu().numpy()[first, second] for name, square in squares.items()}, index)
    return table.assign(adjusted_p=np.minimum(2 * stats.norm.sf(table["z"].abs()) * table["z"].count(), 1))


def _design_effect(people: Examinees, observed: Tensor) -> float:
    """Of any clusters on the correlations, from the influence functions of a few hundred evenly spread pairs."""
    if people.clusters is None or not len(pairs := (~observed.isnan()).triu(1).nonzero()):
        return 1.0
    first, second = pairs[:: -(-len(pairs) // _MEASURED_PAIRS)].T
    given, right = people.signs.abs(), (people.signs > 0).float()
    share = people.mean(right) / people.mean(given)
    one, other = (((right - share) / (share * (1 - share)).sqrt())[:, items] for items in (first, second))
    influence = one * other - observed[first, second] * (one.square() + other.square()) / 2
    return people.design_effect(influence * given[:, first] * given[:, second])


def _standard_error(phi: Tensor, share: Tensor, people: Tensor) -> Tensor:
    """Yule's, of the correlations `phi` of items with those shares right. NaN where a cell expects too few people."""
    spread = (share * (1 - share)).sqrt()
    skew, covariance = (2 * share - 1) / spread, phi * spread.outer(spread)
    variance = 1 - phi**2 + (phi + phi**3 / 2) * skew.outer(skew) - 0.75 * phi**2 * (skew[:, None] ** 2 + skew**2)
    mixed = share.outer(1 - share) - covariance
    cells = torch.stack([share.outer(share) + covariance, (1 - share).outer(1 - share) + covariance, mixed, mixed.T])
    return (variance / people).sqrt().masked_fill(cells.amin(0) * people < _MIN_EXPECTED, torch.nan)


def _population(model: Expectations, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Chances (node, item) and shares (node,)."""
    program = model.program
    if program.declared and (program.population.binary or program.latent_size == 1):
        log_mastery, log_shares = (each[0] for each in model.grid.nodes(model.constrained[None]))
        return model.chance(model.product(log_mastery)).double(), log_shares.exp()
    chances = model.chances(min(_POPULATION_DRAWS, 2**23 // program.items), rng).double()
    return chances, torch.ones_like(chances[:, 0])


def _correlation(values: Tensor, given: Tensor, weights: Tensor, *, binary: bool) -> Tensor:
    """(item, item), each over the rows that have both. With `binary`, the values are chances of independent 1s."""
    values = values * given
    weighted = values.T * weights
    total = (given.T * weights) @ given
    mean = weighted @ given / total  # of the row's item
    variance = (mean if binary else (weighted * values.T) @ given / total) - mean.square()
    scale = (variance * variance.T).masked_fill(torch.minimum(variance, variance.T) < 1e-9, torch.nan).sqrt()
    return (weighted @ values / total - mean * mean.T) / scale
