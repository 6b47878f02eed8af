"""A line in plain language for each attribute, which reports show in place of its name."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import pandas as pd

from pincvi.data import cells, names
from pincvi.data.formats import files
from pincvi.data.formats.header import Clues
from pincvi.data.formats.memory import TableLike, as_table
from pincvi.data.formats.opened import Opened, of_frame
from pincvi.data.notes import Notes
from pincvi.data.source import Source
from pincvi.errors import InputError, InputWarning

DescriptionsLike: TypeAlias = Mapping[str, str] | pd.Series | TableLike

_KEYS, _TEXT = ("attribute", "skill"), "description"
_WHERE = "The descriptions"
_MAX_LENGTH = 500  # characters


def read_descriptions(given: DescriptionsLike | None, attributes: Sequence[str]) -> dict[str, str]:
    """By attribute, for those that have one. A programme's file may describe more skills than this test has."""
    if given is None:
        return {}
    spell = names.speller(attributes)
    rows = [(spell(names.label(name)), " ".join(names.label(text).split())) for name, text in _rows(given, attributes)]
    rows = [(name, text) for name, text in rows if text]
    if not rows:
        raise InputError(f"{_WHERE} are empty. Give each skill's name, and beside it a line that describes it.")
    names.require_distinct([name for name, _ in rows], "skill", _WHERE)
    found = {name: text for name, text in rows if name in attributes}
    if unknown := [name for name, _ in rows if name not in found]:
        message = f"{_WHERE} name {names.listing(unknown)}, which the Q-matrix does not."
        if lacking := [name for name in attributes if name not in found]:
            raise InputError(
                f"{message}{names.hint(unknown, lacking)} Use the names of the Q-matrix's columns, in their order: "
                f"{names.listing(attributes, 20)}."
            )
        warnings.warn(f"{message} Those rows are left out.", InputWarning, stacklevel=3)
    for name, text in found.items():
        remedy = f"Shorten it to {_MAX_LENGTH} characters." if len(text) > _MAX_LENGTH else cells.error_remedy(text)
        if remedy:
            raise InputError(f"The description of {name!r} is {cells.show(text)}. {remedy}")
    return found


def _rows(given: DescriptionsLike, attributes: Sequence[str]) -> list[tuple[object, object]]:
    if isinstance(given, Mapping | pd.Series):
        if any(pd.api.types.is_list_like(text) for _, text in given.items()):
            raise InputError(f"{_WHERE} must map each skill's name to one line of text.")
        return list(given.items())
    table = _opened(Source.of(given))
    known = table.find([*_KEYS, _TEXT])
    named = [column for column, name in enumerate(table.names) if name]
    others = [column for column in named if column not in known.values()]
    keys = [known[name] for name in _KEYS if name in known]
    # An unnamed first column holds row names. Or a comma in each description has pushed the skills out there.
    if table.names[0] == "" and not {*table.first[0].map(names.label)}.isdisjoint(attributes):
        others.insert(0, 0)
    shifted = keys and others[:1] == [0] and table.names[0] == ""
    if (
        shifted
        or len(others) + bool(keys) + (_TEXT in known) < 2
        or (len(others) > 1 + (not keys) and _TEXT not in known)
    ):
        raise InputError(
            f"{table.where} has the columns {names.listing(table.names)}. Give two, named skill and description, and "
            "put quotation marks around a description that holds a comma."
        )
    key, text = keys[0] if keys else others.pop(0), known[_TEXT] if _TEXT in known else others[0]
    rows = [row for batch in table.batches() for row in zip(batch[key], batch[text], strict=True)]
    if not known and not table.positional and names.closest(table.names[key], attributes):  # there is no header
        rows.insert(0, (table.names[key], table.names[text]))
    return rows


def _opened(source: Source) -> Opened:
    if source.path:
        return files.open_file(source.path, source, Clues.naming([*_KEYS, _TEXT], Notes()))
    frame = pd.DataFrame(as_table(source.data, _WHERE))
    return of_frame(frame.reset_index() if frame.shape[1] == 1 or frame.index.name in _KEYS else frame, _WHERE)
