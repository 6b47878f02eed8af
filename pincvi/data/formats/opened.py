"""A table of any format, once its header is known."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import pandas as pd
import pyarrow as pa

from pincvi.data import names
from pincvi.errors import InputError


@dataclass(frozen=True)
class Opened:
    where: str  # what messages call it
    kind: str  # its format, in words
    names: Sequence[str]  # "" for a column that the header leaves unnamed
    batches: Callable[[], Iterator[pd.DataFrame]]  # of rows, with columns numbered from 0; text is exactly as typed
    positional: Sequence[int] = ()  # columns that no header names; their `names` are their numbers from 1
    placed: bool = False  # whether the user has said that the positional columns are the answers
    padded: bool = True  # whether spaces at the ends of an id are layout
    partitions: Sequence[int] = ()  # columns that come from the names of folders
    lost_ids: bool = False  # whether the file had ids outside its columns, which no longer match its rows

    @cached_property
    def first(self) -> pd.DataFrame:
        return next(self.batches(), pd.DataFrame(columns=range(len(self.names))))

    def find(self, wanted: Iterable[str]) -> dict[str, int]:
        """Where those of the `wanted` columns that it has are, whatever their letter case and spaces."""
        found = {}
        for name in wanted:
            exact = [column for column, each in enumerate(self.names) if each == name]
            same = exact or [column for column, each in enumerate(self.names) if names.fold(each) == names.fold(name)]
            if len(same) > 1:
                raise InputError(f"{self.where} has {len(same)} columns named {name!r}. Rename all but one.")
            if same:
                found[name] = same[0]
        return found

    def require(self, wanted: Iterable[str | None]) -> dict[str, int]:
        given = [name for name in wanted if name is not None]
        found = self.find(given)
        if lacking := [name for name in given if name not in found]:
            by_number = lacking[0].isdigit() and not self.positional
            numbered = " It has a header, so give a column's name and not its number." * by_number
            raise InputError(
                f"{self.where} has no column {names.listing(lacking)}.{numbered or names.hint(lacking, self.names)} "
                f"Its columns are {names.listing(filter(None, self.names))}."
            )
        return found


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(
            "This format needs the packages of the extra 'formats'. Run: pip install 'pincvi[formats]'"
        ) from None


def of_frame(frame: pd.DataFrame, where: str, kind: str = "a table in memory", *, padded: bool = False) -> Opened:
    """Its index is left out."""
    labels, count = names.labels(frame.columns), frame.shape[1]
    table = frame.set_axis(pd.RangeIndex(count), axis=1)
    return Opened(
        where, kind, labels or numbers(count), lambda: iter([table]), () if labels else range(count), padded=padded
    )


def numbers(count: int) -> list[str]:
    return [str(column + 1) for column in range(count)]


def text_frame(columns: Iterable[pa.Array | pa.ChunkedArray]) -> pd.DataFrame:
    """It shares their memory."""
    return pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns))), copy=False)


def from_rows(rows: Sequence[Sequence[str]], width: int) -> pd.DataFrame:
    return text_frame(pa.array([row[column] for row in rows], pa.string()) for column in range(width))
