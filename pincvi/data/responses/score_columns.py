"""Telling scores from raw answers that look like them, such as True and False, where a table has both."""

import re
from collections.abc import Sequence

import pandas as pd

from pincvi.data import cells, names
from pincvi.data.formats.opened import Opened
from pincvi.data.notes import Notes
from pincvi.data.source import option
from pincvi.data.vocabulary import POINTS, SCORE

_WORD = rf"[\W_]*({SCORE}|{POINTS})[\W_]*"
_AFFIX = re.compile(rf"{_WORD}(?P<after>.+)|(?P<before>.+?){_WORD}")
_GLIMPSE = 2000  # rows


def beside_items(table: Opened, items: Sequence[int], free: Sequence[int], notes: Notes) -> dict[int, tuple[int, str]]:
    """For columns of `items`: the one among the `free` that holds its scores, and the points of a right answer.

    That one is named as in "Q1 [Score]" or "points_Q1"; or every item is followed by one that its points head.
    """
    if not free:
        return {}
    following = {column: _points(table.names, column + 1) for column in items if column + 1 in free}
    by_points = len(following) == len(items) and all(following.values()) and not _points(table.names, items[0])
    if by_points:
        found = {column: (column + 1, points) for column, points in following.items()}
    else:
        own, found = {_bare(table.names[column]): column for column in items}, {}
        for column in sorted(free, reverse=True):
            affixed = _AFFIX.fullmatch(names.fold(table.names[column]))
            if affixed and (item := own.get(_bare(affixed["after"] or affixed["before"]))) is not None:
                found[item] = column, "1"
    if not found:
        return found
    # Columns that never vary may hold the points possible, and ones that agree with the items add nothing.
    some = table.first[:_GLIMPSE]
    earned = cells.to_marks(some[[column for column, _ in found.values()]])
    given = cells.to_marks(some[list(found)])
    agree = (given != cells.INVALID).all() and ((earned > 0) == (given > 0)).all()
    constant = not by_points and len(some) > 5 and all(some[column].nunique() == 1 for column, _ in found.values())
    if agree or constant:
        return {}
    first = min(found)
    notes.warn(
        f"{table.where}: items such as {table.names[first]!r} hold raw answers, so their scores are read from the "
        f"columns such as {table.names[found[first][0]]!r}. To mark the answers instead, give a {option('key')}."
    )
    return found


def _bare(name: str) -> str:
    return names.fold(name).strip("_.-:[]()")


def _points(header: Sequence[str], column: int) -> str:
    """The number that heads a column, if one does. pandas adds .1, .2 and so on to a name that repeats."""
    name = header[column]
    stem = name.rpartition(".")[0]
    number = cells.token(stem if stem in header[:column] and stem else name)
    return number if re.fullmatch(r"\d+(\.\d+)?", number) and number != "0" else ""


def varies_within(table: Opened, column: int, by: list[int]) -> bool:
    some = _tokens(table, [column, *by])
    return len(some.drop_duplicates()) > len(some[by].drop_duplicates())


def marking_of(table: Opened, item: int, response: int, free: Sequence[int]) -> int | None:
    """A column of a long table that, whatever its name, gives 1 or 0 for each answer to each item as a key would."""
    for column in free:
        some = _tokens(table, [item, response, column])
        repeated = len(some) >= 3 * len(some.drop_duplicates()) > 0
        if not repeated or cells.first_invalid(marks := cells.to_marks(some[[column]])):
            continue
        differs = (marks * cells.to_marks(some[[response]]) == -1).any()
        if differs and varies_within(table, column, [item]) and not varies_within(table, column, [item, response]):
            return column
    return None


def _tokens(table: Opened, columns: list[int]) -> pd.DataFrame:
    """Of the first rows that have all those cells."""
    some = table.first[columns][:_GLIMPSE].map(cells.token)
    return some[cells.to_marks(some).all(1)]
