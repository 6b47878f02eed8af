"""Rows of a wide table that are nobody's: a key, points, averages, notes, or a further row of the header.

A row is judged by two things: whether its name is a caption or unlike the other ids, and whether its cells could be a
person's answers. It is left out where both speak against it, and refused where they leave doubt.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, names
from pincvi.data.formats.opened import Opened
from pincvi.data.notes import Notes
from pincvi.data.responses.wide import Layout
from pincvi.data.signs import Dense
from pincvi.data.source import Source, option
from pincvi.data.vocabulary import CAPTION, is_caption, is_prose
from pincvi.errors import InputError

EDGE = 32  # rows at either end of a table, where an odd name alone is suspect
_COMPARED, _ENOUGH = 200, 8  # ids that a name is compared with, and the fewest that can make a perfect score suspect
_LONGEST = 100  # characters of a name that are looked at
_NO_ID = rf"{cells.ERROR}|n/a|<na>|\\n"
_MAYBE_NO_ID = r"na|nan|null|none|[-.?]"  # or a name
_SUSPECT = "(?i)" + "|".join(each.removeprefix("(?i)") for each in (CAPTION, _NO_ID, _MAYBE_NO_ID))
_PERSONAL = r"(Max|Min|Keys?|Sum|Marks|Means?|Media|max|min)( [A-Z]|[ _]?\d+)?"  # captions that may be people's names
_TRAITS = tuple(map(re.compile, (r"\d", r"[^\W\d_]", r"\s", r"\S+(\s+\S+){4}", "@", r"^\W", '[:{"]')))


@dataclass(frozen=True)
class Rows:
    """A batch of a wide table."""

    table: Opened
    layout: Layout
    cells: pd.DataFrame
    marks: Dense  # of the items, in the Q-matrix's order
    people: pd.Index
    numbers: NDArray[np.int64]  # among the file's data rows

    def only(self, kept: NDArray[np.bool_]) -> "Rows":
        if kept.all():
            return self
        return Rows(self.table, self.layout, self.cells[kept], self.marks[kept], self.people[kept], self.numbers[kept])


def with_ends(batches: Iterable[pd.DataFrame]) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Each batch, and whether it is the last. A short one joins its neighbour, so that no edge is split."""
    held = None
    for batch in batches:
        if held is not None and min(len(held), len(batch)) > EDGE:
            yield held, False
            held = None
        held = batch if held is None else pd.concat([held, batch], ignore_index=True)
    if held is not None:
        yield held, True


def suspects(people: pd.Index, named: Iterable[str]) -> NDArray[np.intp]:
    """The places of the ids that are captions, errors or missing values, or are among those `named`."""
    pattern = "|".join([_SUSPECT, *map(re.escape, named)])
    if len(people) <= _COMPARED:  # Arrow would take longer to compile the pattern
        return np.flatnonzero([bool(re.fullmatch(pattern, names.label(each)[:_LONGEST])) for each in people.tolist()])
    if not names.is_text(people):
        return np.flatnonzero(names.as_text(people).isin(list(named))) if named else np.empty(0, np.intp)
    return np.flatnonzero(people.astype("string[pyarrow]").str.fullmatch(rf" *(?:{pattern}) *", na=False))


def require_person(name: str, marks: Dense, items: int, others: Sequence[str], place: str) -> None:
    """Of a long table, which has no edges where a stray row would be expected. `marks` are those of the id's rows."""
    _require_id(name, lambda: others, place)
    unlike, perfect = _is_unlike(name, others, _ENOUGH), np.count_nonzero(marks == cells.RIGHT) == items
    if is_caption(name) and others and (perfect or unlike or not re.fullmatch(_PERSONAL, name)):
        raise _doubt(place, name)
    if unlike and (perfect or (is_prose(name) and not marks.any())):
        raise _doubt(place, name)


def _require_id(name: str, others: Callable[[], Sequence[str]], place: str) -> None:
    """Refuses what a failed lookup or a missing value leaves. Among names, "Nan" is one too."""
    missing = re.fullmatch(_MAYBE_NO_ID, name, re.IGNORECASE) and len(others()) > 2
    if re.fullmatch(_NO_ID, name, re.IGNORECASE) or (missing and all(map(_TRAITS[0].search, others()))):
        raise InputError(
            f"{place} has the id {name!r}, which stands for an error or a missing value. Give it its id; or, if that "
            f"is one, name it in {option('keep')}."
        )


def _is_unlike(name: str, others: Sequence[str], least: int) -> bool:
    """Whether it lacks a trait that all the other ids have, or has one that none has."""
    if not name or len(others) < least:
        return False
    return any({bool(trait.search(each)) for each in others} == {not trait.search(name)} for trait in _TRAITS)


def _doubt(place: str, name: str) -> InputError:
    return InputError(
        f"{place}, {name!r}, seems to be no examinee, but a key, points or totals. Name it in {option('ignore')} to "
        f"leave it out, or in {option('keep')} if it is a person."
    )


