"""Labels of items and attributes, and matching one side's items to the other's."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches

import pandas as pd

from pincvi.data.cells import show
from pincvi.errors import InputError

_LISTED = 5


def labels(index: pd.Index) -> list[str] | None:
    """The labels as text, so that item 7 is item "7". None where they are only pandas' row numbers."""
    if isinstance(index, pd.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None):
        return None
    return ["" if pd.isna(label) is True else str(label).strip() for label in index]


def listing(names: Iterable[object]) -> str:
    shown = [show(name) for name in names]
    more = f" and {len(shown) - _LISTED:,} more" if len(shown) > _LISTED else ""
    return ", ".join(shown[:_LISTED]) + more


def require_distinct(names: Sequence[str], kind: str, where: str, advice: str = "") -> None:
    if "" in names:
        raise InputError(f"{where}: {kind} number {names.index('') + 1} has no name. Give every {kind} a name.{advice}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{where}: duplicate {kind} name {listing(repeated)}. Give every {kind} a name of its own.{advice}"
        )


def speller(items: Sequence[str]) -> Callable[[str], str]:
    """Spells a name as the item that it differs from in letter case alone, if there is just one."""
    counts = Counter(item.casefold() for item in items)
    spelling = {item.casefold(): item for item in items if counts[item.casefold()] == 1}
    return lambda name: spelling.get(name.casefold(), name)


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


def match(columns: Sequence[str], items: Sequence[str], where: str, other: str, remedy: str | None) -> list[int]:
    """Each column's position among `items`, which belong to `other`.

    Every column must be an item. Every item must have a column too, unless there is no `remedy` to advise.
    """
    position = {item: index for index, item in enumerate(items)}
    present = set(columns)
    absent = [item for item in items if item not in present]
    if unknown := [column for column in columns if column not in position]:
        advice = hint(unknown, absent)
        if len(unknown) == len(columns):
            advice += f" The header should name the items: {listing(items)}."
            advice += " Or, in a long table, name the columns person, item and response." * (len(columns) in (2, 3))
        raise InputError(
            f"{where}: column {listing(unknown)} is not an item of {other}.{advice} Rename or remove the column. "
            "Person ids belong in the first column of a file, or in the index of a DataFrame."
        )
    if absent and remedy is not None:
        raise InputError(f"{where}: there is no column for item {listing(absent)} of {other}. {remedy}")
    return [position[column] for column in columns]
