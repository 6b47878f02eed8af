"""Pairs of items: whether they go together as the model expects."""

from functools import reduce

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from pincvi.diagnostics.assessment.examinees import MEASURED, Examinees, Posteriors
from pincvi.statistics.expectations import Expectations
from pincvi.statistics.pair_sums import Pairs

_MIN_EXPECTED = 5
_POPULATION_DRAWS = 2**17


def pair_table(
    people: Examinees,
    pairs: Pairs,
    found: Posteriors,
    model: Expectations,
    items: tuple[str, ...],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A row for each of the `pairs`, with NaN where an answer never varies."""
    weights, residual = people.weights.double(), (people.right - found.chance).double()
    values = torch.stack([torch.ones_like(residual), people.right, residual, residual.square()], 1)
    (total, _, _), *sums = pairs.sums(values, weights)
    effective = total.square() / next(pairs.sums(values[:, :1], weights.square()))[0]
    right, residuals, squares = (each / total for each in sums)
    observed = _phi(right)[2]
    q3 = _correlation(residuals, squares[:2]).masked_fill(observed.isnan(), torch.nan)
    *shares, expected = _expected(people, pairs, found, model, total, rng)
    error = _standard_error(expected, torch.stack(shares), effective / _design_effect(people, pairs, observed))
    columns = {
        "together": pairs.together,
        "observed": observed,
        "expected": expected,
        "residual": observed - expected,
        "q3": q3,
        "z": (observed - expected) / error,
    }
    index = pd.MultiIndex([items, items], [pairs.first.cpu(), pairs.second.cpu()], names=["item", "other"])
    table = pd.DataFrame({name: column.cpu().numpy() for name, column in columns.items()}, index)
    return table.assign(adjusted_p=np.minimum(2 * stats.norm.sf(table["z"].abs()) * table["z"].count(), 1))


def _expected(
    people: Examinees, pairs: Pairs, found: Posteriors, model: Expectations, total: Tensor, rng: np.random.Generator
) -> Tensor:
    """The `_phi` that the model expects. Those who took both items need not be typical, so their posteriors count.

    In a bank it is that of their plausible values. On a form it is the population's, plus how far theirs differs
    from that of everyone's plausible values.
    """
    draws, weights = found.chances.shape[1], people.weights.double()

    def of_takers() -> Tensor:
        return _phi(reduce(torch.add, pairs.sums(found.chances.double(), weights)) / (draws * total))

    def of_rows(chances: Tensor, shares: Tensor) -> Tensor:
        weighted = chances.T * (shares / shares.sum())
        mean = weighted.sum(1)
        return _phi(
            torch.stack([mean[pairs.first], mean[pairs.second], (weighted @ chances)[pairs.first, pairs.second]])
        )

    if not model.form:
        return of_takers()
    expected = of_rows(*_population(model, rng))
    if len(people.right) == len(weights) * model.program.items:
        return expected
    return expected + of_takers() - of_rows(found.all_chances.double(), weights.repeat_interleave(draws))


def _design_effect(people: Examinees, pairs: Pairs, observed: Tensor) -> float:
    """Of any clusters on the correlations, from the influence functions of a few hundred evenly spread pairs."""
    if people.clusters is None or not len(usable := (~observed.isnan()).nonzero()[:, 0]):
        return 1.0
    chosen = usable[:: -(-len(usable) // MEASURED)]
    signs = people.columns(people.answers.signs, torch.cat([pairs.first[chosen], pairs.second[chosen]]))
    given, right = signs.abs(), (signs > 0).float()
    share = people.mean(right) / people.mean(given)
    one, other = ((right - share) / (share * (1 - share)).sqrt()).chunk(2, 1)
    influence = one * other - observed[chosen] * (one.square() + other.square()) / 2
    return people.design_effect(influence * torch.mul(*given.chunk(2, 1)))


def _standard_error(phi: Tensor, shares: Tensor, people: Tensor) -> Tensor:
    """Yule's, of correlations `phi` of items with those `shares` (2, pair). NaN where a cell expects too few people."""
    spread = (shares * (1 - shares)).sqrt()
    skew, covariance = (2 * shares - 1) / spread, phi * spread.prod(0)
    variance = 1 - phi**2 + (phi + phi**3 / 2) * skew.prod(0) - 0.75 * phi**2 * skew.square().sum(0)
    same, mixed = torch.minimum(shares.prod(0), (1 - shares).prod(0)), (shares * (1 - shares.flip(0))).amin(0)
    rarest = torch.minimum(same + covariance, mixed - covariance)
    return (variance / people).sqrt().masked_fill(rarest * people < _MIN_EXPECTED, torch.nan)


def _population(model: Expectations, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Chances (node, item) and shares (node,)."""
    program = model.program
    if program.declared and (program.population.binary or program.latent_size == 1):
        log_mastery, log_shares = (each[0] for each in model.grid.nodes(model.constrained[None]))
        return model.curves().at(model.product(log_mastery)).double(), log_shares.exp()
    chances = model.chances(min(_POPULATION_DRAWS, 2**23 // program.items), rng).double()
    return chances, torch.ones_like(chances[:, 0])


def _phi(means: Tensor) -> Tensor:
    """The two shares right and their correlation (3, pair), from the `means` of answers or of their chances."""
    return torch.cat([means[:2], _correlation(means, means[:2])[None]])


def _correlation(means: Tensor, squares: Tensor) -> Tensor:
    """From the means (3, pair) of two values and of their product, and the means (2, pair) of their squares."""
    variance = squares - means[:2].square()
    return (means[2] - means[:2].prod(0)) / variance.masked_fill(variance < 1e-9, torch.nan).prod(0).sqrt()
