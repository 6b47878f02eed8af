"""People's posterior moments, under the common population or under their own group's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pincvi.calibration.contents import Contents
from pincvi.data.names import listing
from pincvi.data.responses.persons import Facts
from pincvi.data.signs import Signs
from pincvi.errors import InputError
from pincvi.guides.encoder import Encoder
from pincvi.guides.messages import MessagePassing
from pincvi.inference.study import Draws
from pincvi.kernels.launching import without_compiling
from pincvi.numerics.precision import full_precision
from pincvi.scoring.banks import BankScorer, GridNetwork, equated_draws
from pincvi.scoring.scorer import Scorer
from pincvi.statistics.person_fit import PersonFit

_FEW_RESPONSES = 2**19  # torch scores them in less time than the kernels take to compile

Arrays = Sequence[NDArray[Any]]


def group_numbers(contents: Contents, facts: Facts) -> NDArray[np.int64] | None:
    """Each person's place among the fit's groups; None if the `facts` give no group."""
    if "group" not in facts.by_role:
        return None
    if not (groups := contents.design.groups):
        raise InputError("This fit has one population for everyone. Leave out the group, or fit with it.")
    known = {label: number for number, label in enumerate(groups)}
    numbers = facts.numbered("group", known)
    if unknown := list(known)[len(groups) :]:
        raise InputError(f"The fit has no group {listing(unknown)}. Its groups are {listing(groups)}.")
    return numbers


def for_each_group(work: Callable[[int, NDArray[np.intp]], Arrays], numbers: NDArray[np.int64]) -> Arrays:
    """The results of `work` on each group's number and rows, back in everyone's order."""
    rows = {int(number): np.flatnonzero(numbers == number) for number in np.unique(numbers)}
    back = np.concatenate(list(rows.values())).argsort()
    return [
        np.concatenate(parts)[back] for parts in zip(*(work(number, own) for number, own in rows.items()), strict=True)
    ]


def group_scorer(contents: Contents, number: int) -> Scorer:
    """A trained encoder knows only the common population, so with one `auto` recomputes everyone."""
    scorer, study = contents.calibration.scorer, contents.calibration.study
    assert study is not None
    own = study.of([number])
    program, draws = own.joint.members[0], own.mean[None]
    if isinstance(own.posterior, Draws):
        draws = draws if len(scorer.draws) == 1 else own.posterior.constrained[: len(scorer.draws)].double()
        return replace(scorer, program=program, draws=draws, margin=1.0)
    assert isinstance(scorer, BankScorer)
    spread = None if scorer.spread is None else equated_draws(program, own.posterior, np.random.default_rng(0))
    network = scorer.encoder.network
    assert isinstance(network, MessagePassing | GridNetwork)
    encoder = Encoder(program, network.at(program, own.mean))
    return replace(scorer, program=program, draws=draws, encoder=encoder, spread=spread)


@full_precision()
@torch.inference_mode()
def estimate(
    contents: Contents, signs: Signs, groups: NDArray[np.int64] | None, method: str, judge: PersonFit | None = None
) -> Arrays:
    """Means, SDs and counts of answers; for binary mastery also the likeliest profile and its probability.

    With a `judge` there follow the statistic of person fit and its p-value. People without `groups` are scored under
    the common population.
    """

    def under(scorer: Scorer, some: Signs) -> Arrays:
        taken = scorer.take(some)
        with without_compiling(signs.size <= _FEW_RESPONSES):
            results = [*scorer(taken, method, torch.as_tensor(contents.cuts, device=scorer.program.device))]
            if scorer.program.population.binary:
                results += scorer.likeliest_profile(taken)
            if judge is not None:
                results += judge(some)
        return [result.cpu().numpy() for result in results]

    common = contents.calibration.scorer
    if groups is None:
        return under(common, signs)
    if method == "amortized" and not (common.is_exact(method) or isinstance(common, BankScorer)):
        raise InputError("The encoder knows only the common population. Leave out the group, or use the method 'auto'.")
    return for_each_group(lambda number, rows: under(group_scorer(contents, number), signs[rows]), groups)
