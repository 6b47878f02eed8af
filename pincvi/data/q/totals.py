"""Totals and notes at the margins of a Q-matrix, which are no attributes and no items."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from pincvi.data import cells, names
from pincvi.data.notes import Notes
from pincvi.data.signs import Dense
from pincvi.data.vocabulary import is_caption, is_note
from pincvi.errors import InputError

_COUNT = re.compile(
    r"tota.*|σ|∑|合计|合計|总计|итого|всего|n|#|(skill|attribute)(s_?(needed|required)?|s?_?count)|"
    r"(n|no|num|number|#)[._]?(of)?_?(skill|attribute|kc|item)s?_?(needed|required)?"
)
_EDGE = 4  # rows or columns at each end


def is_total(name: object) -> bool:
    return is_caption(str(name).strip()) or bool(_COUNT.fullmatch(names.fold(str(name))))


def without_margins(frame: pd.DataFrame, kept: Collection[str], where: str, notes: Notes) -> tuple[pd.DataFrame, Dense]:
    """The items by the attributes, and their marks. Those that are `kept` stay whatever they look like."""
    marks = cells.to_marks(frame)
    for kind, axis in (("column", 1), ("row", 0)):
        lines, across = (frame, marks) if axis else (frame.T, marks.T)
        count = lines.shape[1]
        ends = {*range(count)[:_EDGE], *range(count)[-_EDGE:]} if count > 1 else set()
        odd = [
            place
            for place in sorted(ends)
            if lines.columns[place] not in kept and _is_margin(lines, across, place, bool(axis), where)
        ]
        if odd:
            notes.warn(
                f"{where}: {kind} {names.listing(lines.columns[odd])} holds totals, points or a note, and is left out. "
                "If it belongs there, name it in `keep` (--q-keep)."
            )
            rest, unnamed = np.delete(np.arange(count), odd), names.labels(lines.columns) is None
            frame, marks = frame.take(rest, axis=axis), marks.take(rest, axis)
            frame = frame.set_axis(pd.RangeIndex(len(rest)), axis=axis) if unnamed else frame
    return frame, marks


def _is_margin(frame: pd.DataFrame, marks: Dense, column: int, attribute: bool, where: str) -> bool:
    """Whether a column sums the others, or is called a total and holds no 0. `frame` may be transposed."""
    name, own = frame.columns[column], marks[:, column]
    if cells.WRONG in own and cells.INVALID not in own:
        return False
    if not own.any():
        return is_total(name) if attribute else is_note(str(name))
    if is_total(name) and (attribute or cells.INVALID in own) and cells.WRONG not in own:
        return True
    if not (is_total(name) or column == marks.shape[1] - 1):
        return False
    others = np.delete(marks, column, 1)
    counted = (others != cells.INVALID).all(1) & others.any(1) & (own != 0)
    given = frame.iloc[:, column][counted].map(cells.token).tolist()
    if others.shape[1] < 2 or not given or given != list(map(str, (others[counted] == cells.RIGHT).sum(1))):
        return False
    if cells.INVALID in own or is_total(name):
        return True
    if attribute and len(frame) > 1 and names.labels(frame.columns) is not None:
        raise InputError(
            f"{where}: column {cells.show(name)} holds 1 for every item, which is also the total of the others. Name "
            "it in `ignore` (--q-ignore) if it is a total, or in `keep` (--q-keep) if every item needs it."
        )
    return False
