"""Long tables, with a row for each answer: person, item, response. They stay sparse."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pincvi.data import cells, names
from pincvi.data.spool import Spool
from pincvi.errors import InputError

_ITEM = ("item", "item_id", "itemid")
_RESPONSE = ("response", "resp", "score", "correct")
_PEOPLE = 2**14  # in a batch
_ENTRY = np.dtype([("person", np.int16), ("item", np.int32), ("sign", np.int8)])  # the person within their batch


def long_columns(header: Sequence[str], items: Sequence[str], where: str) -> list[int] | None:
    """Where the person, the item and the response are, if the header is that of a long table."""
    folded = [name.casefold() for name in header]
    item, response = ([column for column, name in enumerate(folded) if name in known] for known in (_ITEM, _RESPONSE))
    if not (item and response) or {folded[item[0]], folded[response[0]]} & {name.casefold() for name in items}:
        return None
    # An unnamed first column holds the ids, unless a named one does: R and pandas write row numbers there.
    others = [column for column, name in enumerate(header) if name and column not in (item[0], response[0])]
    person = others or [0] * (not header[0])
    if len(person) != 1:
        raise InputError(
            f"{where}: a long table has three columns: the person's id, {header[item[0]]!r} and "
            f"{header[response[0]]!r}. This one has {names.listing(filter(None, header))}. Keep just those three; "
            "weights and groups go in a table of persons."
        )
    return [*person, item[0], response[0]]


@dataclass(frozen=True)
class Rows:
    """Some rows of a long table."""

    person: pd.Series
    item: pd.Series
    response: pd.Series
    where: str
    first: int  # the number of the first among the data rows there


class Gatherer:
    """Collects each person's answers from rows in any order. Only the ids must fit in memory."""

    def __init__(self, items: Sequence[str], owner: str) -> None:
        self._items, self._owner = items, owner
        self._respell = names.speller(items)
        self._positions = {item: position for position, item in enumerate(items)}
        self._numbers: dict[object, int] = {}  # of people, in order of first appearance
        self._spool = Spool()
        self._entries: dict[int, list[Callable[[], NDArray[np.void]]]] = defaultdict(list)  # by batch

    def add(self, rows: Rows) -> None:
        signs = cells.to_signs(rows.response.to_frame())[:, 0]
        if faulty := cells.first_invalid(signs[:, None]):
            raise InputError(
                f"{self._place(rows, faulty[0])} holds {cells.show(rows.response.iloc[faulty[0]])}. Write 1 for "
                "right and 0 for wrong, and leave a missing response empty."
            )
        person, item = self._people(rows), self._item_positions(rows)
        blank = (person < 0) & (item < 0) & (signs == 0)
        for numbers, what in ((person, "person id"), (item, "item")):
            if (lacking := (numbers < 0) & ~blank).any():
                raise InputError(f"{rows.where}: data row {rows.first + lacking.argmax()} has no {what}. Fill it in.")
        kept = np.flatnonzero(~blank)
        kept = kept[np.argsort(person[kept] // _PEOPLE, kind="stable")]
        entries = np.empty(len(kept), _ENTRY)
        batch, entries["person"] = np.divmod(person[kept], _PEOPLE)
        entries["item"], entries["sign"] = item[kept], signs[kept]
        numbers, firsts = np.unique(batch, return_index=True)
        for number, part in zip(numbers, np.split(entries, firsts)[1:], strict=True):
            self._entries[number].append(self._spool.put(part, part.nbytes))

    def batches(self, name: str, where: str) -> Iterator[tuple[sparse.csr_array, pd.Index]]:
        """Signs (person, item), and ids under `name`."""
        everyone = pd.Index(list(self._numbers), name=name or "id")
        for number in sorted(self._entries):
            people = everyone[number * _PEOPLE : (number + 1) * _PEOPLE]
            entries = np.concatenate([get() for get in self._entries[number]])
            places = entries["person"].astype(np.int32), entries["item"]
            signs = sparse.csr_array((entries["sign"], places), (len(people), len(self._items)))
            if signs.nnz < len(entries):  # repeats have been summed
                person, item, _ = entries[pd.MultiIndex.from_arrays(places).duplicated().argmax()]
                raise InputError(
                    f"{where}: person {cells.show(people[person])} has more than one row for item "
                    f"{self._items[item]!r}. Keep one."
                )
            signs.eliminate_zeros()
            yield signs, people

    def _people(self, rows: Rows) -> NDArray[np.int64]:
        """Each row's person, by number; −1 for none."""
        codes, ids = rows.person.factorize()
        known = self._numbers
        bare = (each.strip() if isinstance(each, str) else each for each in ids.tolist())
        numbers = [-1 if each == "" else known.setdefault(each, len(known)) for each in bare]
        return np.array([*numbers, -1])[codes]

    def _item_positions(self, rows: Rows) -> NDArray[np.int64]:
        codes, labels = rows.item.factorize()
        # A column of whole numbers turns to floats when it has a gap.
        whole = (int(each) if isinstance(each, float) and each.is_integer() else each for each in labels.tolist())
        spelled = [self._respell(str(each).strip()) for each in whole]
        if unknown := [name for name in spelled if name and name not in self._positions]:
            row = int((codes == spelled.index(unknown[0])).argmax())
            raise InputError(
                f"{self._place(rows, row)} is not an item of {self._owner}.{names.hint(unknown, self._items)} "
                "Rename the item, or remove its rows."
            )
        return np.array([*(self._positions.get(name, -1) for name in spelled), -1])[codes]

    @staticmethod
    def _place(rows: Rows, row: int) -> str:
        person, item = (cells.show(column.iloc[row]) for column in (rows.person, rows.item))
        return f"{rows.where}: data row {rows.first + row} (person {person}), item {item}"
