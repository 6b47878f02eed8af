"""Response tables, checked and lined up with a Q-matrix's items."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pincvi.data import cells, files, names
from pincvi.data.columns import places
from pincvi.data.long import Gatherer, Rows, long_columns
from pincvi.data.qmatrix import QMatrix
from pincvi.data.signs import Signs, as_sparse, stack
from pincvi.data.tables import TableLike, as_table
from pincvi.errors import InputError

_LONG_ROWS = 2**20  # of a long table in memory, taken at once
_MOST_DENSE_ITEMS = 1000


@dataclass(frozen=True)
class Responses:
    signs: Signs  # (person, item), in the Q-matrix's order; sparse if the table was long, or is very wide
    people: pd.Index
    q: QMatrix  # if it had no item names, it has taken the table's
    spare: Mapping[str, pd.Series] = field(default_factory=dict)  # the reader's spare columns that the table has


@dataclass(frozen=True)
class Reader:
    """Reads responses to the items of `q`."""

    q: QMatrix
    owner: str  # what messages call the source of the items
    remedy: str | None  # the advice when an item has no column; None counts such items as missing
    spare: Sequence[str] = ()  # names of columns that a wide table may have beside the items

    def read(self, source: TableLike) -> Responses:
        batches = list(self.batches(source))
        if len(batches) == 1:
            return batches[0]
        people = batches[0].people.append([batch.people for batch in batches[1:]])
        spare = {name: pd.concat([batch.spare[name] for batch in batches]) for name in batches[0].spare}
        return Responses(stack([batch.signs for batch in batches]), people, batches[0].q, spare)

    def batches(self, source: TableLike) -> Iterator[Responses]:
        """A file, a folder or a long table in pieces of bounded size, or a wide table in memory whole.

        An id repeated far apart in a file is found only after the last piece.
        """
        if isinstance(source, str | os.PathLike):
            yield from self._stored(Path(source))
            return
        where = "Responses"
        table, spare = as_table(source, where), {}
        if isinstance(table, pd.DataFrame):
            if long := self._long_frame(table, where):
                yield from self._gather(*long, where)
                return
            people, columns = table.index, names.labels(table.columns)
            if columns and (found := self._spare(columns)):
                spare = {name: table.iloc[:, column] for name, column in found.items()}
                kept = [column for column in range(len(columns)) if column not in found.values()]
                table, columns = table.iloc[:, kept], [columns[column] for column in kept]
        else:
            people, columns = pd.RangeIndex(len(table)), None
        if 0 in table.shape:
            raise _empty(where)
        q, positions = self._line_up(columns, table.shape[1], where)
        if people.has_duplicates:
            raise _repeated(people, where)
        yield _checked(table, people, q, positions, where, range(1, len(table) + 1), spare)

    def _spare(self, header: Sequence[str]) -> dict[str, int]:
        """Where the spare columns are. An item is never one."""
        if not self.spare:
            return {}
        items = places(self.q.items if self.q.named else (), self.spare)
        return places(header, [name for name in self.spare if name not in items])

    def _line_up(self, columns: Sequence[str] | None, count: int, where: str) -> tuple[QMatrix, list[int]]:
        q = self.q
        if columns is not None:
            columns = names.respell(columns, q.items) if q.named else columns
            names.require_distinct(columns, "item", where)
            if q.named:
                return q, names.match(columns, q.items, where, self.owner, self.remedy)
        if count != len(q.items):
            raise InputError(
                f"{where}: there are {count} item columns, but {self.owner} has {len(q.items)} items. Without "
                "names on both sides items match by position, so give one column for each, or name them."
            )
        return q if columns is None else replace(q, items=tuple(columns), named=True), list(range(count))

    def _long_frame(self, table: pd.DataFrame, where: str) -> tuple[Iterator[Rows], str] | None:
        """The rows and the name of the ids, if the table is long. Its index may hold the person, or the item too."""
        index = table.index
        levels = range(index.nlevels) if table.shape[1] < 3 and names.labels(index[:1]) is not None else ()
        header = [*(str(index.names[level] or "") for level in levels), *(names.labels(table.columns) or ())]
        if not (columns := long_columns(header, self.q.items, where)):
            return None
        every = [*(index.get_level_values(level).to_series() for level in levels), *(each for _, each in table.items())]
        person, item, response = (every[column] for column in columns)
        parts = (slice(start, start + _LONG_ROWS) for start in range(0, len(table), _LONG_ROWS))
        rows = (Rows(person.iloc[part], item.iloc[part], response.iloc[part], where, part.start + 1) for part in parts)
        return rows, header[columns[0]]

    def _long_rows(self, parts: list[Path]) -> Iterator[Rows]:
        kinds: set[bool] = set()  # of ids: person 7 in one file and "7" in another would become two people
        for path in parts:
            header, first = files.read_header(path), 1
            if not (columns := long_columns(header.names, self.q.items, str(path))):
                raise _mixed(path)
            for batch in files.read_batches(path, header):
                _check_spare_columns(batch, header, str(path))
                person, item, response = (batch[column] for column in columns)
                kinds.update(isinstance(each, str) for each in person.dropna().iloc[:1])
                if len(kinds) > 1:
                    raise _mixed(path)
                yield Rows(person, item, response, str(path), first)
                first += len(batch)

    def _gather(self, rows: Iterator[Rows], name: str, where: str) -> Iterator[Responses]:
        gatherer, found = Gatherer(self.q.items, self.owner), False
        for some in rows:
            gatherer.add(some)
        for signs, people in gatherer.batches(name, where):
            found = True
            yield Responses(signs, people, self.q)
        if not found:
            raise _empty(where)

    def _stored(self, path: Path) -> Iterator[Responses]:
        parts = files.table_files(path)
        header = files.read_header(parts[0]).names
        if columns := long_columns(header, self.q.items, str(parts[0])):
            yield from self._gather(self._long_rows(parts), header[columns[0]], str(path))
            return
        hashes = []
        for batch in self._wide(parts):
            if batch.people.has_duplicates:
                raise _repeated(batch.people, str(path))
            hashes.append(_hashes(batch.people))
            yield batch
        if not hashes:
            raise _empty(str(path))
        # Eight bytes a person find ids that repeat across pieces; only then is the file read again, to be sure.
        ordered = np.concatenate(hashes)
        hashes.clear()
        ordered.sort()
        if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
            first, *rest = (batch.people[np.isin(_hashes(batch.people), twice)] for batch in self._wide(parts))
            if (suspects := first.append(rest)).has_duplicates:
                raise _repeated(suspects, str(path))

    def _wide(self, parts: list[Path]) -> Iterator[Responses]:
        """Each file's columns are matched by name. If the Q-matrix has no names, it takes the first file's."""
        reader, earlier, kind = self, 0, None
        for path in parts:
            for batch in reader._pieces(path, earlier):
                ids = batch.people.name, batch.people.dtype.kind in "iu", set(batch.spare)
                if ids != (kind := kind or ids):
                    raise _mixed(path)
                earlier += len(batch.people)
                reader = replace(reader, q=batch.q)
                yield batch

    def _pieces(self, path: Path, earlier: int) -> Iterator[Responses]:
        """People without ids are numbered on from the `earlier` ones."""
        where = str(path)
        header = files.read_header(path)
        if long_columns(header.names, self.q.items, where):
            raise _mixed(path)
        ids, used = self._columns(path, header)
        if not used:
            raise InputError(
                f"{where}: the header {cells.show(header.names[0])} is a single column. Separate the person's id "
                "and the items by commas, semicolons or tabs."
            )
        q, positions = self._line_up([header.names[column] for column in used], len(used), where)
        start = 1
        for batch in files.read_batches(path, header):
            rows = np.arange(start, start + len(batch))
            start += len(batch)
            _check_spare_columns(batch, header, where)
            table, people = batch, pd.Index(earlier + rows, name="id")
            if ids is not None:
                given = batch[ids]
                people = pd.Index(
                    np.asarray(given) if given.dtype == "category" else given, name=header.names[ids] or "id"
                )
                nameless = people.isna()
                if people.dtype.kind not in "iu":
                    bare = people.astype(str).str.strip()
                    nameless |= np.asarray(bare == "")
                    people = bare if header.line else people  # in a text file, spaces beside a separator are layout
                if nameless.any():
                    if (answered := cells.to_signs(table[used][nameless]).any(1)).any():
                        row = rows[nameless][answered][0]
                        raise InputError(f"{where}: data row {row} has responses but no person id. Give it an id.")
                    table, people, rows = table[~nameless], people[~nameless], rows[~nameless]
            if len(table):
                spare = {name: table[column] for name, column in self._spare(header.names).items()}
                yield _checked(table[used], people, q, positions, where, rows, spare)

    def _columns(self, path: Path, header: files.Header) -> tuple[int | None, list[int]]:
        """The column of ids, if there is one, and the columns of items."""
        spelled = names.respell(header.names, self.q.items) if self.q.named else header.names
        if len(spelled) > 3 and set(spelled[1:]) <= {"0", "1", ""} and "" not in spelled[1:3]:
            raise InputError(f"{path} has no header. Add a first line that names the items.")
        spare = self._spare(header.names).values()
        named = [column for column, name in enumerate(spelled) if name and column not in spare]
        if self.q.named:
            items = set(self.q.items)
            others = [column for column in named if spelled[column] not in items]
        else:
            others = named[: len(named) != len(self.q.items)]
        # An unnamed first column holds the ids, unless a named one does: R and pandas write row numbers there.
        ids = None if spelled[0] else 0
        if others:
            # A column that holds nothing but responses may be an unknown or a misspelt item.
            absent = set(self.q.items) - set(spelled)
            first = others[0]
            doubtful = first > 0 or (self.q.named and names.closest(spelled[first], absent))
            if not doubtful or not _holds_responses(path, header, first):
                ids = first
        return ids, [column for column in named if column != ids]


def _check_spare_columns(batch: pd.DataFrame, header: files.Header, where: str) -> None:
    """Spreadsheets leave unnamed columns beside a table, which must be empty."""
    for column, name in enumerate(header.names):
        if column and not name and cells.to_signs(batch[[column]]).any():
            raise InputError(f"{where}: column {column + 1} has values but no name. Name it or remove it.")


def _holds_responses(path: Path, header: files.Header, column: int) -> bool:
    batch = next(files.read_batches(path, header), None)
    return batch is not None and not cells.first_invalid(cells.to_signs(batch[[column]]))


def _checked(
    table: pd.DataFrame | NDArray[Any],
    people: pd.Index,
    q: QMatrix,
    positions: list[int],
    where: str,
    rows: range | NDArray[np.int64],
    spare: Mapping[str, pd.Series],
) -> Responses:
    signs = cells.to_signs(table)
    if faulty := cells.first_invalid(signs):
        row, column = faulty
        value = table.iat[row, column] if isinstance(table, pd.DataFrame) else table[row, column]
        raise InputError(
            f"{where}: data row {rows[row]} (person {cells.show(people[row])}), item {q.items[positions[column]]!r} "
            f"holds {cells.show(value)}. Write 1 for right and 0 for wrong, and leave a missing response empty."
        )
    if len(q.items) > _MOST_DENSE_ITEMS:  # a short form of a large bank must not grow to the bank's width
        listed = as_sparse(signs)
        columns = np.array(positions, np.int32)[listed.indices]
        listed = sparse.csr_array((listed.data, columns, listed.indptr), (len(signs), len(q.items)))
        return Responses(listed.sorted_indices(), people, q, spare)
    if positions != list(range(len(q.items))):
        given, signs = signs, np.zeros((len(signs), len(q.items)), np.int8, order="F")
        signs[:, positions] = given
    return Responses(np.ascontiguousarray(signs), people, q, spare)


def _hashes(people: pd.Index) -> NDArray[np.uint64]:
    return pd.util.hash_array(people.to_numpy(), categorize=False)


def _empty(where: str) -> InputError:
    return InputError(f"{where}: the table is empty. Give a row for each person and a column for each item.")


def _mixed(path: Path) -> InputError:
    return InputError(
        f"{path} is laid out otherwise than the files before it. Make all the files of a folder long or all wide, "
        "with ids of one name and type."
    )


def _repeated(people: pd.Index, where: str) -> InputError:
    return InputError(
        f"{where}: duplicate person id {names.listing(people[people.duplicated()].unique())}. Give each row an id "
        "of its own. Ids are read from the index of a DataFrame, or from a file's first column if that is no item."
    )
