"""Wide tables, with a row for each person: which columns are the items, and which the ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pincvi.data import cells, names
from pincvi.data.columns import as_text
from pincvi.data.formats.opened import Opened
from pincvi.data.q.matrix import QMatrix
from pincvi.data.responses.coding import Coder
from pincvi.data.source import Source, option
from pincvi.errors import InputError

_PERSON = "(person|student|stu|stud|pupil|examinee|candidate|respondent|user)"
# Names of a column of ids, the surest first.
_ID_NAMES = (rf"({_PERSON}|subject)[._-]?(id|no|number)|id[._-]?{_PERSON}", "id", _PERSON, r".+id|no|number")
_NOBODY = re.compile(r"(answer)?key|totals?|sum|mean|average|max(imum)?\.?(points|score)?|points")
_GLIMPSE = 1000  # rows


@dataclass(frozen=True)
class Wanted:
    """What a table should hold."""

    q: QMatrix
    owner: str  # what messages call the source of the items
    remedy: str | None  # the advice when an item has no column; None counts such items as missing
    spare: Sequence[str]  # names of further columns to take, if it has them


@dataclass(frozen=True)
class Layout:
    q: QMatrix  # if it had no item names, it has taken the table's
    ids: int | None
    items: list[int]  # columns, in the Q-matrix's order
    positions: list[int]  # of those in the Q-matrix
    spare: dict[str, int]
    extra: list[str]  # names of the columns that nobody asked for


def id_rank(name: str) -> int:
    """From 0 for a name that surely is that of ids, to 4 for one that gives no sign of it."""
    return next((rank for rank, each in enumerate(_ID_NAMES) if re.fullmatch(each, names.fold(name))), len(_ID_NAMES))


def is_id_name(name: str) -> bool:
    return id_rank(name) < 3


def require_people(people: pd.Index, where: str) -> None:
    """A key, or a row of points or totals, at either end of a table can hold valid answers."""
    for each in [*people[:2], *people[-2:]]:
        if isinstance(each, str) and _NOBODY.fullmatch(names.fold(each)):
            raise InputError(f"{where}: the row {each!r} seems to be no examinee. Remove it, or give it another id.")


def lay_out(table: Opened, source: Source, wanted: Wanted, coder: Coder, indexed: bool) -> Layout:
    """`indexed` says that a DataFrame's index holds ids."""
    q = wanted.q
    by_name = q.named and not table.positional
    spelled = names.respell(table.names, q.items) if by_name else table.names
    position = {item: place for place, item in enumerate(q.items)} if by_name else {}
    given = table.require([source.id, *source.keep, *source.ignore])
    ids = None if source.id is None else given[source.id]
    spare = {name: column for name, column in table.find(wanted.spare).items() if spelled[column] not in position}
    claimed = {*given.values(), *spare.values()}
    if misused := [name for name in (source.id, *source.ignore) if name and spelled[given[name]] in position]:
        raise InputError(f"{table.where}: column {names.listing(misused)} is an item of {wanted.owner}. Name another.")

    if by_name:
        items = [column for column, name in enumerate(spelled) if name in position]
        names.require_distinct([spelled[column] for column in items], "item", table.where)
        items.sort(key=lambda column: position[spelled[column]])
        positions = [position[spelled[column]] for column in items]
    else:
        items, positions = _by_position(table, claimed, wanted, ids is None), list(range(len(q.items)))
        if not table.positional:
            names.require_distinct([spelled[column] for column in items], "item", table.where)
            q = replace(q, items=tuple(spelled[column] for column in items), named=True)
    taken = claimed | set(items)
    others = [column for column, name in enumerate(spelled) if name and column not in taken]
    if len(items) < len(q.items):
        _check_absent(table, wanted, sorted(set(q.items) - set(spelled), key=position.__getitem__), others, coder)
    if ids is None and not indexed:
        kept = [given[name] for name in source.keep if is_id_name(name)]
        ids = _choose_ids(
            table, [column for column in others + kept if not table.placed or id_rank(spelled[column]) < 4], items
        )
    spare |= {name: given[name] for name in source.keep if given[name] != ids}
    return Layout(q, ids, items, positions, spare, [table.names[column] for column in others if column != ids])


