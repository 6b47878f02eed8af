"""Answer keys, and the options that they imply."""

import re
import string
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import pandas as pd

from pincvi.data import columns, names
from pincvi.data.cells import token
from pincvi.data.source import Source, names_a_file, option, several
from pincvi.errors import InputError

Answers: TypeAlias = tuple[str, ...]  # an item's right options; none if it comes scored
Key: TypeAlias = dict[str, Answers] | tuple[Answers, ...]  # by name, or in the Q-matrix's order

SCORED = "scored"


def read_key(given: Any) -> Key:
    given = str(given) if isinstance(given, int) else given
    if isinstance(given, str) and all("=" in part for part in given.split(",")):
        given = dict(part.split("=", 1) for part in given.split(","))
    elif isinstance(given, str) and not names_a_file(given):
        text = "".join(given.split()) if re.fullmatch(r"[A-Za-z\s]+", given) else given.strip()
        given = text.split(",") if "," in text else text.split() if " " in text else re.findall(r".(?:\|.)*", text)
    elif isinstance(given, pd.DataFrame | Source) or Source.of(given).path:
        given = columns.read_keyed(given, "item", ["key"], (), "The key")["key"]
    if isinstance(given, pd.Series):
        given = given.tolist() if names.labels(given.index) is None else given
    if isinstance(given, Mapping | pd.Series):
        items = [names.label(item) for item, _ in given.items()]
        names.require_distinct(items, "item", "The key")
        return {item: _answers(each, repr(item)) for item, (_, each) in zip(items, given.items(), strict=True)}
    return tuple(_answers(each, f"number {number}") for number, each in enumerate(several(given), 1))


def _answers(given: object, item: str) -> Answers:
    """An empty tuple, which is how a key is kept, stands for a scored item too."""
    parts = (part for each in several(given) for part in ("" if pd.isna(each) is True else str(each)).split("|"))
    answers = tuple(dict.fromkeys(filter(None, map(token, parts))))
    if not answers and not (isinstance(given, tuple) and not given):
        raise InputError(f"The key of item {item} is empty. Give its right option, or '{SCORED}' if it holds 1 and 0.")
    return () if answers == (SCORED,) else answers


def implied_options(answers: Iterable[str]) -> Answers:
    """The letters from a, or the numbers from 1, up to the last in the key."""
    used = set(answers)
    if used <= {"t", "f"} or used <= {"true", "false"}:
        return ("true", "false") if used & {"true", "false"} else ("t", "f")
    if used <= set(string.ascii_lowercase[:10]):
        return tuple(string.ascii_lowercase[: string.ascii_lowercase.index(max(used)) + 1])
    if used <= set(string.digits):
        return tuple(map(str, range(min(1, int(min(used))), int(max(used)) + 1)))
    odd = sorted(used, key=lambda each: (-len(each), each.isdigit(), each))
    raise InputError(
        f"The key holds {names.listing(odd)}, which do not show what else could be chosen. Join several right options "
        f"with |, as in a|c; or list the {option('options')}, or give 'any' there for free answers."
    )


def by_item(key: Key, items: tuple[str, ...], named: bool) -> dict[str, Answers]:
    """In the order of the `items`. A key may hold others too."""
    if isinstance(key, dict) and (named or set(items) <= set(key)):
        spelled = dict(zip(names.respell(list(key), items), key.values(), strict=True))
        if lacking := [item for item in items if item not in spelled]:
            raise InputError(
                f"The key has no item {names.listing(lacking)}.{names.hint(lacking, list(key))} Add its right option."
            )
        return {item: spelled[item] for item in items}
    if isinstance(key, dict) and list(key) != sorted(key, key=names.in_order):
        raise InputError(
            f"The key names its items, in the order {names.listing(key)}, but the Q-matrix does not. Name them there "
            "too, or give the key as a list in the test's order."
        )
    if len(key) != len(items):
        raise InputError(f"The key has {len(key)} items, and the Q-matrix {len(items)}. Give an answer for each.")
    return dict(zip(items, key.values() if isinstance(key, dict) else key, strict=True))
