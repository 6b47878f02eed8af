"""What a score report says of an examinee, or of a class."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pincvi.calibration import scoring
from pincvi.calibration.classes import WHY
from pincvi.calibration.monitoring import BatchMonitor
from pincvi.calibration.result import Fit
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import as_among, in_order, label, listing
from pincvi.data.responses.persons import Batch, Column, Facts, Persons
from pincvi.errors import InputError

MAX_PEOPLE = 10_000
_LEVEL = 0.9
_SURE = 0.9
_NO_RESULT = {
    "unsuitable population": "Not reported",
    "weak attribute": "Not reported",
    "no answers": "No answers",
    "too few answers": "Too few answers",
    "no right answer": "No result: none right",
    "no wrong answer": "No result: none wrong",
    "unexplained blanks": "No result: blanks",
    "low confidence": "No result: too uncertain",
}
_NOT_SHOWN = ("unsuitable population", "weak attribute", "no answers", "too few answers")


@dataclass(frozen=True)
class Skill:
    name: str
    verdict: str | None  # a class; None where it is withheld
    withheld: str | None  # the reason
    mean: float
    lower: float
    upper: float
    chance: float  # that a master's or a non-master's mastery is truly beyond that cut
    cuts: tuple[float, float]
    answered: int  # of the items that need it
    right: int

    @property
    def why(self) -> str:
        return WHY.get(self.withheld or "", "")

    @property
    def shown(self) -> bool:
        """Whether its mean and interval are worth showing."""
        return self.withheld not in _NOT_SHOWN

    @property
    def words(self) -> str:
        if self.withheld:
            return _NO_RESULT[self.withheld]
        if self.verdict == "undecided":
            return "Not clear yet"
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
    monitor = BatchMonitor(fit)
    batch, row = scoring.find_person(scoring.batches(fit, responses, Persons({}, None), allow_subset, monitor), person)
    return {
        "examinee": _examinees(fit, batch, np.array([row]))[0],
        "items": len(fit.q),
        **_common(fit, monitor),
    }


def of_classes(
    fit: Fit, responses: TableLike, by: Column, only: object, persons: TableLike | None, allow_subset: bool
) -> dict[str, Any]:
    numbers, monitor = dict[str, int](), BatchMonitor(fit)
    members: dict[str, list[Examinee]] = defaultdict(list)
    for batch, facts in scoring.batches(fit, responses, Persons({"class": by}, persons), allow_subset, monitor):
        own = facts.numbered("class", numbers)
        labels = np.array(list(numbers), object)[own]
        rows = np.arange(len(own)) if only is None else np.flatnonzero(labels == as_among(only, numbers))
        if sum(map(len, members.values())) + len(rows) > MAX_PEOPLE:
            raise InputError(
                f"A report holds at most {MAX_PEOPLE:,} people. Choose one class with `only` (--only), or give part "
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
    return {"column": column, "classes": classes, **_common(fit, monitor)}


def _common(fit: Fit, monitor: BatchMonitor) -> dict[str, Any]:
    return {"binary": fit._scorer.program.population.binary, "departures": monitor.findings.get("departures")}


def _summary(members: list[Examinee]) -> Iterator[dict[str, Any]]:
    for skills in zip(*(each.skills for each in members), strict=True):
        counts = Counter(skill.verdict for skill in skills)
        reasons = Counter(skill.withheld for skill in skills if skill.withheld)
        withheld = [(_NO_RESULT[reason], reasons[reason], why) for reason, why in WHY.items() if reason in reasons]
        yield {"name": skills[0].name, "counts": counts, "withheld": withheld}


def _examinees(fit: Fit, batch: Batch, rows: np.ndarray) -> list[Examinee]:
    if not len(rows):
        return []
    contents, responses = fit._contents, batch[0].rows(rows)
    scores = scoring.Job(fit).of((responses, Facts(responses.people, {})))
    verdicts, reasons = (
        each.astype(object).to_numpy(object, na_value=None) for each in (scores.classify(), scores.withheld())
    )
    bounds = (scores.mean, scores.mean) if fit._scorer.program.population.binary else scores.interval(_LEVEL)
    mean, lower, upper = (each.to_numpy() for each in (scores.mean, *bounds))
    cuts, kept = len(rows) * [[(low, high) for low, high in contents.cuts.T]], scores.kept.to_dict("list")
    by_person = zip(
        verdicts, reasons, mean, lower, upper, scores._probability, cuts, scores._counts, scores._right, strict=True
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
