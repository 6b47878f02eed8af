"""A Q-matrix as a list of pairs: an item, and an attribute that it needs."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, names
from pincvi.data.columns import as_text
from pincvi.data.formats.opened import Opened
from pincvi.data.q.terms import ATTRIBUTE, EITHER, ITEM, check_size, headed
from pincvi.data.source import Source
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
    if len(used) == 2 and (source.layout or attribute == used[1:] or not _has_numbers(table.first[used[1]])):
        attribute = attribute or [column for column in used if column not in item][-1:]
        item = item or [column for column in used if column not in attribute]

    others = [column for column in used if column not in item + attribute]
    flags = [column for column in (others if len(others) == 1 else headed(table.names, _FLAG)) if column in scored][:1]
    asked = bool(source.layout or source.attribute)
    if item and attribute and len(table.first) and (asked or others == flags):
        return item + attribute + flags
    if asked or (item and attribute and len(scored) < 2):
        raise InputError(
            f"{table.where}: which columns hold the pairs is unclear. Name them with `item` and `attribute` "
            "(--q-columns)."
        )
    return None


def from_pairs(table: Opened, columns: list[int], where: str) -> pd.DataFrame:
    """Items and attributes come in order of first appearance."""
    pairs = pd.concat([_distinct(batch, columns) for batch in table.batches()])
    item, attribute = (table.names[column] for column in columns[:2])
    recurs = attribute in set(pairs["attribute"]) or names.pattern(item) in map(names.pattern, pairs["item"].unique())
    if recurs and not table.positional and not headed([item], EITHER):  # that was no header
        pairs = pd.concat([pd.DataFrame({"item": [item], "attribute": attribute, "holds": cells.RIGHT}), pairs])
    pairs = pairs[(pairs["item"] != "") | (pairs["attribute"] != "")]
    unnamed = (pairs["item"] == "") | (cells.to_marks(pairs[["attribute"]])[:, 0] == cells.BLANK)
    if (faulty := unnamed | (pairs["holds"].abs() != 1)).any():
        raise InputError(f"{where}: the pair {names.listing(pairs[faulty].iloc[0, :2])} is incomplete. Fill it in.")

    pairs = pairs.assign(attribute=pairs["attribute"].map(_lists(set(pairs["attribute"])))).explode("attribute")
    (rows, items), (places, attributes) = (_spelled_alike(pairs[role]) for role in ("item", "attribute"))
    check_size(len(items), len(attributes), where)
    needs, holds = np.zeros((len(items), len(attributes)), np.int8), pairs["holds"].to_numpy() > 0
    needs[rows[holds], places[holds]] = 1
    return pd.DataFrame(needs, items, attributes)


def _has_numbers(column: pd.Series) -> bool:
    return any(text in ("true", "false") or text[:1].isdigit() for text in cells.tokenise(column)[1])


def _distinct(batch: pd.DataFrame, columns: list[int]) -> pd.DataFrame:
    some, (item, attribute, *flag) = batch[columns].drop_duplicates(), columns
    holds = cells.to_marks(some[flag])[:, 0] if flag else cells.RIGHT
    return pd.DataFrame({"item": as_text(some[item]), "attribute": as_text(some[attribute]), "holds": holds})


def _lists(texts: set[str]) -> dict[str, list[str]]:
    """The attributes in each cell. A comma may be part of a name, so it divides only names that also stand alone."""

    def split(text: str, separators: str) -> list[str]:
        return [part.strip() for part in re.split(separators, text) if part.strip()] or [text]

    alone = {names.fold(part) for text in texts for part in split(text, "[;|]")}
    finest = {text: split(text, "[;|,+]") for text in texts}
    return {
        text: parts if alone.issuperset(map(names.fold, parts)) else split(text, "[;|]")
        for text, parts in finest.items()
    }


def _spelled_alike(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Each cell's number among the names, and the first spelling of each."""
    codes = column.map(names.fold).factorize()[0]
    return codes, column.iloc[np.unique(codes, return_index=True)[1]].tolist()
