"""What is known of each person besides their responses: a weight, a group, a cluster."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pincvi.data import cells, columns
from pincvi.data.batch import Responses
from pincvi.data.tables import TableLike
from pincvi.errors import InputError

# The name of a column; a Series by person id; or one value for each person, in order.
Column: TypeAlias = str | pd.Series | ArrayLike


@dataclass(frozen=True)
class Facts:
    """Of the people of one batch."""

    people: pd.Index
    by_role: dict[str, pd.Series]

    def numbers(self, role: str, most: float = np.inf) -> NDArray[np.float64]:
        remedy = "Give everyone a number " + ("of 0 or more." if most == np.inf else f"from 0 to {most:g}.")
        return columns.as_numbers(self.by_role[role], self._place(role), remedy, most)

    def numbered(self, role: str, known: dict[str, int]) -> NDArray[np.int64]:
        """Each person's label, by its number in `known`, to which new ones are added."""
        remedy = "Fill it in, with a label such as 'unknown' if need be."
        codes, labels = columns.as_labels(self.by_role[role], self._place(role), remedy)
        return np.array([known.setdefault(label, len(known)) for label in labels], np.int64)[codes]

    def _place(self, role: str) -> columns.Place:
        return lambda row: f"The {role} of person {cells.show(self.people[row])}"


class Persons:
    """Finds each role's column. One given by name is in the `table` if there is one, or else among the responses."""

    def __init__(self, sources: Mapping[str, Column | None], table: TableLike | None) -> None:
        self.sources = {role: source for role, source in sources.items() if source is not None}
        self.names = {role: source for role, source in self.sources.items() if isinstance(source, str)}
        self._table = table
        if table is not None and not self.names:
            raise InputError(
                "A table of persons is given, but none of its columns is named. Name one, or leave it out."
            )

    def attach(self, batches: Iterable[Responses]) -> Iterator[tuple[Responses, Facts]]:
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
            for where, table in keyed:
                found |= dict(_look_up(table, batch.people, where).items())
            for role, name in self.names.items() if self._table is None else ():
                if name not in batch.spare:
                    raise InputError(
                        f"The responses have no column {name!r}, besides the items, for the {role}. Add it, or give a "
                        "table of persons that has it."
                    )
                found[role] = batch.spare[name]
            yield batch, Facts(batch.people, found)
        _check_lengths({role: each for role, each in listed.items() if len(each) > done}, f"{done:,}")

    def _keyed(self, key: str) -> list[tuple[str, pd.DataFrame]]:
        series = {role: each for role, each in self.sources.items() if isinstance(each, pd.Series)}
        tables = [
            (where := f"The Series for the {role}", columns.by_text(each.to_frame(role), where))
            for role, each in series.items()
        ]
        if self._table is not None:
            where = "The table of persons"
            table = columns.read_keyed(self._table, key, list(dict.fromkeys(self.names.values())), (), where)
            tables.append((where, table[list(self.names.values())].set_axis(list(self.names), axis=1)))
        return tables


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
    rows = table.index.get_indexer(columns.as_text(people))
    if (rows < 0).any():
        raise InputError(
            f"{where} has no row for person {cells.show(people[int(rows.argmin())])}. Add one, with the id written as "
            "in the responses."
        )
    return table.iloc[rows]
