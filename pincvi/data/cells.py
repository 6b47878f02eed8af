"""Cells that should hold 0, 1 or nothing, as signs: +1 for 1, −1 for 0, and 0 for nothing."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data.signs import Dense

INVALID = 2
_WORDS = {"true": 1, "false": -1, "": 0, "na": 0, "n/a": 0, "#n/a": 0, "<na>": 0, "nan": 0, "null": 0}
_NUMERIC_KINDS = "biuf"
_CHUNK = 2**17  # cells compared at once, so that the comparisons run in cache


def to_signs(table: pd.DataFrame | NDArray[Any]) -> Dense:
    """Shaped as the table. Any other value becomes INVALID."""
    if isinstance(table, np.ndarray) and table.dtype.kind in _NUMERIC_KINDS:
        return _from_numbers(table)
    frame = pd.DataFrame(table)
    types = set(frame.dtypes)
    if len(types) == 1 and _is_numeric(types.pop()):
        return _from_numbers(frame.to_numpy())
    signs = np.empty(frame.shape[::-1], np.int8)
    for row, (_, column) in zip(signs, frame.items(), strict=True):
        row[:] = _from_numbers(column.to_numpy()[:, None])[:, 0] if _is_numeric(column.dtype) else _from_any(column)
    return signs.T


def first_invalid(signs: Dense) -> tuple[int, int] | None:
    """The row and column of the first INVALID cell."""
    if signs.max(initial=0) < INVALID:
        return None
    row, column = np.unravel_index(np.argmax(signs), signs.shape)
    return int(row), int(column)


def show(value: object) -> str:
    """A cell or a label as a message quotes it."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _is_numeric(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS


def _from_numbers(numbers: NDArray[Any]) -> Dense:
    signs = np.empty_like(numbers, np.int8, subok=False)
    step = max(_CHUNK // max(numbers.shape[1], 1), 1)
    for start in range(0, len(numbers), step):
        part, out = numbers[start : start + step], signs[start : start + step]
        np.subtract((part == 1).view(np.int8), (part == 0).view(np.int8), out=out)
        if not out.all():
            invalid = (out == 0) & (part == part)
            if invalid.any():
                out[invalid] = INVALID
    return signs


def _from_any(column: pd.Series) -> Dense:
    try:
        codes, values = column.factorize()
    except (TypeError, NotImplementedError):  # cells that hold lists or the like
        codes, values = column.map(str).factorize()
    return np.array([*map(_sign, values), 0], np.int8)[codes]  # a missing cell's code is −1


def _sign(value: object) -> int:
    text = str(value).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    try:
        return {1.0: 1, 0.0: -1}.get(float(text.replace(",", ".")), INVALID)
    except ValueError:
        return INVALID
