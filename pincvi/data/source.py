"""A table together with the options that say how to read it."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from pincvi.errors import InputError

_CHOICES = {"repeats": ("first", "last"), "layout": ("rows", "transposed", "pairs")}


@dataclass(frozen=True, eq=False)
class Source:
    """Stands in for any table or path. Columns are given by name, or where there is no header by number from 1.

    Args:
        encoding: of a text file, or of an SPSS or Stata file that misstates its own. By default UTF-8.
        sheet: of a workbook, by name or by number from 1.
        header: whether a row names the columns, where the file leaves that in doubt.
        id: the column of person ids; in a fixed-width file, their positions, as in "1-5".
        keep: columns to carry to the scores; or rows, or attributes of a Q-matrix, that are to be taken as they stand.
        ignore: columns, items or rows to leave out. `fit` and `check` leave an item out of the Q-matrix too.
        item, response: the columns of a long table.
        repeats: "first" or "last": which row counts where a person has several, or several for one item.
        answers: the positions of the answers in a fixed-width file, as in "12-23"; or a column of such strings.
        fields: further columns of a fixed-width file, as in {"sex": "7"}.
        layout: of a Q-matrix: "rows" for a row an item, "transposed", or "pairs" of `item` and `attribute`.
    """

    bare: ClassVar[bool] = False  # whether the table came without a Source

    data: Any
    _: KW_ONLY
    encoding: str | None = None
    sheet: str | int | None = None
    header: bool | None = None
    id: str | None = None
    keep: Iterable[str] = ()
    ignore: Iterable[str] = ()
    item: str | None = None
    response: str | None = None
    repeats: str | None = None
    answers: str | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    layout: str | None = None
    attribute: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.data, Source):
            raise InputError("A Source is given inside another. Give one, with all the options.")
        for name in ("keep", "ignore"):
            object.__setattr__(self, name, tuple(str(each).strip() for each in several(getattr(self, name))))
        for name in ("id", "item", "response", "answers", "attribute"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(given).strip())
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"`{name}` is {getattr(self, name)!r}. Choose from {', '.join(map(repr, choices))}.")
        if not isinstance(self.fields, Mapping) or (self.fields and self.answers is None):
            raise InputError("`fields` maps names to positions in a fixed-width file, and needs `answers` too.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, TypeError, UnicodeError):
            raise InputError(
                f"There is no encoding {self.encoding!r}. Give one such as utf-8, cp1252 or utf-16."
            ) from None

    @classmethod
    def of(cls, table: object) -> "Source":
        return table if isinstance(table, Source) else _Bare(table)

    @property
    def path(self) -> Path | None:
        return Path(self.data) if isinstance(self.data, str | os.PathLike) else None


class _Bare(Source):
    """It has no options to check, which would take a tenth of the time to score one person."""

    bare = True

    def __post_init__(self) -> None:
        pass


def several(given: Any) -> tuple[Any, ...]:
    """One value, or a collection of them."""
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def names_a_file(text: str, folder: Path = Path()) -> bool:
    """Whether text that may also be a key is a path."""
    return bool(re.search(r"\.[A-Za-z]\w*$", text)) or os.path.isfile(folder / text)  # noqa: PTH113 (takes any length)


def option(name: str) -> str:
    """As a message names it, for Python and for the command line."""
    return f"`{name}` (--{name.replace('_', '-')})"