def _by_position(table: Opened, claimed: set[int], wanted: Wanted, may_hold_ids: bool) -> list[int]:
    count = len(wanted.q.items)
    columns = [column for column in table.positional or range(len(table.names)) if column not in claimed]
    named = [column for column in columns if table.names[column]]
    if not table.positional:
        columns = named
    elif (
        len(named) < len(columns) and len(named) >= count and not (len(named) == count and _holds_ids(table, named[0]))
    ):
        columns = named  # each line ends in a separator
    if len(columns) == count + 1 and may_hold_ids and not table.placed:
        ids = next((column for column in columns if is_id_name(table.names[column])), None)
        if ids is not None or _holds_ids(table, columns[0]):
            columns.remove(columns[0] if ids is None else ids)
    if len(columns) != count:
        raise InputError(
            f"{table.where}: there are {len(columns)} item columns, but {wanted.owner} has {count} items. Without "
            f"names on both sides items match by position, so give one column for each, and {option('ignore')} others."
            + _strings_advice(table)
        )
    return columns


def _holds_ids(table: Opened, column: int) -> bool:
    text = as_text(table.first[column][:_GLIMPSE])
    text = text[text != ""]
    return text.is_unique or (len(text) > 1 and text.str.len().max() > 1 and 2 * text.nunique() > len(text))


def _strings_advice(table: Opened) -> str:
    advice = f" For answers written as one string, give their positions or column as {option('answers')}."
    return advice * (len(table.names) <= 3 and len(table.positional) in (0, len(table.names)))


def _check_absent(table: Opened, wanted: Wanted, absent: list[str], others: list[int], coder: Coder) -> None:
    """A misspelt item must not pass for an extra column and a missing item."""
    unknown = [table.names[column] for column in others]
    if len(absent) == len(wanted.q.items):
        advice = next((hint for name in unknown[:3] if (hint := names.hint([name], absent))), "")
        advice += " In a long table, name the columns person, item and response." * (len(unknown) in (2, 3))
        raise InputError(
            f"{table.where}: column {names.listing(unknown)} is not an item of {wanted.owner}, nor is any other. The "
            f"header should name the items: {names.listing(absent)}.{advice}{_strings_advice(table)} If there is no "
            "header, give `header=False` (--no-header)."
        )
    answering = (
        table.names[column]
        for column in others
        if all(map(coder.is_value, cells.tokenise(table.first[column][:_GLIMPSE])[1]))
    )
    if not (absent := [item for item in absent if item not in coder.rulings.dropped]):
        return
    hint = next((hint for name in answering if (hint := names.hint([name], absent))), "")
    if wanted.remedy is not None or hint:
        remedy = wanted.remedy or f"Rename that column, or {option('ignore')} it."
        raise InputError(
            f"{table.where}: there is no column for item {names.listing(absent)} of {wanted.owner}.{hint} {remedy}"
        )


def _choose_ids(table: Opened, others: list[int], items: list[int]) -> int | None:
    """A column that is named as ids are; else row names as R and pandas write them; else one before the items."""
    ranked = sorted(others, key=lambda column: id_rank(table.names[column]))
    if likely := [column for column in ranked if is_id_name(table.names[column])]:
        return next((column for column in likely if _holds_ids(table, column)), likely[0])
    unnamed = not table.names[0] and 0 not in items and (as_text(table.first[0][:_GLIMPSE]) != "").any()
    if unnamed and not _counts_rows(table.first[0][:_GLIMPSE]):
        return 0
    possible = [column for column in ranked if column < min(items) or id_rank(table.names[column]) < 4]
    if len(table.first) > 2:  # a column of 1s and 0s is distinct only by chance
        possible = [
            column for column in possible if cells.first_invalid(cells.to_marks(table.first[[column]][:_GLIMPSE]))
        ]
    return next((column for column in possible if _holds_ids(table, column)), 0 if unnamed else None)


def _counts_rows(column: pd.Series) -> bool:
    text = as_text(column)
    text = text[text != ""]
    return bool(text.str.fullmatch(r"0|[1-9]\d{0,8}").all() and (np.diff(text.astype(int)) > 0).all())
