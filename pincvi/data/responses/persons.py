"""What is known of each person besides their responses: a weight, a count, a group, a cluster, covariates."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pincvi.data import cells, columns
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import as_text, fold, fold_label, listing, lost_zeros
from pincvi.data.responses.batch import Responses, joined
from pincvi.data.responses.weights import MAX_WEIGHT, WeightCheck
from pincvi.data.signs import answering
from pincvi.data.source import option
from pincvi.errors import InputError, InputWarning

# The name of a column; a Series by person id; or one value for each person, in order.
Column: TypeAlias = str | pd.Series | ArrayLike
Batch: TypeAlias = tuple[Responses, "Facts"]

MAX_COUNTED = 10**8  # people that the counts of a table may stand for
_REPEATED_CELLS = 2**22  # of the repeated rows that are made at once
_COUNT_NAMES = ("count", "counts", "freq", "frequency", "n")


@dataclass(frozen=True)
class Facts:
    """Of the people of one batch."""

    people: pd.Index
    by_role: dict[str, pd.Series]

    @classmethod
    def joined(cls, parts: Sequence["Facts"]) -> "Facts":
        by_role = {role: pd.concat([each.by_role[role] for each in parts]) for role in parts[0].by_role}
        return cls(parts[0].people.append([each.people for each in parts[1:]]), by_role)

    def numbers(self, role: str, most: float = np.inf) -> NDArray[np.float64]:
        remedy = "Give everyone a number " + ("of 0 or more." if most == np.inf else f"from 0 to {most:g}.")
        return columns.as_numbers(self.by_role[role], self.place(role), remedy, most)

    def numbered(self, role: str, known: dict[str, int]) -> NDArray[np.int64]:
        """Each person's label, by its number in `known`, to which new ones are added.

        Labels that differ only in letter case or spaces are one, and are spelled as the first.
        """
        remedy = "Fill it in, with a label such as 'unknown' if need be."
        codes, labels = columns.as_labels(self.by_role[role], self.place(role), remedy)
        spelling, numbers = {fold_label(each): each for each in known}, []
        for label in labels:
            first = label if label in known else spelling.setdefault(fold_label(label), label)
            if first != label:
                message = f"The {role} {label!r} is taken for {first!r}, from which it differs only in case or spaces."
                warnings.warn(message, InputWarning, stacklevel=2)
            numbers.append(known.setdefault(first, len(known)))
        return np.array(numbers, np.int64)[codes]

    def weights(self) -> NDArray[np.float64]:
        """1 for everyone, where none are given."""
        return self.numbers("weight", MAX_WEIGHT) if "weight" in self.by_role else np.ones(len(self.people))

    def clusters(self, known: dict[str, int] | None = None) -> NDArray[np.int64] | None:
        """Each person's by number, as in `numbered`; None where none are given."""
        return self.numbered("cluster", {} if known is None else known) if "cluster" in self.by_role else None

    def rows(self, chosen: NDArray[np.intp] | slice) -> "Facts":
        return Facts(self.people[chosen], {role: column.iloc[chosen] for role, column in self.by_role.items()})

    def place(self, role: str) -> columns.Place:
        return lambda row: f"The {role} of person {cells.show(self.people[row])}"


