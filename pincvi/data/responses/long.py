"""Long tables, with a row for each answer: person, item, response. They stay sparse."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, names
from pincvi.data.columns import as_text
from pincvi.data.formats.opened import Opened
from pincvi.data.responses.coding import Coder
from pincvi.data.responses.wide import Wanted, id_rank, is_id_name
from pincvi.data.source import Source, option
from pincvi.data.spool import Spool
from pincvi.errors import InputError

ITEM_NAMES = ("item", "item_id", "itemid", "task", "question")
RESPONSE_NAMES = ("response", "resp", "score", "correct", "answer")
_PEOPLE = 2**14  # in a batch
_IGNORED = -2  # in place of an item's position
_ENTRY = np.dtype([("person", np.int16), ("item", np.int32), ("mark", np.int8), ("choice", np.int32)])


@dataclass(frozen=True)
class LongLayout:
    person: int
    item: int
    response: int
    spare: dict[str, int]
    extra: list[str]
    ignored: list[str]  # names of items whose rows are passed over


def lay_out_long(table: Opened, source: Source, wanted: Wanted) -> LongLayout | None:
    """None if the table is wide."""
    if source.item is None and source.response is None:
        folded = set(map(names.fold, table.names))
        if folded.isdisjoint(ITEM_NAMES) or folded.isdisjoint(RESPONSE_NAMES):
            return None
        if wanted.q.named and not folded.isdisjoint(map(names.fold, wanted.q.items)):
            return None
    given = table.require([source.id, source.item, source.response, *source.keep]) | table.find(source.ignore)
    ignored = [name for name in source.ignore if name not in given]
    if misused := sorted(set(names.respell(ignored, wanted.q.items)).intersection(wanted.q.items)):
        raise InputError(
            f"{table.where}: {names.listing(misused)} is an item of {wanted.owner}, so it cannot be ignored."
        )
    spare = table.find(wanted.spare) | {name: given[name] for name in source.keep}
    free = [
        column for column, name in enumerate(table.names) if name and column not in (*given.values(), *spare.values())
    ]

    def settle(role: str, chosen: str | None, candidates: list[int]) -> int:
        if chosen is None and len(candidates) != 1:
            raise InputError(
                f"{table.where} is a long table, but which of its columns {names.listing(filter(None, table.names))} "
                f"holds the {role} is unclear. Name it with `{role}` (--{role}{'-column' * (role != 'id')})."
            )
        column = candidates[0] if chosen is None else given[chosen]
        free[:] = [each for each in free if each != column]
        return column

    item = settle("item", source.item, [each for each in free if names.fold(table.names[each]) in ITEM_NAMES])
    response = settle(
        "response", source.response, [each for each in free if names.fold(table.names[each]) in RESPONSE_NAMES]
    )
    # An unnamed first column holds the ids, unless a named one does: R and pandas write row numbers there. Beside
    # another column of ids, a bare "id" may number the rows too.
    likely = [each for each in free if is_id_name(table.names[each])]
    likely += [
        each
        for each in free
        if len(likely) == 1 and id_rank(table.names[likely[0]]) == 1 and id_rank(table.names[each]) == 3
    ]
    person = settle("id", source.id, likely or list(free) or [0] * (not table.names[0]))
    spare = {name: column for name, column in spare.items() if column != person}
    return LongLayout(person, item, response, spare, [table.names[column] for column in free], ignored)


class Gatherer:
    """Collects each person's answers from rows in any order. Only ids and spare columns must fit in memory."""

    def __init__(self, wanted: Wanted, coder: Coder, repeats: str | None, choices: dict[str, int] | None) -> None:
        """Given `choices`, it numbers the cells' tokens in it."""
        self._items, self._owner, self._coder = wanted.q.items, wanted.owner, coder
        self._repeats, self._choices = repeats, choices
        markers = coder.markers(wanted.q)
        self._markers = list(dict.fromkeys(markers))
        self._marker_of = np.array([*map(self._markers.index, markers), 0, 0])
        self._respell = names.speller(self._items)
        self._positions = {item: position for position, item in enumerate(self._items)}
        self._numbers: dict[object, int] = {}  # of people, in order of first appearance
        self._spare: dict[str, dict[int, str]] = defaultdict(dict)  # by name, then by person
        self._spool = Spool()
        self._entries: dict[int, list[Callable[[], NDArray[np.void]]]] = defaultdict(list)  # by batch

    def add(self, rows: pd.DataFrame, layout: LongLayout, where: str, first: int) -> None:
        """`first` is the number of the first of the `rows` among the data rows there."""

        def place(row: int) -> str:
            person, item = (cells.show(rows[column].iloc[row]) for column in (layout.person, layout.item))
            return f"{where}: data row {first + row} (person {person}), item {item}"

        item = self._item_positions(rows[layout.item], layout, place)
        person = self._people(rows[layout.person], item != _IGNORED)
        codes, tokens = cells.tokenise(rows[layout.response])
        marks = np.array([list(map(marker, tokens)) for marker in self._markers], np.int8)[self._marker_of[item], codes]
        marks[item == _IGNORED] = cells.BLANK
        blank = (item == _IGNORED) | ((person < 0) & (item < 0) & (marks == cells.BLANK))
        for numbers, what in ((person, "person id"), (item, "item")):
            if (lacking := (numbers < 0) & ~blank).any():
                raise InputError(f"{where}: data row {first + lacking.argmax()} has no {what}. Fill it in.")
        if faulty := cells.first_invalid(marks[:, None]):
            row = faulty[0]
            remedy = self._coder.remedy(self._markers[self._marker_of[item[row]]])
            raise InputError(f"{place(row)} holds {cells.show(rows[layout.response].iloc[row])}. {remedy}")

        kept = np.flatnonzero(~blank)
        for name, column in layout.spare.items():
            self._note(name, person[kept], rows[column].iloc[kept], where)
        kept = kept[np.argsort(person[kept] // _PEOPLE, kind="stable")]
        entries = np.zeros(len(kept), _ENTRY)
        batch, entries["person"] = np.divmod(person[kept], _PEOPLE)
        entries["item"], entries["mark"] = item[kept], marks[kept]
        if (choices := self._choices) is not None:
            entries["choice"] = np.array([choices.setdefault(each, len(choices)) for each in tokens])[codes[kept]]
        numbers, firsts = np.unique(batch, return_index=True)
        for number, part in zip(numbers, np.split(entries, firsts)[1:], strict=True):
            self._entries[number].append(self._spool.put(part, part.nbytes))

    def batches(self, name: str, where: str) -> Iterator[tuple[NDArray[np.void], pd.Index, dict[str, pd.Series]]]:
        """Entries in order of person and item; ids under `name`; and the spare columns."""
        everyone = pd.Index(list(self._numbers), name=name or "id")
        for number in sorted(self._entries):
            numbers = range(len(everyone))[number * _PEOPLE : (number + 1) * _PEOPLE]
            people, entries = (
                everyone[numbers.start : numbers.stop],
                np.concatenate([get() for get in self._entries[number]]),
            )
            pairs = entries["person"].astype(np.int64) * len(self._items) + entries["item"]
            order = np.argsort(pairs, kind="stable")
            repeated = np.diff(pairs[order]) == 0
            if repeated.any() and self._repeats is None:
                twice = entries[order[repeated.argmax()]]
                raise InputError(
                    f"{where}: person {cells.show(people[twice['person']])} has more than one row for item "
                    f"{self._items[twice['item']]!r}. Keep one, or choose the first or last with {option('repeats')}."
                )
            dropped = np.append(False, repeated) if self._repeats == "first" else np.append(repeated, False)
            spare = {key: pd.Series([known.get(each, "") for each in numbers]) for key, known in self._spare.items()}
            yield entries[order[~dropped]], people, spare

    def _people(self, column: pd.Series, counted: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Each `counted` row's person, by number; −1 for none."""
        codes = np.full(len(column), -1)
        codes[counted], ids = (column if counted.all() else column[counted]).factorize()
        known = self._numbers
        given = ids.tolist()
        bare = map(names.label, given) if any(isinstance(each, str) for each in given) else given
        numbers = [-1 if each == "" else known.setdefault(each, len(known)) for each in bare]
        return np.array([*numbers, -1])[codes]

    def _item_positions(self, column: pd.Series, layout: LongLayout, place: Callable[[int], str]) -> NDArray[np.int64]:
        codes, labels = column.factorize()
        spelled = [self._respell(names.label(each)) for each in labels.tolist()]
        ignored = set(map(names.fold, layout.ignored))
        positions = self._positions | {name: _IGNORED for name in spelled if names.fold(name) in ignored}
        if unknown := [name for name in spelled if name and name not in positions]:
            raise InputError(
                f"{place(int((codes == spelled.index(unknown[0])).argmax()))} is not an item of "
                f"{self._owner}.{names.hint(unknown, self._items)} Rename the item, remove its rows, or "
                f"{option('ignore')} it."
            )
        return np.array([*(positions.get(name, -1) for name in spelled), -1])[codes]

    def _note(self, name: str, person: NDArray[np.int64], column: pd.Series, where: str) -> None:
        """A spare column holds one value for each person, in any of their rows."""
        codes, values = column.factorize()
        texts, known = [*as_text(values), ""], self._spare[name]
        for number, code in pd.DataFrame({"person": person, "code": codes}).drop_duplicates().to_numpy().tolist():
            if texts[code] and known.setdefault(number, texts[code]) != texts[code]:
                raise InputError(
                    f"{where}: person {cells.show(list(self._numbers)[number])} has both {cells.show(known[number])} "
                    f"and {cells.show(texts[code])} in column {name!r}. Give each person one value."
                )
