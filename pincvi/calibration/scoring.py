"""From tables of responses to labelled scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from pincvi.calibration import options
from pincvi.calibration.by_group import Arrays, for_each_group, group_numbers, group_scorer
from pincvi.calibration.guards import departure_table, warn_of_departures
from pincvi.calibration.record import Record, describe_run, describe_table, write_scores
from pincvi.calibration.scores import Scores
from pincvi.calibration.storage import Contents
from pincvi.data.batch import Responses
from pincvi.data.coding import Coder
from pincvi.data.files import PathLike
from pincvi.data.fingerprint import Fingerprint
from pincvi.data.names import label, listing
from pincvi.data.output import id_names
from pincvi.data.persons import Column, Facts, Persons
from pincvi.data.responses import Reader
from pincvi.data.signs import Signs, as_dense
from pincvi.data.source import Source
from pincvi.data.tables import TableLike
from pincvi.errors import InputError
from pincvi.inference.departures import LEAST_PEOPLE, Departure, Selection
from pincvi.inference.pipeline import is_form
from pincvi.inference.scorer import METHODS, Scorer
from pincvi.inference.team import Team

if TYPE_CHECKING:
    from pincvi.calibration.result import Fit

Batch = tuple[Responses, Facts]

_JUDGED = 2**14  # people whose responses are written out in full at once
SUBSET_REMEDY = (
    "Add the column, or allow a subset of the calibrated items (allow_subset=True, or --allow-subset) so that "
    "the others count as missing."
)


def reader(contents: Contents, persons: Persons, allow_subset: bool, purpose: str = "scoring") -> Reader:
    spare, coder = (*contents.design.spare, *persons.names.values()), Coder(contents.coding, purpose, contents.rulings)
    return Reader(contents.q, "the calibrated model", None if allow_subset else SUBSET_REMEDY, spare, coder)


def batches(contents: Contents, responses: TableLike, persons: Persons, allow_subset: bool) -> Iterator[Batch]:
    return persons.attach(reader(contents, persons, allow_subset).batches(responses))


def find_person(every: Iterable[Batch], person: object) -> tuple[Batch, int]:
    """Their batch and row. All the batches are read, so that a repeated id is noticed."""
    found, some = None, list[str]()
    for batch in every:
        ids = list(map(label, batch[0].people))
        some = some or ids[:3]
        found = (batch, ids.index(label(person))) if label(person) in ids else found
    if found is None:
        raise InputError(
            f"There is no person {label(person)!r}. Write the id as in the responses, such as {listing(some)}."
        )
    return found


class Watch:
    """The monitor's view of one input, which may come in pieces."""

    def __init__(self, fit: "Fit", wanted: bool) -> None:
        needs = fit._contents.q.needs
        self._fit = fit
        self._sample = Selection(len(needs)) if wanted and is_form(*needs.shape) else None
        self.found: list[Departure] = []

    def add(self, responses: Responses) -> None:
        if self._sample:
            self._sample.add(responses.observed)

    @torch.inference_mode()
    def judge(self) -> None:
        if self._sample and len(self._sample.signs) >= LEAST_PEOPLE:
            self.found = self._fit._monitor(self._sample.signs)
        if self.found:
            warn_of_departures(self.table())

    def table(self) -> pd.DataFrame:
        return departure_table(self.found, self._fit._contents.q.items)