class Persons:
    """Finds each role's column. One given by name is in the `table` if there is one, or else among the responses.

    A row with a "count" becomes that many rows. Where none is given, a column named `usual_count` serves if the
    responses have it, unless it is given another role.
    """

    def __init__(
        self, sources: Mapping[str, Column | None], table: TableLike | None, usual_count: str | None = None
    ) -> None:
        self.sources = {role: source for role, source in sources.items() if source is not None}
        self.names = {role: source for role, source in self.sources.items() if isinstance(source, str)}
        self._table, self._usual_count = table, None if usual_count in self.names.values() else usual_count
        if table is not None and not self.names:
            raise InputError(
                "A table of persons is given, but none of its columns is named. Name one, or leave it out."
            )

    def attach(self, batches: Iterable[Responses]) -> Iterator[Batch]:
        """Weights that leave too few effective people are refused after the last batch."""
        check, groups, counted, whole = WeightCheck(), dict[str, int](), None, True
        for batch, facts in self._found(batches):
            counts = _counts(batch, facts) if "count" in facts.by_role else None
            if "weight" in facts.by_role:
                weights = facts.weights()
                facts.by_role["weight"], whole = pd.Series(weights), whole and not (weights % 1).any()
                numbers = (
                    facts.numbered("group", groups) if "group" in facts.by_role else np.zeros(len(weights), np.int64)
                )
                check.add(weights, counts, numbers, batch.people)
            if counts is None:
                yield batch, facts
                continue
            if (counted := (counted or 0) + int(counts.sum())) > MAX_COUNTED:
                raise InputError(f"The counts add up to over {MAX_COUNTED:,} people, which is the limit. Check them.")
            spare = {name: each for name, each in batch.spare.items() if name != self._usual_count}
            yield from _repeated(replace(batch, spare=spare, kept=()), facts, counts)
        if counted == 0:
            raise InputError("Every count is 0. Give the number of people that each row stands for.")
        if "weight" in self.sources:
            check.close(list(groups))
            if whole and fold(name := self.names.get("weight", "")) in _COUNT_NAMES:
                message = (
                    f"The column {name!r} is taken for sampling weights, so each row is one person. If a row stands "
                    f"for that many people, give it as {option('counts')} instead."
                )
                warnings.warn(message, InputWarning, stacklevel=2)

    def whole(self, responses: Responses) -> Batch:
        """`attach` for a table that is held at once."""
        return _joined(list(self.attach([responses])))

    def _found(self, batches: Iterable[Responses]) -> Iterator[Batch]:
        listed = {
            role: _in_order(each, role) for role, each in self.sources.items() if not isinstance(each, str | pd.Series)
        }
        keyed: list[tuple[str, pd.DataFrame]] | None = None
        done = 0
        for batch in batches:
            keyed = self._keyed(str(batch.people.name or "id")) if keyed is None else keyed
            found = {role: each.iloc[done : done + len(batch.people)] for role, each in listed.items()}
            done += len(batch.people)
            _check_lengths({role: each for role, each in listed.items() if len(each) < done}, f"at least {done:,}")
            if (rows := self._chosen(batch.people, keyed)) is not None:
                batch, found = batch.rows(rows), {role: each.iloc[rows] for role, each in found.items()}
            for where, table in keyed:
                found |= dict(_look_up(table, batch.people, where).items())
            for role, name in self.names.items() if self._table is None else ():
                if name not in batch.spare:
                    raise InputError(
                        f"The responses have no column {name!r}, besides the items, for the {role}. Add it, or give a "
                        "table of persons that has it."
                    )
                found[role] = batch.spare[name]
            if self._usual_count in batch.spare:
                found.setdefault("count", batch.spare[str(self._usual_count)])
            yield batch, Facts(batch.people, found)
        _check_lengths({role: each for role, each in listed.items() if len(each) > done}, f"{done:,}")

    def _chosen(self, people: pd.Index, keyed: list[tuple[str, pd.DataFrame]]) -> NDArray[np.intp] | None:
        """The rows that count, or None for all."""
        return None

    def _keyed(self, key: str) -> list[tuple[str, pd.DataFrame]]:
        series = {role: each for role, each in self.sources.items() if isinstance(each, pd.Series)}
        tables = []
        while series:  # those of one DataFrame are looked up together
            where, index = f"The index of the {next(iter(series))}", next(iter(series.values())).index
            alike = {role: series.pop(role).array for role in list(series) if series[role].index.equals(index)}
            tables.append((where, columns.by_text(pd.DataFrame(alike, index, copy=False), where)))
        if self._table is not None:
            where = "The table of persons"
            table = columns.read_keyed(self._table, key, list(dict.fromkeys(self.names.values())), (), where)
            tables.append((where, table[list(self.names.values())].set_axis(list(self.names), axis=1)))
        return tables


