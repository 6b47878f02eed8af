"""What a score report says of an examinee, or of a class."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pincvi.calibration import scoring
from pincvi.calibration.result import Fit
from pincvi.calibration.scores import Scores
from pincvi.data.columns import as_text
from pincvi.data.names import in_order, label, listing
from pincvi.data.persons import Column, Facts, Persons
from pincvi.data.tables import TableLike
from pincvi.errors import InputError

MOST_PEOPLE = 10_000
_LEVEL = 0.9
_SURE = 0.9


@dataclass(frozen=True)
class Skill:
    name: str
    verdict: str | None  # a class; None for someone who answered too little
    mean: float
    lower: float
    upper: float
    chance: float  # that a master's or a non-master's mastery is truly beyond that cut
    cuts: tuple[float, float]
    answered: int  # of the items that need it
    right: int

    @property
    def words(self) -> str:
        if self.verdict in (None, "undecided"):
            return "Not clear yet" if self.verdict else "Too few answers" if self.answered else "No answers"
        if self.chance < 0.5:
            return f"{'Above' if self.verdict == 'master' else 'Below'} the cut, but in doubt"
        if self.verdict == "master":
            return "Mastered" if self.chance >= _SURE else "Probably mastered"
        return "Needs work" if self.chance >= _SURE else "Probably needs work"


@dataclass(frozen=True)
class Examinee:
    id: str
    kept: dict[str, str]
    answered: int
    skills: list[Skill]


def of_person(fit: Fit, responses: TableLike, person: object, allow_subset: bool) -> dict[str, Any]:
    batch, row = scoring.find_person(scoring.batches(fit._contents, responses, Persons({}, None), allow_subset), person)
    return {
        "examinee": _examinees(fit, batch, np.array([row]))[0],
        "items": len(fit.q),
        "binary": fit.model.population.binary,
    }


def of_classes(
    fit: Fit, responses: TableLike, by: Column, only: object, persons: TableLike | None, allow_subset: bool
) -> dict[str, Any]:
    numbers: dict[str, int] = {}
    members: dict[str, list[Examinee]] = defaultdict(list)
    for batch, facts in scoring.batches(fit._contents, responses, Persons({"class": by}, persons), allow_subset):
        own = facts.numbered("class", numbers)
        labels = np.array(list(numbers), object)[own]
        rows = np.arange(len(own)) if only is None else np.flatnonzero(labels == as_text(pd.Index([only]))[0])
        if sum(map(len, members.values())) + len(rows) > MOST_PEOPLE:
            raise InputError(
                f"A report holds at most {MOST_PEOPLE:,} people. Choose one class with `only` (--only), or give part "
                "of the responses."
            )
        for name, examinee in zip(labels[rows], _examinees(fit, (batch, facts), rows), strict=True):
            members[name].append(examinee)
    if not members:
        raise InputError(f"There is no class {label(only)!r}. Choose from {listing(numbers)}.")
    column = by if isinstance(by, str) else "Class"
    classes = [
        {"name": name, "members": members[name], "summary": list(_summary(members[name]))}
        | {"absent": sum(not each.answered for each in members[name])}
        for name in sorted(members, key=in_order)
    ]
    return {"column": column, "classes": classes, "binary": fit.model.population.binary}


def _summary(members: list[Examinee]) -> Iterator[dict[str, Any]]:
    for skills in zip(*(each.skills for each in members), strict=True):
        counts = Counter(skill.verdict for skill in skills)
        yield {"name": skills[0].name, "counts": counts}


def _examinees(fit: Fit, batch: scoring.Batch, rows: np.ndarray) -> list[Examinee]:
    if not len(rows):
        return []
    contents, responses = fit._contents, batch[0].rows(rows)
    scores = scoring.Job(fit).of((responses, Facts(responses.people, {})))
    answered, right = (
        each.astype(np.int32) @ contents.q.needs.astype(np.int32)
        for each in (responses.signs != 0, responses.signs > 0)
    )
    verdicts = scores.classify().astype(object).to_numpy(object, na_value=None)
    lower, upper, chance = _uncertainty(scores, verdicts == "master", fit)
    cuts, kept = [(low, high) for low, high in contents.cuts.T], scores.kept.to_dict("list")
    by_person = zip(
        verdicts, scores.mean.to_numpy(), lower, upper, chance, len(rows) * [cuts], answered, right, strict=True
    )
    return [
        Examinee(
            name,
            {key: values[row] for key, values in kept.items()},
            int(count),
            list(map(Skill, contents.q.attributes, *columns)),
        )
        for row, (name, count, columns) in enumerate(
            zip(map(label, responses.people), scores.answered, by_person, strict=True)
        )
    ]


def _uncertainty(scores: Scores, master: np.ndarray, fit: Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lower, upper = (scores.mean, scores.mean) if fit.model.population.binary else scores.interval(_LEVEL)
    above_lower, above_upper = (scores.probability_above(cut).to_numpy() for _, cut in fit.cuts.items())
    return lower.to_numpy(), upper.to_numpy(), np.where(master, above_upper, 1 - above_lower)
