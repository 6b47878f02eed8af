"""Cells that list several attributes."""

import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from pincvi.data.names import fold, label, pattern
from pincvi.data.notes import Notes
from pincvi.errors import InputError

_BRACKETED = re.compile(r"\[([^\[\]]*|\s*['\"].*)\]|\{([^{}]*)\}|c?\(([^()]*)\)", re.DOTALL)
_ENTRY = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\d+\.?)(?=\s+\d[\d.\s]*$)|([^,;|]+))""")
_SURE, _COMMA, _SIGN = r"[;；|\n]|~~", r"[,，、+]", r"[,，、+/&]"
_ANY_MARK = r"[,，、+/&_\s]+(?:and\s)?"
_RANGE = r"\s*[-–:]\s*"


def attribute_lists(texts: Collection[str], whole: Collection[str], where: str, notes: Notes) -> dict[str, list[str]]:
    """The attributes in each of the `texts`. Those in `whole` are one name each.

    Brackets, semicolons and bars always make a list. Any other mark may be part of a name, so it divides only names
    that other cells show to be attributes.
    """
    closed = {text: entries for text in texts if (entries := _bracketed(text)) is not None}
    parts = {text: [text] if text in whole else _split(text, _SURE) for text in texts} | closed
    settled = {*whole, *(name for entries in closed.values() for name in entries)}
    given = {fold(name): name for each in parts.values() for name in each}
    mentions = Counter(part for name in given.values() for part in set(map(fold, _split(name, _COMMA))))
    # Where A1 stands alone, A2 is an attribute too.
    series = {each for each in map(pattern, given) if re.fullmatch(r"[^\W\d]*[._-]?#", each)}

    def divided(name: str) -> list[str]:
        if name in settled:
            return [name]
        commas, signs, pieces, ends = (_split(name, marks) for marks in (_COMMA, _SIGN, _ANY_MARK, _RANGE))
        known = [mentions[fold(part)] > 1 or pattern(part) in series for part in commas if len(commas) > 1]
        if known and all(fold(part) in given or pattern(part) in series for part in commas):
            return commas
        for split, likely in (
            (commas, all(known)),
            (signs, given.keys() >= set(map(fold, signs))),
            (pieces, series >= set(map(pattern, pieces))),
        ):
            if likely and len(split) > 1:
                notes.warn(
                    f"{where}: {name!r} is taken for a list. If it is one attribute, name it in `keep` (--q-keep)."
                )
                return split
        joined = len(pieces) > 1 and given.keys() >= set(map(fold, pieces))
        if any(known) or joined or (len(ends) > 1 and series >= set(map(pattern, ends))):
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
    return [re.sub(r"^(\d+)[L.]$", r"\1", each.strip()) for each in entries if each.strip()]