@dataclass(frozen=True)
class Job:
    """A fit, and the options of `Fit.score`."""

    fit: "Fit"
    method: str = "auto"
    allow_subset: bool = False
    group: Column | None = None
    persons: TableLike | None = None
    person_fit: bool = False
    monitor: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "method", options.choice(self.method, METHODS, "scoring method"))

    def whole(self, responses: TableLike) -> Scores:
        known = Persons({"group": self.group}, self.persons)
        (batch,) = known.attach([reader(self.fit._contents, known, self.allow_subset).read(responses)])
        return self.of(batch, self._inputs(responses))

    def of(self, batch: Batch, inputs: dict[str, Record] | None = None) -> Scores:
        estimates = self._estimate(*batch, slice(None))
        watch = Watch(self.fit, self.monitor and len(batch[0].people) >= LEAST_PEOPLE)  # spares one examinee its cost
        watch.add(batch[0])
        watch.judge()
        return self._label(batch[0], estimates, inputs, watch.found)

    def pieces(self, responses: TableLike, team: Team, watch: Watch | None = None) -> Iterator[Scores]:
        """Each process scores a share of each batch. The first yields them all, and then warns of departures."""
        known, watch = Persons({"group": self.group}, self.persons), watch or Watch(self.fit, self.monitor)
        for batch, facts in batches(self.fit._contents, responses, known, self.allow_subset):
            if not team.agree(f"{len(batch.people)} {batch.people[0]} {batch.people[-1]} {self.method}"):
                raise InputError("The processes have read different data. Give them all the same files and options.")
            share = team.share(len(batch.people))
            own = self._estimate(batch, facts, share) if share.stop > share.start else []
            if shares := list(filter(None, team.gather(own))):
                together = shares[0] if len(shares) == 1 else list(map(np.concatenate, zip(*shares, strict=True)))
                watch.add(batch)
                yield self._label(batch, together, None, [])
        watch.judge()

    def write(self, responses: TableLike, path: PathLike, team: Team, columns: Record) -> pd.DataFrame:
        """`columns` are the arguments of `Scores.to_frame`. Gives the departures."""
        items, sizes, ids = self.fit._contents.q.items, list[int](), list[str]()
        fingerprint, watch = Fingerprint(len(items)), Watch(self.fit, self.monitor)

        def frames() -> Iterator[pd.DataFrame]:
            for scores in self.pieces(responses, team, watch):
                ids[:] = id_names(scores._responses.people)
                sizes.append(len(scores))
                fingerprint.add(scores._responses.signs)
                yield scores.to_frame(**columns)

        def rest() -> Record:
            chosen = self._options() | columns | {"ids": ids}
            return describe_run(self._inputs(responses), chosen, sum(sizes), fingerprint, watch.table())

        if team.rank:
            list(frames())  # it gets none, but must score its shares
        else:
            write_scores(frames(), path, self.fit, [Source.of(each).path for each in (responses, self.persons)], rest)
        return watch.table()

    def _options(self) -> Record:
        return {
            "method": self.method,
            **{name: bool(getattr(self, name)) for name in ("allow_subset", "person_fit")},
            "by_group": self.group is not None,
            "group": self.group if isinstance(self.group, str) else None,
        }

    def _inputs(self, responses: TableLike | None) -> dict[str, Record]:
        persons = {} if self.persons is None or responses is None else {"persons": describe_table(self.persons)}
        return {"responses": describe_table(responses)} | persons

    @torch.inference_mode()
    def _estimate(self, responses: Responses, facts: Facts, people: slice) -> Arrays:
        """Means, SDs and counts of answers; for binary mastery also the likeliest profile and its probability.

        Then come any statistic of person fit, and its p-value.
        """
        contents, method = self.fit._contents, self.method
        judge = self.fit._person_fit if self.person_fit else None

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
            raise InputError(
                "The encoder knows only the common population. Leave out the group, or use the method 'auto'."
            )
        return for_each_group(lambda number, some: under(group_scorer(contents, number), some), signs, numbers[people])

    def _label(
        self, responses: Responses, estimates: Arrays, inputs: dict[str, Record] | None, departures: list[Departure]
    ) -> Scores:
        contents, (mean, sd, answered, *others) = self.fit._contents, estimates
        if not contents.calibration.scorer.encoder.built_in and np.isnan(mean).any():
            person = responses.people[np.isnan(mean).any(1).argmax()]
            raise InputError(f"Your encoder gives NaN for person {person}. Mend it, or use the method 'exact'.")
        profiles = (others[0], others[1]) if contents.model.population.binary else None
        misfit = (others[-2], others[-1]) if self.person_fit else None
        responses = replace(responses, spare=responses.kept_columns()) if responses.spare else responses
        made = self._options(), inputs or self._inputs(None)
        return Scores(self.fit, responses, mean, sd, answered, profiles, misfit, departures, *made)
