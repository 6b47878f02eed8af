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
    """A source joins a table to the options that say how to read it, and can be given wherever a table is wanted.

    Columns are given by name, or by number from 1 where there is no header.

    Args:
        data: A DataFrame, an array or another table in memory, or the path of a file or of a folder of Parquet files. A
            file may be delimited or fixed-width text, Parquet, JSON lines, a workbook, or from SPSS, Stata or SAS.
        encoding: The encoding of a text file, or of an SPSS or Stata file that misstates its own. By default text is
            UTF-8.
        sheet: The sheet of a workbook, by name or by number from 1.
        header: Whether a row names the columns, where the file leaves that in doubt.
        id: The column of person ids. In a fixed-width file, give their positions, as in "1-5".
        keep: Columns to carry to the scores, such as people's names. It may also name rows that are people, or
            attributes of a Q-matrix, that would otherwise be taken for something else.
        ignore: Columns, items or rows to leave out. :func:`~pincvi.fit` and :func:`~pincvi.check` leave such an item
            out of the Q-matrix too.
        item: The column that names the item, in a long table of responses or in a Q-matrix of pairs.
        response: The column that holds the response, in a long table.
        repeats: "first" or "last", for the row that counts where a person has several, or several for one item. By
            default repeats are refused.
        answers: The positions of the answers in a fixed-width file, as in "12-23". In any format it may instead name a
            column of strings such as "acdb", with one character for each answer.
        fields: The positions of further columns of a fixed-width file, by name, as in ``{"sex": "7"}``.
        layout: The layout of a Q-matrix, where that is in doubt. "rows" has a row for each item, "transposed" a row for
            each attribute, and "pairs" a row for each item and an attribute that it needs.
        attribute: The column that names the attribute, in a Q-matrix of pairs.

    Examples:
        >>> operational = pincvi.Source("trial.csv", id="id", ignore=["P1", "P2", "P3"])
        >>> len(fit.score(operational))
        600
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
        """Makes a source of any table.

        Args:
            table: A table, a path or a source.

        Returns:
            The table itself if it is a :class:`~pincvi.Source`, and otherwise a source with the default options.

        Examples:
            >>> pincvi.Source.of("responses.csv").path.name
            'responses.csv'
        """
        return table if isinstance(table, Source) else _Bare(table)

    @property
    def path(self) -> Path | None:
        """This is the path of the file or folder, or None for a table in memory."""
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
