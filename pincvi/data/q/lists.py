"""Cells that list several attributes."""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from pincvi.data.names import fold, label
from pincvi.data.notes import Notes
from pincvi.errors import InputError

_BRACKETED = re.compile(r"\[([^\[\]]*|\s*['\"].*)\]|\{([^{}]*)\}|c?\(([^()]*)\)", re.DOTALL)
_ENTRY = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\d+)(?=\s+\d[\d\s]*$)|([^,;|]+))""")
_SURE, _LIKELY, _POSSIBLE = r"[;|\n]|~~", r"[,+]", r"[,+_/&\s]+(?:and\s)?"


def attribute_lists(texts: Collection[str], whole: Collection[str], where: str, notes: Notes) -> dict[str, list[str]]:
    """The attributes in each of the `texts`. Those in `whole` are one name each.

    Brackets, semicolons and bars always make a list. Any other mark may be part of a name, so it divides only names
    that also stand alone.
    """
    closed = {text: entries for text in texts if (entries := _bracketed(text)) is not None}
    parts = {text: [text] if text in whole else _split(text, _SURE) for text in texts} | closed
    settled = {*whole, *(name for entries in closed.values() for name in entries)}
    alone = {fold(name) for each in parts.values() for name in each}
    by_number = any(name.isdigit() for name in alone)

    def divided(name: str) -> list[str]:
        likely, possible = _split(name, _LIKELY), _split(name, _POSSIBLE)
        if name in settled or len(possible) == 1:
            return [name]
        if len(likely) > 1 and alone.issuperset(map(fold, likely)):
            return likely
        if alone.issuperset(map(fold, possible)) or (by_number and all(map(str.isdigit, possible))):
            if possible != likely:
                notes.warn(
                    f"{where}: {name!r} is taken for a list. If it is one attribute, name it in `keep` (--q-keep)."
                )
            return possible
        if len(likely) > 1 and not alone.isdisjoint(map(fold, likely)):
            raise InputError(
                f"{where}: {name!r} may be one attribute or a list of them. Put semicolons between the attributes of a "
                "list, or name it in `keep` (--q-keep) if it is one."
            )
        return [name]

    return {text: [each for name in names for each in divided(name)] for text, names in parts.items()}


def _split(text: str, separators: str) -> list[str]:
    return [part.strip() for part in re.split(separators, text) if part.strip()] or [text]


def _bracketed(text: str) -> list[str] | None:
    """As JSON, Python, NumPy, R or SQL writes a list."""
    if not (found := _BRACKETED.fullmatch(text)):
        return None
    with suppress(ValueError, RecursionError):
        return list(map(label, json.loads(text)))
    entries = map("".join, _ENTRY.findall("".join(found.groups(""))))
    return [re.sub(r"^(\d+)L$", r"\1", each.strip()) for each in entries if each.strip()]
