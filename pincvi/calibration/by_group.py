"""People's posteriors under their own group's population."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pincvi.calibration.storage import Contents
from pincvi.data.names import listing
from pincvi.data.persons import Facts
from pincvi.data.signs import Signs, without
from pincvi.errors import InputError
from pincvi.inference.plausible import plausible_values
from pincvi.inference.scorer import Scorer
from pincvi.inference.studies.study import Draws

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


def for_each_group(work: Callable[[int, Signs], Arrays], signs: Signs, numbers: NDArray[np.int64]) -> Arrays:
    """The results of `work` on each group's people, back in everyone's order."""
    rows = {int(number): np.flatnonzero(numbers == number) for number in np.unique(numbers)}
    back = np.concatenate(list(rows.values())).argsort()
    return [
        np.concatenate(parts)[back]
        for parts in zip(*(work(number, signs[own]) for number, own in rows.items()), strict=True)
    ]


def group_scorer(contents: Contents, number: int) -> Scorer:
    """The encoder knows only the common population, so `auto` recomputes everyone."""
    scorer, study = contents.calibration.scorer, contents.calibration.study
    assert study is not None
    draws = study.under(number).natural[: len(scorer.draws)]
    draws = study.mean[None, study.joint.columns[number]] if len(draws) == 1 else draws
    return replace(scorer, program=study.joint.members[number], draws=draws, margin=1.0)


class Imputer:
    """Draws `count` plausible values a person, each under its own draw of the global parameters.

    Credit is a ruling on scores and no evidence of a population, so a credited item counts as missing.
    """

    def __init__(self, contents: Contents, count: int, rng: np.random.Generator) -> None:
        calibration, study = contents.calibration, contents.calibration.study
        self._scorer, self._rng = calibration.scorer, rng
        self._credited = list(map(contents.q.items.index, contents.rulings.credited))
        if study is None:
            self._members = [
                (calibration.scorer.program, _unpaired(calibration.posterior.sample(2 * count, rng), count))
            ]
        else:  # the cohort's own population comes last, whichever it is scored under
            draws = _unpaired(Draws(study.draws).sample(2 * count, rng), count).double()
            joint, own = study.joint, slice(study.groups + 1)
            self._members = [
                (each, draws[:, columns]) for each, columns in zip(joint.members[own], joint.columns[own], strict=True)
            ]
        population = calibration.scorer.program.population
        self.names = (*contents.q.attributes, *(() if population.binary else population.traits))

    @torch.inference_mode()
    def __call__(self, signs: Signs, groups: NDArray[np.int64] | None) -> NDArray[np.float32]:
        """(person, count, name)."""

        def work(number: int, some: Signs) -> Arrays:
            program, draws = self._members[number]
            return [plausible_values(self._scorer, program, some, draws, self._rng).cpu().numpy()]

        signs = without(signs, self._credited) if self._credited else signs
        return (work(-1, signs) if groups is None else for_each_group(work, signs, groups))[0]


def _unpaired(draws: torch.Tensor, count: int) -> torch.Tensor:
    return draws[2 * torch.arange(count, device=draws.device) % len(draws)]
