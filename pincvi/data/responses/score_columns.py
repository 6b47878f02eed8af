"""Telling scores from raw answers that look like them, such as True and False, where a table has both."""

import re
from collections.abc import Iterator, Sequence

import pandas as pd

from pincvi.data import cells, names
from pincvi.data.formats.opened import Opened
from pincvi.data.notes import Notes
from pincvi.data.source import option
from pincvi.data.vocabulary import POINTS, SCORE, headed
from pincvi.errors import InputError

_EARNED = re.compile(rf"(auto)?({SCORE}|{POINTS}|result)(earned|awarded)?")
_OUT_OF = re.compile(r".* /(\d+[.,]\d\d)")  # as in "Q. 2 /2.00"
_GLIMPSE, _ENOUGH = 2000, 8  # rows that are looked at, and the fewest in which a pattern is no accident


def of_items(table: Opened, items: Sequence[int], free: Sequence[int], notes: Notes) -> dict[int, tuple[int, str]]:
    """For columns of `items` in a wide table: the column that holds its scores, and the points of a right answer.

    An item that is not listed holds its own scores, of one point.
    """
    found = _under_points(table, items, set(free)) or _marked(table, items, free) if free else {}
    if found:
        notes.warn(
            f"{table.where}: items such as {table.names[min(found)]!r} hold raw answers, so their scores are read from "
            f"the columns such as {table.names[found[min(found)][0]]!r}. To mark the answers, give a {option('key')}."
        )
    stated = {column: _OUT_OF.fullmatch(table.names[column]) for column in items if "/" in table.names[column]}
    return {column: (column, cells.token(each[1])) for column, each in stated.items() if each} | found


def _under_points(table: Opened, items: Sequence[int], free: set[int]) -> dict[int, tuple[int, str]]:
    """Where each item is followed by a column that its number of points heads."""
    if _points(table.names, items[0]) or not all(each + 1 in free and _points(table.names, each + 1) for each in items):
        return {}
    found = {column: (column + 1, _points(table.names, column + 1)) for column in items}
    if unscored := [table.names[column] for column, (_, points) in found.items() if points == "0"]:
        raise InputError(
            f"{table.where}: item {names.listing(unscored)} is worth no points, so nothing says who got it right. "
            f"Leave it out with {option('ignore')}, or mark the answers by a {option('key')}."
        )
    return found


def _points(header: Sequence[str], column: int) -> str:
    """The number that heads a column, if one does. pandas adds .1, .2 and so on to a name that repeats."""
    stem = header[column].rpartition(".")[0]
    number = cells.token(stem if stem and stem in header[:column] else header[column])
    return number if re.fullmatch(r"\d+(\.\d+)?", number) else ""


def _marked(table: Opened, items: Sequence[int], free: Sequence[int]) -> dict[int, tuple[int, str]]:
    """Columns that are named after an item, as "Q1 [Score]" is, and give each of its answers one score."""
    own, found = {_bare(table.names[column]): column for column in items}, {}
    some = table.first[:_GLIMPSE]
    for column in reversed(free):
        for item, affix in _splits(table.names[column]):
            if item in own and _is_marking(some[own[item]], some[column], affix):
                found[own[item]] = column, "1"
    given, earned = (cells.to_marks(some[list(each)]) for each in (found, [column for column, _ in found.values()]))
    return {} if (given != cells.INVALID).all() and ((earned > 0) == (given > 0)).all() else found


def _splits(name: str) -> Iterator[tuple[str, str]]:
    for gap in re.finditer(r"[\W_]+|(?<=\d)(?=[^\W\d])", name):
        before, after = _bare(name[: gap.start()]), _bare(name[gap.end() :])
        yield from ((before, after), (after, before))


def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", names.fold(name))


def _is_marking(answers: pd.Series, scores: pd.Series, affix: str) -> bool:
    """Points possible never vary, and a flag or a time does not follow from the answer."""
    pairs = _filled(pd.concat([answers, scores], axis=1, ignore_index=True))
    distinct, named = pairs.drop_duplicates(), bool(_EARNED.fullmatch(affix))
    if not distinct[0].is_unique:
        return bool(re.fullmatch(SCORE, affix))
    if distinct[1].nunique() > 1:
        return named or (len(pairs) >= _ENOUGH and not cells.first_invalid(cells.to_marks(distinct[[1]])))
    return named and len(distinct) < 2 and (bool(re.fullmatch(SCORE, affix)) or not distinct[0].isin(["0", "1"]).any())


def varies_within(table: Opened, column: int, by: list[int]) -> bool:
    some = _filled(table.first[[column, *by]][:_GLIMPSE])
    return len(some.drop_duplicates()) > len(some[by].drop_duplicates())


def of_answers(table: Opened, item: int, response: int, free: Sequence[int]) -> list[int]:
    """The columns of a long table that, whatever their names, mark each answer to each item as a key would."""
    found = []
    for column in free:
        some = _filled(table.first[[item, response, column]][:_GLIMPSE])
        given, marks = cells.to_marks(some[[response, column]]).T
        if cells.INVALID in marks or not (marks * given == -1).any():
            continue
        if not varies_within(table, column, [item]) and headed(
            [table.names[column]], r"(correct|right)_?(answer|response)|key"
        ):
            raise InputError(
                f"{table.where}: column {table.names[column]!r} holds a key, so {table.names[response]!r} may hold raw "
                f"answers. Give the {option('key')}; or, if those are scores, name them with `response` "
                "(--response-column)."
            )
        telling = len(some) >= 3 * len(some.drop_duplicates()) or headed([table.names[column]], POINTS)
        if telling and varies_within(table, column, [item]) and not varies_within(table, column, [item, response]):
            found.append(column)
    return found


def _filled(some: pd.DataFrame) -> pd.DataFrame:
    """The tokens of the rows that have no blank."""
    tokens = some.astype(object).map(cells.token)
    return tokens[cells.to_marks(tokens).all(1)]
