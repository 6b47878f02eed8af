"""A Q-matrix as a list of pairs: an item, and an attribute that it needs."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, names
from pincvi.data.formats.opened import Opened
from pincvi.data.names import as_text
from pincvi.data.notes import Notes
from pincvi.data.q.limits import check_size
from pincvi.data.q.lists import attribute_lists
from pincvi.data.source import Source
from pincvi.data.vocabulary import ATTRIBUTE, ITEM, ITEM_OR_ATTRIBUTE, headed
from pincvi.errors import InputError

_FLAG = r"value|q|entry|needs|needed|required|holds"


def pair_columns(table: Opened, source: Source) -> list[int] | None:
    """Those of the item and the attribute, and any of 1s and 0s that says whether the pair holds; None for a matrix."""
    if source.layout not in (None, "pairs"):
        return None
    given = table.require([source.item, source.attribute, *source.ignore])
    used = [column for column, name in enumerate(table.names) if name and name not in source.ignore]
    used = used if len(used) > 1 else list(range(len(table.names)))
    scored = [column for column in used if not cells.first_invalid(cells.to_marks(table.first[[column]]))]
    worded = [column for column in headed(table.names, ATTRIBUTE) if column not in scored]
    item = [given[source.item]] if source.item else headed(table.names, ITEM)[:1]
    attribute = [given[source.attribute]] if source.attribute else worded[:1]
    if len(used) == 2 and (source.layout or attribute == used[1:] or _holds_names(table, used[1], scored)):
        attribute = attribute or [column for column in used if column not in item][-1:]
        item = item or [column for column in used if column not in attribute]

    others = [column for column in used if column not in item + attribute]
    flags = [column for column in (others if len(others) == 1 else headed(table.names, _FLAG)) if column in scored][:1]
    asked = bool(source.layout or source.attribute)
    if (
        item
        and attribute
        and len(table.first)
        and (asked or others == flags or _describe(table, others, attribute[0], scored))
    ):
        return item + attribute + flags
    if asked or (item and attribute and len(scored) < 2):
        raise InputError(
            f"{table.where}: which columns hold the pairs is unclear. Name them with `item` and `attribute` "
            "(--q-columns). If several hold attributes, join them in one, with semicolons."
        )
    return None


def from_pairs(table: Opened, columns: list[int], source: Source, where: str, notes: Notes) -> pd.DataFrame:
    """Items and attributes come in order of first appearance."""
    pairs = pd.concat([_distinct(batch, columns) for batch in table.batches()])
    item, attribute = (table.names[column] for column in columns[:2])
    unread = [
        each for each, name in enumerate(table.names) if name and each not in columns and name not in source.ignore
    ]
    if unread and not (source.attribute and _describe(table, unread, columns[1], [])):
        shown = names.listing(table.names[each] for each in unread)
        notes.warn(f"{where}: the attributes are read from {attribute!r}, and column {shown} is left out.")
    recurs = attribute in set(pairs["attribute"]) or names.pattern(item) in map(names.pattern, pairs["item"].unique())
    if recurs and not table.positional and not headed([item], ITEM_OR_ATTRIBUTE):  # that was no header
        pairs = pd.concat([pd.DataFrame({"item": [item], "attribute": attribute, "holds": cells.RIGHT}), pairs])
    pairs = pairs[(pairs["item"] != "") | (pairs["attribute"] != "")]
    lists = attribute_lists(pairs["attribute"].unique(), list(source.keep), where, notes)
    lacking = [text for text, each in lists.items() if not each or cells.SCORED(cells.token(text)) == cells.BLANK]
    unnamed = (pairs["item"] == "") | pairs["attribute"].isin([*lacking, *filter(cells.error_remedy, lists)])
    if (faulty := unnamed | (pairs["holds"].abs() != 1)).any():
        raise InputError(f"{where}: the pair {names.listing(pairs[faulty].iloc[0, :2])} is incomplete. Fill it in.")

    pairs = pairs.assign(attribute=pairs["attribute"].astype(object).map(lists.get)).explode("attribute")
    (rows, items), (places, attributes) = (_spelled_alike(pairs[role]) for role in ("item", "attribute"))
    check_size(len(items), len(attributes), where)
    needs, holds = np.zeros((len(items), len(attributes)), np.int8), pairs["holds"].to_numpy() > 0
    needs[rows[holds], places[holds]] = 1
    return pd.DataFrame(needs, items, attributes)


def _describe(table: Opened, others: list[int], attribute: int, scored: list[int]) -> bool:
    """Whether the `others` hold no attributes: neither as 1s and 0s, nor by their names, nor as a second list does."""
    known = set(as_text(table.first[attribute])) - {""}
    named = any(re.search(ATTRIBUTE, names.fold(table.names[each])) for each in others)
    filled = [each for each in others if cells.to_marks(table.first[[each]]).any()]
    return not named and all(each not in scored and known.isdisjoint(as_text(table.first[each])) for each in filled)


def _holds_names(table: Opened, column: int, scored: list[int]) -> bool:
    """Of attributes, beside a column of items. They may be numbers, but then several are neither 1 nor 0."""
    if not any(text in ("true", "false") or text[:1].isdigit() for text in cells.tokenise(table.first[column])[1]):
        return True
    return not scored and int((cells.to_marks(table.first[[column]]) == cells.INVALID).sum()) > 1


def _distinct(batch: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
    item, attribute, *flag = columns
    holds = cells.to_marks(batch[flag])[:, 0] if flag else cells.RIGHT
    pairs = {"item": as_text(batch[item]), "attribute": as_text(batch[attribute]), "holds": holds}
    return pd.DataFrame(pairs).drop_duplicates()


def _spelled_alike(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's number among the names, and the first spelling of each."""
    codes = column.map(names.fold).factorize()[0]
    return codes, column.iloc[np.unique(codes, return_index=True)[1]].tolist()
