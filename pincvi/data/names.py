"""Labels of items and attributes, and matching one side's items to the other's."""

import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from difflib import get_close_matches
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa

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
    """7, 7.0, b"7" and " 7" are all "7", and a missing value is ""."""
    if isinstance(value, bytes):  # text, or else such as a UUID
        text = value.decode(errors="replace")
        value = text if text.isprintable() and "\ufffd" not in text else value.hex()
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, tuple):
        return ", ".join(map(label, value))
    if isinstance(value, list | np.ndarray | set):
        return json.dumps(list(map(label, sorted(value) if isinstance(value, set) else value)), ensure_ascii=False)
    if isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value):
        return str(value + 0.0).removesuffix(".0") if isinstance(value, float) else str(int(value))
    return "" if pd.isna(value) is True else str(value).strip()


def as_text(values: pd.Index | pd.Series) -> pd.Index:
    """The `label` of each, for matching one table to another. A program that made floats of ids wrote 7 as "7.0"."""
    index = pd.Index(values).to_flat_index()
    if isinstance(index, pd.CategoricalIndex):
        return as_text(index.categories).append(pd.Index([""]))[index.codes].rename(index.name)
    if index.dtype.kind in "iu" and not index.hasnans:
        return pd.Index(pa.array(index.to_numpy()).cast(pa.string()).to_pandas(), name=index.name)  # ten times as quick
    text = index if is_text(index) else pd.Index(list(map(label, index.tolist())), object, name=index.name)
    text = text.astype("string[pyarrow]").fillna("").str.strip()
    return text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).astype(str)


def lost_zeros(ids: pd.Index, others: pd.Index) -> list[str]:
    """A sentence, if leading zeros are all that keeps some of the `ids` from matching one of the `others`."""
    ours, theirs = (pd.Series(each, each.astype("string").str.lstrip("0")) for each in (ids, others.difference(ids)))
    return [
        f"Ids such as {ours[[bare]].iloc[0]!r} and {theirs[[bare]].iloc[0]!r} differ only in leading zeros, which a "
        "spreadsheet drops when it saves a file."
        for bare in ours.index.intersection(theirs.index)[:1]
    ]


def is_text(values: pd.Index | pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) == "string"


@lru_cache(2**17)
def fold(name: str) -> str:
    """What is left of a name without its letter case, spaces and invisible characters."""
    bare = _UNSEEN.sub("", unicodedata.normalize("NFKC", name).casefold())
    return bare[:-2] if bare.endswith(".0") and bare[:-2].isdigit() else bare


def fold_label(name: str) -> str:
    """`fold` for a group, where "1 12" is not "11 2"."""
    return fold(re.sub(r"(?<=\d)\s+(?=\d)", "_", name))


def as_among(value: object, groups: Iterable[str]) -> str:
    """The group's label, spelled as it is among the `groups`."""
    (text,) = as_text(pd.Index([value]))
    return next((each for each in groups if fold_label(each) == fold_label(text)), text)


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