class Roster(Persons):
    """A list of pupils, which may hold only some of the people who took the test. The others are left out."""

    def __init__(self, sources: Mapping[str, Column | None], table: TableLike | None) -> None:
        super().__init__(sources, table)
        self._listed, self._present, self._others = pd.Index([]), set[str](), list[str]()

    def _chosen(self, people: pd.Index, keyed: list[tuple[str, pd.DataFrame]]) -> NDArray[np.intp] | None:
        if self._table is None:
            return None
        self._listed, ids = keyed[-1][1].index, as_text(people)
        chosen = ids.isin(self._listed)
        self._present.update(ids[chosen])
        self._others += ids[~chosen].tolist()
        return np.flatnonzero(chosen)

    def review(self) -> None:
        """After the last batch. Ids that fail to match may mean that the others match the wrong people."""
        absent = [each for each in self._listed if each not in self._present]
        if self._others and not self._present:
            raise InputError(
                f"The table of persons has the ids {listing(absent)}, and the responses {listing(self._others)}. None "
                "is in both. Write them alike."
            )
        if self._others:
            message = f"The table of persons has no row for {listing(self._others)}, so they are left out."
            warnings.warn(message, InputWarning, stacklevel=2)
        if absent:
            message = (
                f"The responses have no row for {listing(absent)}, who are in the table of persons. Check that the ids "
                "mean the same people in both: in a file without ids, the rows are numbered from 1."
            )
            warnings.warn(message, InputWarning, stacklevel=2)


def evenly(batches: Iterable[Batch], people: int) -> Iterator[Batch]:
    """The same rows in batches of that many `people`, wherever those given happened to end."""
    waiting: list[Batch] = []
    for batch in batches:
        waiting.append(batch)
        if (held := sum(len(facts.people) for _, facts in waiting)) >= people:
            responses, facts = _joined(waiting)
            *full, rest = np.split(np.arange(held), range(people, held + 1, people))
            yield from ((responses.rows(rows), facts.rows(slice(rows[0], rows[-1] + 1))) for rows in full)
            waiting = [(responses.rows(rest), facts.rows(rest))] if len(rest) else []
    if waiting:
        yield _joined(waiting)


def _joined(parts: list[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    return joined([batch for batch, _ in parts]), Facts.joined([facts for _, facts in parts])


def _counts(batch: Responses, facts: Facts) -> NDArray[np.int64]:
    if not (present := answering(batch.signs)).all():  # an empty row stands for nobody
        given = facts.by_role["count"]
        facts = Facts(facts.people, {"count": given.astype(object).where(present | (as_text(given) != ""), 0)})
    counts = facts.numbers("count", MAX_COUNTED)
    if (broken := counts % 1 > 0).any():
        row = int(broken.argmax())
        raise InputError(
            f"{facts.place('count')(row)} is {counts[row]:g}. Give whole numbers of people, or give sampling weights "
            f"as {option('weights')}."
        )
    return counts.astype(np.int64)


def _repeated(batch: Responses, facts: Facts, counts: NDArray[np.int64]) -> Iterator[Batch]:
    ends, length = counts.cumsum(), max(_REPEATED_CELLS * len(counts) // max(int(batch.signs.size), 1), 1)
    for start in range(0, ends[-1], length):
        rows = np.searchsorted(ends, np.arange(start, min(start + length, ends[-1])), "right")
        yield batch.rows(rows), facts.rows(rows)


def _in_order(source: object, role: str) -> pd.Series:
    values = np.asarray(source, object if isinstance(source, list | tuple) else None)
    if values.ndim != 1:
        raise InputError(
            f"Cannot use the {role} given. Give a column's name, a Series by id, or a value for each person."
        )
    return pd.Series(values).infer_objects()


def _check_lengths(wrong: Mapping[str, pd.Series], people: str) -> None:
    for role, values in wrong.items():
        raise InputError(f"There are {len(values):,} values for the {role}, and {people} people. Give one for each.")


def _look_up(table: pd.DataFrame, people: pd.Index, where: str) -> pd.DataFrame:
    rows = table.index.get_indexer(ids := as_text(people))
    if (rows < 0).any():
        causes = "".join(f" {each}" for each in lost_zeros(ids[rows < 0], table.index))
        raise InputError(
            f"{where} has no row for person {cells.show(people[int(rows.argmin())])}. Add one, with the id written as "
            f"in the responses.{causes}"
        )
    return table.reset_index(drop=True).iloc[rows]
