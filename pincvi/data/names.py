"""Labels of items and attributes, and matching one side's items to the other's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

import pandas as pd

from pincvi.data.cells import show
from pincvi.errors import InputError

_UNSEEN = re.compile(r"[\s\u200b-\u200f\ufeff]+")


def labels(index: pd.Index) -> list[str] | None:
    """The labels as text, so that item 7 is item "7". None where they are only pandas' row numbers."""
    if isinstance(index, pd.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None):
        return None
    return list(map(label, index))


def are_row_numbers(index: pd.Index) -> bool:
    """Whether it may be no more than what is left of pandas' own."""
    return index.name is None and index.dtype.kind == "i"


def label(value: object) -> str:
    """7, 7.0 and " 7" are all "7", and a missing value is ""."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, tuple):
        return ", ".join(map(label, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if pd.isna(value) is True else str(value).strip()


@lru_cache(2**17)
def fold(name: str) -> str:
    """What is left of a name without its letter case, spaces and invisible characters."""
    bare = _UNSEEN.sub("", unicodedata.normalize("NFKC", name).casefold())
    return bare[:-2] if bare.endswith(".0") and bare[:-2].isdigit() else bare


def pattern(name: str) -> str:
    """The same for names that differ in their numbers alone, such as Q1 and Q12."""
    return re.sub(r"\d+", "#", fold(name))


def in_order(name: str) -> str:
    """A key that puts Q2 before Q10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def listing(names: Iterable[object], most: int = 5) -> str:
    shown = [show(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def require_distinct(names: Sequence[str], kind: str, where: str, advice: str = "") -> None:
    if "" in names:
        raise InputError(f"{where}: {kind} number {names.index('') + 1} has no name. Give every {kind} a name.{advice}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{where}: duplicate {kind} name {listing(repeated)}. Give every {kind} a name of its own.{advice}"
        )


def speller(items: Sequence[str]) -> Callable[[str], str]:
    """Spells a name as the item that it differs from in letter case and spaces alone, if there is just one."""
    counts = Counter(map(fold, items))
    spelling = {fold(item): item for item in items if counts[fold(item)] == 1}
    return lambda name: spelling.get(fold(name), name)


def respell(columns: Sequence[str], items: Sequence[str]) -> list[str]:
    return list(map(speller(items), columns))


def closest(name: str, items: Iterable[str]) -> str | None:
    """The item that `name` may be a misspelling of."""
    folded = {item.casefold(): item for item in items}
    return next((folded[close] for close in get_close_matches(name.casefold(), folded, 1)), None)


def hint(unknown: Sequence[str], candidates: Sequence[str]) -> str:
    """Sentences, each after a space, on how names came to match none of the `candidates`."""
    close = closest(unknown[0], candidates)
    text = f" Is {show(unknown[0])} meant to be {show(close)}?" if close else ""
    if {name.lstrip("0") for name in unknown} <= {item.lstrip("0") for item in candidates}:
        text += " Names read as numbers lose their leading zeros: read them as text, or pass the file's path."
    return text
