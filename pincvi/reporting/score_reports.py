"""What a score report says of an examinee, or of a class."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from pincvi.calibration import scoring
from pincvi.calibration.classes import WHY
from pincvi.calibration.monitoring import BatchMonitor
from pincvi.calibration.result import Fit
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import as_among, in_order, label, listing
from pincvi.data.responses.persons import Batch, Facts, Roster
from pincvi.errors import InputError

MAX_PEOPLE = 10_000
_LEVEL = 0.9
_SURPRISING = 0.25
_SURE, _LIKELY = 0.9, 0.5  # probabilities of a class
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
_NOBODY = ("unsuitable population", "weak attribute")
_NOT_SHOWN = (*_NOBODY, "no answers", "too few answers")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str  # or the name again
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
    def surprise(self) -> str | None:
        """Whether the estimate is "lower" or "higher" than the share of right answers would lead a parent to expect."""
        gap = self.mean - self.right / self.answered if self.answered else 0
        return None if abs(gap) < _SURPRISING else "higher" if gap > 0 else "lower"

    @property
    def advice(self) -> str | None:
        """Whether to "teach" it, "check" it with more questions, or "move on". None where the test says nothing."""
        if self.withheld in _NOBODY:
            return None
        if self.withheld or self.verdict == "undecided" or self.chance < _LIKELY:
            return "check"
        return "move on" if self.verdict == "master" else "teach"

    @property
    def words(self) -> str:
        if self.withheld:
            return _NO_RESULT[self.withheld]
        if self.verdict == "undecided":
            return "Not clear yet"
        words = "mastered" if self.verdict == "master" else "needs work"
        hedge = "" if self.chance >= _SURE else "probably " if self.chance >= _LIKELY else "possibly "
        return (hedge + words).capitalize()


@dataclass(frozen=True)
class Examinee:
    id: str
    kept: list[str]  # their name, and any other columns that were kept
    answered: int
    skills: list[Skill]

    @property
    def name(self) -> str:
        """The id, after any columns that were kept."""
        kept = ", ".join(filter(None, self.kept))
        return f"{kept} ({self.id})" if kept else self.id

    @property
    def heading(self) -> str:
        """A bare number would be taken for a mark."""
        return self.name if any(self.kept) or not self.id.isdigit() else f"pupil {self.id}"

    def advised(self, advice: str) -> list[Skill]:
        return sorted((skill for skill in self.skills if skill.advice == advice), key=attrgetter("mean"))


@dataclass(frozen=True)
class Lesson:
    """Where a class stands on one skill. Each list of people starts with the weakest."""

    skill: Skill  # anyone's, for its name and description
    teach: list[Examinee]
    check: list[Examinee]
    move_on: list[Examinee]
    withheld: list[tuple[str, int, str]]  # for each reason: its words, how many people it applies to, and why

    @classmethod
    def of(cls, members: list[Examinee], place: int) -> "Lesson":
        present = sorted((each for each in members if each.answered), key=lambda each: each.skills[place].mean)
        teach, check, move_on = (
            [each for each in present if each.skills[place].advice == advice]
            for advice in ("teach", "check", "move on")
        )
        reasons = Counter(each.skills[place].withheld for each in present)
        withheld = [(_NO_RESULT[reason], reasons[reason], why) for reason, why in WHY.items() if reason in reasons]
        return cls(members[0].skills[place], teach, check, move_on, withheld)

    @property
    def people(self) -> int:
        return len(self.teach) + len(self.check) + len(self.move_on)

    @property
    def for_everyone(self) -> bool:
        """Whether most of the class needs it."""
        return 2 * len(self.teach) > self.people


@dataclass(frozen=True)
class Class:
    name: str | None  # None where everyone is in one class
    members: list[Examinee]

    @cached_property
    def lessons(self) -> list[Lesson]:
        """The most needed first."""
        lessons = (Lesson.of(self.members, place) for place in range(len(self.members[0].skills)))
        return sorted(lessons, key=lambda each: (-len(each.teach), -len(each.check)))

    @property
    def absent(self) -> list[Examinee]:
        return [each for each in self.members if not each.answered]

    @cached_property
    def ready(self) -> list[Examinee]:
        """Those who have mastered every skill that the test reports."""
        return [each for each in self.members if {skill.advice for skill in each.skills} - {None} == {"move on"}]


def of_person(
    fit: Fit, responses: TableLike, person: object, roster: Roster, descriptions: Mapping[str, str], allow_subset: bool
) -> dict[str, Any]:
    monitor = BatchMonitor(fit)
    batch, row = scoring.find_person(scoring.batches(fit, responses, roster, allow_subset, monitor), person)
    return _contents(fit, [Class(None, _examinees(fit, batch, np.array([row]), descriptions, roster))], monitor)


def of_classes(
    fit: Fit, responses: TableLike, only: object, roster: Roster, descriptions: Mapping[str, str], allow_subset: bool
) -> dict[str, Any]:
    numbers, monitor, column = dict[str, int](), BatchMonitor(fit), roster.names.get("class")
    members: dict[str, list[Examinee]] = defaultdict(list)
    for batch, facts in scoring.batches(fit, responses, roster, allow_subset, monitor):
        labels = np.full(len(facts.people), "", object)
        if "class" in facts.by_role and len(labels):
            own = facts.numbered("class", numbers)
            labels = np.array(list(numbers), object)[own]
        rows = np.arange(len(labels)) if only is None else np.flatnonzero(labels == as_among(only, numbers))
        if sum(map(len, members.values())) + len(rows) > MAX_PEOPLE:
            raise InputError(
                f"A report holds at most {MAX_PEOPLE:,} people. Choose one class with `by` and `only` (--by, --only), "
                "or give part of the responses."
            )
        for name, examinee in zip(
            labels[rows], _examinees(fit, (batch, facts), rows, descriptions, roster), strict=True
        ):
            members[name].append(examinee)
    roster.review()
    if not members:
        raise InputError(f"There is no class {label(only)!r}. Choose from {listing(numbers)}.")
    classes = [
        Class(f"{column or 'Class'} {name}" if name else None, members[name]) for name in sorted(members, key=in_order)
    ]
    return _contents(fit, classes, monitor)


def _contents(fit: Fit, classes: list[Class], monitor: BatchMonitor) -> dict[str, Any]:
    binary, departures = fit._scorer.program.population.binary, monitor.findings.get("departures")
    return {"classes": classes, "items": len(fit.q), "binary": binary, "departures": departures}


def _examinees(
    fit: Fit, batch: Batch, rows: np.ndarray, descriptions: Mapping[str, str], roster: Roster
) -> list[Examinee]:
    if not len(rows):
        return []
    contents, responses = fit._contents, batch[0].rows(rows)
    scores = scoring.Job(fit).of((responses, Facts(responses.people, {})))
    verdicts, reasons = (
        each.astype(object).to_numpy(object, na_value=None) for each in (scores.classify(), scores.withheld())
    )
    bounds = (scores.mean, scores.mean) if fit._scorer.program.population.binary else scores.interval(_LEVEL)
    mean, lower, upper = (each.to_numpy() for each in (scores.mean, *bounds))
    cuts = len(rows) * [[(low, high) for low, high in contents.cuts.T]]
    kept = [each.tolist() for role, each in batch[1].rows(rows).by_role.items() if role == "name"]
    kept += [each.tolist() for key, each in scores.kept.items() if key not in roster.names.values()]
    names = contents.q.attributes, [descriptions.get(name, name) for name in contents.q.attributes]
    by_person = zip(
        verdicts, reasons, mean, lower, upper, scores._probability, cuts, scores._counts, scores._right, strict=True
    )
    return [
        Examinee(
            name,
            [label(values[row]) for values in kept],
            int(count),
            list(map(Skill, *names, *columns)),
        )
        for row, (name, count, columns) in enumerate(
            zip(map(label, responses.people), scores.answered, by_person, strict=True)
        )
    ]
