"""From tables of responses to labelled scores."""

from collections.abc import Iterator

import numpy as np
import torch

from pincvi.calibration.by_group import Arrays, for_each_group, group_numbers, group_scorer
from pincvi.calibration.scores import Scores
from pincvi.calibration.storage import Contents
from pincvi.data.batch import Responses
from pincvi.data.coding import Coder
from pincvi.data.persons import Facts, Persons
from pincvi.data.responses import Reader
from pincvi.data.signs import Signs, as_dense
from pincvi.data.tables import TableLike
from pincvi.errors import InputError
from pincvi.inference.person_fit import PersonFit
from pincvi.inference.scorer import Scorer
from pincvi.inference.team import Team

Batch = tuple[Responses, Facts]

_JUDGED = 2**14  # people whose responses are written out in full at once
_SUBSET_REMEDY = (
    "Add the column, or allow a subset of the calibrated items (allow_subset=True, or --allow-subset) so that "
    "the others count as missing."
)


def reader(contents: Contents, persons: Persons, allow_subset: bool, purpose: str = "scoring") -> Reader:
    spare, coder = (*contents.design.spare, *persons.names.values()), Coder(contents.coding, purpose)
    return Reader(contents.q, "the calibrated model", None if allow_subset else _SUBSET_REMEDY, spare, coder)


def batches(contents: Contents, responses: TableLike, persons: Persons, allow_subset: bool) -> Iterator[Batch]:
    return persons.attach(reader(contents, persons, allow_subset).batches(responses))


def score(contents: Contents, batch: Batch, method: str, judge: PersonFit | None = None) -> Scores:
    return _label(contents, batch[0], method, _estimate(contents, *batch, slice(None), method, judge), judge)


def score_shares(
    contents: Contents, every: Iterator[Batch], method: str, team: Team, judge: PersonFit | None
) -> Iterator[Scores]:
    """Each process scores a share of each batch, and the first yields them all."""
    for batch, facts in every:
        if not team.agree(f"{len(batch.people)} {batch.people[0]} {batch.people[-1]} {method}"):
            raise InputError("The processes have read different data. Give them all the same files and options.")
        share = team.share(len(batch.people))
        own = _estimate(contents, batch, facts, share, method, judge) if share.stop > share.start else []
        if shares := list(filter(None, team.gather(own))):
            joined = shares[0] if len(shares) == 1 else list(map(np.concatenate, zip(*shares, strict=True)))
            yield _label(contents, batch, method, joined, judge)


@torch.inference_mode()
def _estimate(
    contents: Contents, responses: Responses, facts: Facts, people: slice, method: str, judge: PersonFit | None
) -> Arrays:
    """Means, SDs and counts of answers; for binary mastery also the likeliest profile and its probability.

    A `judge` adds the statistic of person fit and its p-value.
    """

    def under(scorer: Scorer, some: Signs) -> Arrays:
        signs = scorer.take(some)
        results = [*scorer(signs, method, torch.as_tensor(contents.cuts, device=scorer.program.device))]
        if scorer.program.population.binary:
            results += scorer.likeliest_profile(signs)
        if judge is not None:
            parts = (judge(as_dense(some[start : start + _JUDGED])) for start in range(0, some.shape[0], _JUDGED))
            results += map(torch.cat, zip(*parts, strict=True))
        return [result.cpu().numpy() for result in results]

    common, signs, numbers = contents.calibration.scorer, responses.signs[people], group_numbers(contents, facts)
    if numbers is None:
        return under(common, signs)
    if method == "amortized" and not common.is_exact(method):
        raise InputError("The encoder knows only the common population. Leave out the group, or use the method 'auto'.")
    return for_each_group(lambda number, some: under(group_scorer(contents, number), some), signs, numbers[people])


def _label(contents: Contents, responses: Responses, method: str, estimates: Arrays, judge: PersonFit | None) -> Scores:
    mean, sd, answered, *others = estimates
    if not contents.calibration.scorer.encoder.built_in and np.isnan(mean).any():
        person = responses.people[np.isnan(mean).any(1).argmax()]
        raise InputError(f"Your encoder gives NaN for person {person}. Mend it, or use the method 'exact'.")
    names = responses.q.attributes, contents.model.population.traits
    profiles = (others[0], others[1]) if contents.model.population.binary else None
    misfit = None if judge is None else (others[-2], others[-1])
    return Scores(
        method, responses.people, *names, mean, sd, answered, contents.cuts, profiles, responses.kept_columns(), misfit
    )
