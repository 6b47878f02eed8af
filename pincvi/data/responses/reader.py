"""Response tables, checked and lined up with a Q-matrix's items."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, names
from pincvi.data.formats import files
from pincvi.data.formats import fixed_width as strings
from pincvi.data.formats.header import Clues
from pincvi.data.formats.memory import TableLike, as_table
from pincvi.data.formats.opened import Opened, of_frame
from pincvi.data.q.matrix import QMatrix
from pincvi.data.responses import ids
from pincvi.data.responses.batch import Responses, joined
from pincvi.data.responses.coding import Coder, Coding
from pincvi.data.responses.long import ITEM_NAMES, RESPONSE_NAMES, Gatherer, LongLayout, lay_out_long
from pincvi.data.responses.marking import Marking
from pincvi.data.responses.wide import Layout, Wanted, is_id_name, lay_out, require_people
from pincvi.data.source import Source, option
from pincvi.errors import InputError, InputWarning

Rows = NDArray[np.int64]  # numbers among the data rows

_LONG_ROWS = 2**20  # of a long table, taken at once
_IN_MEMORY = "Responses"
_SCORED = Coder(Coding(), "scoring")


@dataclass(frozen=True)
class Reader:
    """Reads responses to the items of `q`. The first four fields are as in `Wanted`."""

    q: QMatrix
    owner: str
    remedy: str | None
    spare: Sequence[str] = ()
    coder: Coder = _SCORED
    detailed: bool = False  # whether each batch has its `detail`

    def read(self, table: TableLike) -> Responses:
        return joined(list(self.batches(table)))

    def batches(self, table: TableLike) -> Iterator[Responses]:
        """A file, a folder or a long table in pieces of bounded size, or a wide table in memory whole.

        An id repeated far apart in a file is found only after the last piece.
        """
        return _Reading(self, Source.of(table)).batches()


class _Reading:
    def __init__(self, reader: Reader, source: Source) -> None:
        self._source, self._coder = source, reader.coder
        self._wanted = Wanted(reader.q, reader.owner, reader.remedy, reader.spare)
        self._marking = Marking(reader.coder, {} if reader.detailed else None)
        self._listed: set[str] = set()  # extra columns

    def batches(self) -> Iterator[Responses]:
        source, found = self._source, False
        if source.layout or source.attribute:
            raise InputError("`layout` and `attribute` are options of a Q-matrix. Leave them out for responses.")
        for batch in self._stored(source.path) if source.path else self._in_memory():
            found = True
            yield batch
        if not found:
            where = source.path or _IN_MEMORY
            raise InputError(f"{where}: the table is empty. Give a row for each person and a column for each item.")

    def _in_memory(self) -> Iterator[Responses]:
        table, q = as_table(self._source.data, _IN_MEMORY), self._wanted.q
        if 0 in table.shape:
            return
        if isinstance(table, np.ndarray) and table.shape[1] == len(q.items) and self._source.bare:
            every = list(range(len(q.items)))
            yield self._marking.wide(
                table, pd.RangeIndex(len(table)), Layout(q, None, every, every, {}, []), _IN_MEMORY, None
            )
            return
        frame = pd.DataFrame(table, copy=False)
        index, opened = frame.index, of_frame(frame, _IN_MEMORY)
        indexed = names.labels(index[:1]) is not None
        if indexed and names.are_row_numbers(index):  # as filtering or sorting leaves them
            indexed = not any(map(is_id_name, set(opened.names) - set(q.items)))
        # The index of a long table may hold the person, or the item too.
        levels = [str(name or "") for name in index.names] if indexed else []
        header = [*levels, *opened.names]
        if lay_out_long(replace(opened, names=header), self._source, self._wanted):
            columns = [*map(index.get_level_values, range(len(levels))), *(each for _, each in frame.items())]
            whole = pd.DataFrame({number: each.array for number, each in enumerate(columns)}, copy=False)
            yield from self._long([replace(opened, names=header, batches=lambda: iter([whole]))], _IN_MEMORY)
            return
        if self._source.id is not None and [self._source.id] == levels:
            self._source = replace(self._source, id=None)
        for batch in self._wide([self._spread(opened)], index, indexed):
            ids.require_distinct(batch.people, _IN_MEMORY)
            yield batch

    def _stored(self, path: Path) -> Iterator[Responses]:
        parts = files.table_files(path)
        first = self._open(parts[0])

        def tables() -> Iterator[Opened]:
            yield first
            yield from map(self._open, parts[1:])

        if lay_out_long(first, self._source, self._wanted):
            yield from self._long(tables(), str(path))
            return
        register = ids.Register(str(path))
        for batch in self._wide(tables()):
            register.add(batch.people)
            yield batch
        register.close(lambda: (batch.people for batch in self._wide(tables())))

    def _open(self, path: Path) -> Opened:
        table = files.open_file(path, self._source, self._clues)
        if table.kind.startswith(strings.FIXED):
            self._source = self._source if self._source.id in (None, *table.names) else replace(self._source, id="id")
            return table
        return self._spread(table)

    def _spread(self, table: Opened) -> Opened:
        answers = self._source.answers
        return table if answers is None else strings.spread(table, answers, len(self._wanted.q.items))

    @cached_property
    def _clues(self) -> Clues:
        q, source = self._wanted.q, self._source
        given = [source.id, source.item, source.response, source.answers, *source.keep, *source.ignore]
        known = [*(q.items if q.named else ()), *(name for name in given if name and not name.isdigit())]
        known += [*ITEM_NAMES, *RESPONSE_NAMES] * bool(known)
        return replace(Clues.naming(known), is_value=self._coder.is_value, codes=self._coder.codes)

    def _wide(
        self, tables: Iterable[Opened], index: pd.Index | None = None, indexed: bool = False
    ) -> Iterator[Responses]:
        """Each table's columns are matched by name. If the Q-matrix has no names, it takes the first table's."""
        earlier, usual = 0, None
        for table in tables:
            if earlier and lay_out_long(table, self._source, self._wanted):
                raise _mixed(table.where)
            layout, start = lay_out(table, self._source, self._wanted, self._coder, indexed), 1
            self._wanted = replace(self._wanted, q=layout.q)
            origin = "the index" if indexed else "row numbers"
            origin = origin if layout.ids is None else f"column {table.names[layout.ids] or 1!r}"
            notes = self._notes(table, f"a row for each person, with ids from {origin}", layout.extra)
            for batch in table.batches():
                rows, start = np.arange(start, start + len(batch)), start + len(batch)
                _check_unnamed(batch, table, layout.items)
                people = pd.Index(earlier + rows, name="id") if index is None else index
                if layout.ids is not None:
                    batch, people, rows = _identified(batch, table, layout, layout.ids, rows)
                if len(batch):
                    kind = people.name, people.dtype.kind in "iu", set(layout.spare)
                    if kind != (usual := usual or kind):
                        raise _mixed(table.where)
                    answers = batch if layout.items == list(range(batch.shape[1])) else batch[layout.items]
                    coded = self._marking.wide(answers, people, layout, table.where, rows)
                    require_people(people, table.where)
                    spare = {name: batch[column] for name, column in layout.spare.items()}
                    yield replace(coded, spare=spare, kept=self._kept(spare), notes=notes)
            earlier += start - 1

    def _long(self, tables: Iterable[Opened], where: str) -> Iterator[Responses]:
        gatherer, kinds = Gatherer(self._wanted, self._coder, self._source.repeats, self._marking.choices), set[bool]()
        for table in tables:
            if (layout := lay_out_long(table, self._source, self._wanted)) is None:
                raise _mixed(table.where)
            notes, first = self._notes(table, _long_note(table, layout), layout.extra), 1
            for batch in table.batches():
                _check_unnamed(batch, table, ())
                # Person 7 in one file and "7" in another would become two people.
                kinds.update(isinstance(each, str) for each in batch[layout.person].dropna().iloc[:1])
                if len(kinds) > 1:
                    raise _mixed(table.where)
                for start in range(0, len(batch), _LONG_ROWS):
                    gatherer.add(batch.iloc[start : start + _LONG_ROWS], layout, table.where, first + start)
                first += len(batch)
            name = _id_name(table, layout.person)
        for entries, people, spare in gatherer.batches(name, where):
            yield replace(
                self._marking.long(entries, people, self._wanted.q), spare=spare, kept=self._kept(spare), notes=notes
            )

    def _kept(self, spare: Mapping[str, pd.Series]) -> list[str]:
        return [name for name in self._source.keep if name in spare]

    def _notes(self, table: Opened, shape: str, extra: list[str]) -> list[str]:
        """It warns of extra columns, once."""
        if new := [name for name in extra if name not in self._listed]:
            self._listed.update(new)
            message = (
                f"{table.where}: column {names.listing(new, 30)} is not an item of {self._wanted.owner}, and is left "
                f"out. Carry it to the scores with {option('keep')}, or {option('ignore')} it."
            )
            warnings.warn(message, InputWarning, stacklevel=2)
        return [table.kind, shape, *([f"extra columns: {names.listing(extra, 30)}"] if extra else [])]


def _identified(
    batch: pd.DataFrame, table: Opened, layout: Layout, column: int, rows: Rows
) -> tuple[pd.DataFrame, pd.Index, Rows]:
    """The rows that have an id in that `column`, their ids, and their numbers. The others must be empty."""
    people, nameless = ids.read_ids(batch[column], _id_name(table, column), table.padded)
    if not nameless.any():
        return batch, people, rows
    if (answered := cells.to_marks(batch[layout.items][nameless]).any(1)).any():
        row = rows[nameless][answered][0]
        raise InputError(f"{table.where}: data row {row} has responses but no person id. Give it an id.")
    return batch[~nameless], people[~nameless], rows[~nameless]


def _long_note(table: Opened, layout: LongLayout) -> str:
    person, item, response = (table.names[column] or 1 for column in (layout.person, layout.item, layout.response))
    return f"a row for each answer: the person in {person!r}, the item in {item!r} and the response in {response!r}"


def _id_name(table: Opened, column: int) -> str:
    return "id" if table.names[column] in ("", str(column + 1)) else table.names[column]


def _check_unnamed(batch: pd.DataFrame, table: Opened, items: Sequence[int]) -> None:
    """Spreadsheets leave unnamed columns beside a table, which must be empty."""
    for column, name in enumerate(table.names):
        if column and not name and column not in items and cells.to_marks(batch[[column]]).any():
            raise InputError(f"{table.where}: column {column + 1} has values but no name. Name it or remove it.")


def _mixed(where: str) -> InputError:
    return InputError(
        f"{where} is laid out otherwise than the files before it. Make all the files of a folder long or all wide, "
        "with ids of one name and type."
    )