class Sieve:
    """Finds the people among some `rows`. Rows that are not `identified` have only their numbers for ids."""

    def __init__(self, rows: Rows, nameless: NDArray[np.bool_], identified: bool, source: Source, notes: Notes) -> None:
        self._rows, self._nameless, self._identified = rows, nameless, identified
        self._source, self._notes = source, notes
        self._id_name = "" if rows.layout.ids is None else rows.table.names[rows.layout.ids]
        self._kept = np.ones(len(nameless), bool)
        self.named: set[str] = set()  # the rows that `keep` or `ignore` named

    def people(self, top: bool, bottom: bool) -> Rows:
        """`top` and `bottom` say whether the rows begin and end their table."""
        rows, every = self._rows, range(len(self._kept))
        odd = np.flatnonzero(self._nameless)
        if len(odd) > EDGE:  # most are empty
            self._kept[odd] = cells.to_marks(rows.cells.iloc[odd]).any(1)
        if self._identified:
            odd = np.union1d(odd, suspects(rows.people, [*filter(None, [self._id_name]), *rows.layout.rows]))
        for inward in [every] * top + [every[::-1]] * bottom:
            self._walk(inward)
        if rows.marks.max() == cells.INVALID:
            odd = np.union1d(odd, np.flatnonzero(rows.marks.max(1) == cells.INVALID))
        for row in odd[self._kept[odd]].tolist():
            self._kept[row] = self._is_person(row, edge=False)
            if self._kept[row] and cells.INVALID in rows.marks[row]:
                self._kept[row + 1 :] = False  # the table is refused for that cell
                break
        return rows.only(self._kept)

    def _walk(self, inward: range) -> None:
        """From an edge to the first person who answered. An empty row next to a stray one is nobody's either."""
        strays = False
        for row in islice(filter(self._kept.__getitem__, inward), EDGE):
            blank = not self._rows.marks[row].any()
            if not self._is_person(row, edge=True) or (strays and blank and not self._name(row)):
                self._kept[row], strays = False, True
            elif not blank:
                return

    def _is_person(self, row: int, edge: bool) -> bool:
        name, nameless = self._name(row), self._nameless[row]
        place = f"{self._rows.table.where}: data row {self._rows.numbers[row]}"
        if name in self._rows.layout.rows and (name in self._source.ignore or not nameless):
            self.named.add(name)
            return name in self._source.keep
        cause = self._stray(row, name, edge, place)
        if cause is None and nameless:
            if self._rows.marks[row].any():
                raise InputError(f"{place} has responses but no person id. Give it an id.")
            cause = "has neither an id nor a response" if name else None
        if cause:
            self._notes.warn(f"{place}{f', {cells.show(name)},' * bool(name)} {cause}, and is left out.")
        elif self._identified:
            _require_id(name, lambda: self._others, place)
        return not (cause or nameless)

    def _stray(self, row: int, name: str, edge: bool, place: str) -> str | None:
        """What shows that the row is no person's, if anything does."""
        marks, nameless = self._rows.marks[row], bool(self._nameless[row])
        heading = bool(name) and names.fold(name) == names.fold(self._id_name)
        invalid, given = cells.INVALID in marks, marks[marks != cells.BLANK]
        if (heading or invalid) and self._texts(row) == [
            self._rows.table.names[each] for each in self._rows.layout.items
        ]:
            return "repeats the header"
        caption = is_caption(name) and self._captions_are_rare
        if caption and (not re.fullmatch(_PERSONAL, name) or nameless or self._is_unlike(name, 2)):
            if invalid or (given == cells.RIGHT).all():
                return "holds a key, points or statistics"
            raise _doubt(place, name)
        if (marks == cells.RIGHT).all() and (caption or (edge and self._is_unlike(name, _ENOUGH))):
            raise _doubt(place, name)
        if not edge or not (invalid or cells.RIGHT not in marks):
            return None
        odd = heading or nameless or self._is_unlike(name, 2)
        if not len(given):
            after_gap = row > 0 and self._nameless[row - 1] and len(name.split()) > 2
            return "is a note" if is_prose(name) and (odd or after_gap) else None
        return "holds labels or statistics in place of answers" if self._holds_labels(row, odd) else None

    def _holds_labels(self, row: int, odd: bool) -> bool:
        """They differ from each other, where a person's undeclared code, such as "no answer", would repeat."""
        given = [(text, mark) for text, mark in zip(self._texts(row), self._rows.marks[row], strict=True) if mark]
        texts = {text for text, _ in given}
        if odd:  # under free answers no text is invalid
            labels = sum(mark == cells.INVALID or is_prose(text) or text[0] == "{" for text, mark in given)
            return 2 * labels > len(given) and (len(texts) > 1 or len(given) == 1)
        # The questions' wording, or a note where there is no column of ids, shows itself whatever the row's name.
        count = len(self._rows.layout.items)
        whole = len(texts) == count > 2 or (len(given) == 1 and not self._identified and len(min(texts).split()) > 2)
        return whole and all(mark == cells.INVALID and (is_prose(text) or text[0] == "{") for text, mark in given)

    def _texts(self, row: int) -> list[str]:
        return list(map(names.label, self._rows.cells.iloc[row, self._rows.layout.items]))

    def _name(self, row: int) -> str:
        """Its id; failing that, the first text beside its answers."""
        rows = self._rows
        if self._identified and not self._nameless[row]:
            return names.label(rows.people[row])
        beside = sorted(set(range(rows.cells.shape[1])).difference(rows.layout.items, rows.table.partitions))
        return next(filter(None, (names.label(rows.cells.iat[row, column]) for column in beside)), "")

    def _is_unlike(self, name: str, least: int) -> bool:
        return self._identified and _is_unlike(name, self._others, least)

    @cached_property
    def _ordinary(self) -> list[str]:
        """The names of the first rows that have both right and wrong answers, and nothing invalid."""
        marks = self._rows.marks[:_COMPARED]
        mixed = (marks == cells.RIGHT).any(1) & (marks == cells.WRONG).any(1) & (marks != cells.INVALID).all(1)
        return list(map(self._name, np.flatnonzero(mixed & ~self._nameless[:_COMPARED]).tolist()))

    @cached_property
    def _others(self) -> list[str]:
        return [each for each in self._ordinary if not re.fullmatch(_SUSPECT, each[:_LONGEST])]

    @cached_property
    def _captions_are_rare(self) -> bool:
        """Where most names are such as "key 17", that says nothing."""
        return len(self._ordinary) <= 2 * len(self._others) + 2
