"""People's ids, and finding repeated ones in a table too large for memory."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pincvi.data.names import listing
from pincvi.data.source import option
from pincvi.errors import InputError

_MASKS = np.array([256**count - 1 for count in range(9)], np.uint64)
_ODD = 0x9E3779B97F4A7C15
_HASHED_BYTES = 256


def read_ids(column: pd.Series, name: str, padded: bool) -> tuple[pd.Index, NDArray[np.bool_]]:
    """The ids, without spaces at their ends if those are `padded`, and which rows have none."""
    if isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_string(column.dtype.pyarrow_dtype):
        given = column.array.__arrow_array__().fill_null("")
        bare = pc.utf8_trim_whitespace(given)
        return pd.Index((bare if padded else given).to_pandas(), name=name), pc.equal(bare, "").to_numpy()
    people = pd.Index(np.asarray(column) if column.dtype == "category" else column, name=name)
    if not pd.api.types.is_string_dtype(people.dtype):
        return people, people.isna()
    bare = people.astype(str).str.strip()
    return bare if padded else people, people.isna() | np.asarray(bare == "")


def require_distinct(people: pd.Index, where: str) -> None:
    if people.has_duplicates:
        origin = f"the column {people.name!r}" if people.name else "the index"
        raise InputError(
            f"{where}: duplicate person id {listing(people[people.duplicated()].unique())}. Give each row an id of its "
            f"own. They are read from {origin}; name another column with {option('id')}."
        )


class Register:
    """Eight bytes a person find ids that repeat across batches."""

    def __init__(self, where: str) -> None:
        self._where = where
        self._hashes: list[NDArray[np.uint64]] = []

    def add(self, people: pd.Index) -> None:
        self._hashes.append(np.sort(_hashes(people)))
        if len(_twice(self._hashes[-1])):
            require_distinct(people, self._where)

    def close(self, again: Callable[[], Iterator[pd.Index]]) -> None:
        """Only if two hashes agree are the ids read `again`, to be sure."""
        if len(self._hashes) > 1:
            ordered = np.concatenate(self._hashes)
            self._hashes.clear()
            ordered.sort()
            if len(twice := _twice(ordered)):
                first, *rest = (people[np.isin(_hashes(people), twice)] for people in again())
                require_distinct(first.append(rest), self._where)


def _twice(ordered: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return ordered[1:][ordered[1:] == ordered[:-1]]


def _hashes(people: pd.Index) -> NDArray[np.uint64]:
    if not isinstance(people.dtype, pd.StringDtype):
        return pd.util.hash_array(people.to_numpy(), categorize=False)
    # From Arrow's buffers, eight bytes at a time: ten times as quick as hashing Python's strings.
    text = pa.table({"id": people.array.__arrow_array__()})["id"].cast(pa.large_string()).combine_chunks()
    _, offsets, content = text.buffers()
    ends = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    padded = np.append(np.frombuffer(content, np.uint8), np.zeros(8, np.uint8))
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)  # one starts at every byte
    hashes, starts, left = np.zeros(len(text), np.uint64), ends[:-1], np.diff(ends)
    for offset in range(0, min(left.max(), _HASHED_BYTES), 8):
        word = words[np.minimum(starts + offset, len(words) - 1)] & _MASKS[np.clip(left - offset, 0, 8)]
        hashes += (word ^ (word >> np.uint64(29))) * np.uint64(pow(_ODD, offset + 1, 2**64))
    return hashes
