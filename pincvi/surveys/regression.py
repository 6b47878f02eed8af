"""Latent regression: how mastery goes with people's covariates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from pincvi.calibration import options
from pincvi.calibration.examinees import Examinees, estimating
from pincvi.calibration.plausible import quantities
from pincvi.calibration.result import Fit, require_fit
from pincvi.data.formats.memory import TableLike
from pincvi.data.responses.covariates import Covariates, CovariatesLike
from pincvi.data.responses.design_matrix import DesignMatrix
from pincvi.data.responses.persons import Column
from pincvi.data.source import option
from pincvi.errors import InputError
from pincvi.statistics.populations.estimation import Estimate, Statistic
from pincvi.statistics.populations.held_items import affordable_draws, item_draws
from pincvi.surveys.leverage import cluster_corrections
from pincvi.surveys.replication import CALIBRATION_DRAWS, Replication

# People whose covariates stand for all: in the standard errors, and in the averages, which they give to about 0.3%.
_TYPICAL, _AVERAGED = 2**9, 2**13


@estimating
def regress(
    fit: Fit,
    responses: TableLike,
    *,
    covariates: CovariatesLike,
    categorical: Sequence[str] = (),
    weights: Column | None = None,
    counts: Column | None = None,
    cluster: Column | None = None,
    jackknife: tuple[Column, Column] | None = None,
    replicates: Sequence[Column] | pd.DataFrame | None = None,
    replicate_factor: float | None = None,
    persons: TableLike | None = None,
    seed: int = 0,
    allow_subset: bool = False,
) -> pd.DataFrame:
    """Regresses mastery on people's covariates, allowing for the error in measuring it.

    A regression of scores gives slopes that are too small, since scores are shrunk. This latent regression is fitted to
    the answers themselves, with the items held. Its standard errors include the calibration's error.

    Args:
        fit: The fit whose items are held.
        responses: The responses of any people, as in :meth:`Fit.score <pincvi.Fit.score>`.
        covariates: A list of columns' names, or a DataFrame by person id, or a mapping from names to columns that are
            given as in :func:`~pincvi.fit`. A column of numbers gives one term. A column of labels gives a term for
            each level but the reference, which is its first category in pandas, or else the first in order of label.
        categorical: The names of covariates whose numbers are labels, such as codes of regions.
        weights: Each person's sampling weight.
        counts: How many people each row stands for.
        cluster: As in :func:`~pincvi.summarise`.
        jackknife: As in :func:`~pincvi.summarise`.
        replicates: As in :func:`~pincvi.summarise`.
        replicate_factor: As in :func:`~pincvi.summarise`.
        persons: A table by person id that holds the columns named.
        seed: The seed of the integration, which moves an estimate by a small part of its standard error.
        allow_subset: As in :meth:`Fit.score <pincvi.Fit.score>`.

    Returns:
        A table by attribute and term, in which a level is named as in ``sector[private]``. Each figure is for one unit
        of the term, with the other covariates held. ``effect`` is on the model's scale, which is the probit of mastery,
        or the log odds of binary mastery. ``se`` is its standard error, and ``p`` tests that it is 0.
        ``mastery_change`` is the change in mastery itself, averaged over the people, and ``mastery_se`` is its standard
        error. Under "ho-pinc" there are also rows for ``theta``, in its own units.

    Examples:
        >>> table = pincvi.regress(fit, responses, covariates=["ses", "room"], persons=persons, cluster="school")
        >>> list(table)
        ['effect', 'se', 'p', 'mastery_change', 'mastery_se']
    """
    contents, replication = require_fit(fit)._contents, Replication(cluster, jackknife, replicates, replicate_factor)
    conditioning, rng = Covariates(covariates, categorical), options.generator(seed)
    if not conditioning.names:
        raise InputError(f"A regression needs a covariate. Name one with {option('covariates')}.")
    known = contents.design.counted(
        {"weight": weights, "count": counts} | replication.roles | conditioning.sources, persons
    )
    examinees, calibration = Examinees.read(fit, responses, known, conditioning, allow_subset), contents.calibration
    items = item_draws(calibration, affordable_draws([calibration], CALIBRATION_DRAWS), rng)
    estimate, design = examinees.together(examinees.held(calibration), items, rng), examinees.design
    assert design is not None
    effects = Statistic.joined([_effects(estimate, design, number) for number in range(len(design.terms))])
    size = len(quantities(fit))
    factor, by_term = (np.ones(len(design.terms)), None) if cluster is None else cluster_corrections(examinees)
    found = replication.estimates([effects], examinees, rng, factor.repeat(2 * size))
    degrees = found.degrees if by_term is None else np.tile(by_term, size)
    (effect, change), (se, change_se) = (
        each.reshape(len(design.terms), 2, -1).transpose(1, 2, 0).reshape(2, -1) for each in (found.value, found.se)
    )
    columns = {"effect": effect, "se": se, "p": 2 * stats.t.sf(np.abs(effect / se), degrees)}
    index = pd.MultiIndex.from_product(
        [quantities(fit), [term.name for term in design.terms]], names=["attribute", "term"]
    )
    return pd.DataFrame(columns | {"mastery_change": change, "mastery_se": change_se}, index)


def _effects(estimate: Estimate, design: DesignMatrix, number: int) -> Statistic:
    """One term's average marginal effects: on the model's scale for each quantity, and then on each quantity itself."""
    held, some = estimate.held, estimate.some[:: -(-len(estimate.some) // _AVERAGED)]
    assert some.covariates is not None
    contrast, distance = design.contrast(number, some.covariates.cpu().numpy())
    terms, weights = torch.as_tensor(contrast, device=some.weights.device), some.weights.double()

    def average(people: slice, at: Tensor) -> Tensor:
        values = held.values(at, terms[:, people].flatten(0, 1))
        low, high = torch.cat(held.predictors_and_means(values), 1).chunk(2)
        return weights[people] @ (high - low) / (weights[people].sum() * distance)

    typical = estimate.of(partial(average, slice(None, None, -(-len(some) // _TYPICAL))))
    return replace(typical, value=average(slice(None), estimate.mode))
