"""People's covariates, as columns of numbers and of labels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pincvi.data import cells, columns
from pincvi.data.names import as_text, in_order, label, listing
from pincvi.data.responses.persons import Column, Facts
from pincvi.data.source import option
from pincvi.errors import InputError

CovariatesLike: TypeAlias = str | Sequence[str] | Mapping[str, Column] | pd.DataFrame | pd.Series

MAX_TERMS = 300
_FILL = "Fill it in, or leave that person out."
# What surveys write for a missing number.
_CODES = [9, -7, -8, -9] + [
    sign * (10**digits - less) for sign in (1, -1) for digits in range(2, 9) for less in (1, 2, 3)
]
_MEASURE = re.compile(r"[$€£¥]? ?[-+]?\d[\d., ]*[%$€£¥]?|\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b.*")  # or a date


class Covariates:
    """Reads them from one batch of facts after another. The first batch says which are numbers.

    If `grouped`, people's groups are one more of them, which keeps only the terms that the others leave room for.
    """

    def __init__(
        self, given: CovariatesLike | None, categorical: str | Sequence[str] = (), grouped: bool = False
    ) -> None:
        named = _named(given)
        self.sources = {f"covariate {name!r}": source for name, source in named.items()}
        self.names = dict(zip(self.sources, named, strict=True)) | ({"group": "group"} if grouped and named else {})
        declared = [label(each) for each in ([categorical] if isinstance(categorical, str) else categorical)]
        if unknown := [name for name in declared if name not in named]:
            raise InputError(
                f"{listing(unknown)} is to be categorical, but is no covariate. Add it to {option('covariates')}."
            )
        self._declared = {"group", *(f"covariate {name!r}" for name in declared)}
        self.levels: dict[str, dict[str, int]] = {}  # by role, for those that are categorical
        self._order: dict[str, list[str]] = {}  # where a column's type gives one
        self._origin: NDArray[np.float64] | None = None
        self._codes: dict[str, dict[float, str]] = defaultdict(dict)  # where each value like a code first stood
        self._ranges: dict[str, tuple[float, float]] = {}  # of the other values

    def read(self, facts: Facts) -> NDArray[np.float32]:
        """(person, covariate): each label's number, and each number less an origin, which keeps its precision."""
        if self._origin is None:
            self.levels = {role: {} for role in self.names if self._is_categorical(role, facts)}
        values = np.array([self._column(role, facts) for role in self.names]).reshape(-1, len(facts.people))
        if self._origin is None:
            self._origin = np.where([role in self.levels for role in self.names], 0, values[:, 0])
        if sum(len(self.levels.get(role, "..")) - 1 for role in self.names) > MAX_TERMS:
            most = max(self.levels, key=lambda role: len(self.levels[role]), default=None)
            cause = f" The {most} alone has {len(self.levels[most]):,} levels." if most else ""
            raise InputError(
                f"The covariates make over {MAX_TERMS} terms, which is the limit.{cause} Merge or drop some."
            )
        return (values - self._origin[:, None]).T.astype(np.float32, "C")

    def require_no_codes(self) -> None:
        """Once all are read: a value such as −999 is a code if it lies farther from the rest than they span."""
        for role, (low, high) in self._ranges.items():
            for code, place in sorted(self._codes[role].items(), key=lambda each: abs(each[0] - low)):
                if max(code - high, low - code) > high - low > 0:
                    raise InputError(
                        f"{place} is {code:g}, and the usual values run from {low:g} to {high:g}, so it may be a code "
                        f"for missing. {_FILL} If it is a true value, give the covariate in other units."
                    )
                low, high = min(low, code), max(high, code)

    def in_order(self, role: str) -> list[str]:
        """A categorical one's levels, with the reference first."""
        order = {each: place for place, each in enumerate(self._order.get(role, ()))}
        return sorted(self.levels[role], key=lambda each: (order.get(each, len(order)), in_order(each.casefold())))

    def _note_codes(self, role: str, values: NDArray[np.float64], place: columns.Place) -> None:
        if values.min() in _CODES or values.max() in _CODES:
            coded = np.isin(values, _CODES)
            for code, row in zip(*np.unique(values[coded], return_index=True), strict=True):
                self._codes[role].setdefault(code, place(int(np.flatnonzero(coded)[row])))
            values = values[~coded]
        if len(values):
            low, high = self._ranges.get(role, (np.inf, -np.inf))
            self._ranges[role] = min(low, values.min()), max(high, values.max())

    def _is_categorical(self, role: str, facts: Facts) -> bool:
        column = facts.by_role[role]
        if isinstance(column.dtype, pd.CategoricalDtype):
            self._order[role] = as_text(column.cat.categories).tolist()
            self._declared.add(role)
        if role in self._declared or column.dtype.kind in "biuf":
            return role in self._declared
        if column.dtype.kind in "mM":
            raise InputError(f"The {role} holds dates or times. Give a number in its place, such as an age in years.")
        numeric = columns.are_numbers(column)
        words = [
            each
            for each in as_text(column[~numeric].unique())
            if not cells.is_blank(each) and not cells.error_remedy(each)
        ]
        if words and numeric.any():
            raise InputError(
                f"The {role} holds numbers, such as {cells.show(column[numeric].iloc[0])}, and also "
                f"{listing(words, 3)}. Give a number for everyone, and leave out anyone whose value is missing. If "
                f"these are labels, name it in {option('categorical')}."
            )
        if words and all(map(_MEASURE.fullmatch, words)):
            raise InputError(
                f"The {role} holds amounts or dates, such as {cells.show(words[0])}. Give plain numbers, or name it "
                f"in {option('categorical')} if these are labels."
            )
        return bool(words)

    def _column(self, role: str, facts: Facts) -> NDArray[np.float64]:
        if role not in self.levels:
            values = columns.as_numbers(facts.by_role[role], facts.place(role), _FILL, least=-np.inf)
            self._note_codes(role, values, facts.place(role))
            return values
        numbers = facts.numbered(role, known := self.levels[role])
        for blank in () if role in self._declared else filter(cells.is_blank, known):
            raise InputError(
                f"{facts.place(role)(int((numbers == known[blank]).argmax()))} is {blank!r}, which may mean that it is "
                f"missing. Fill it in, or name the covariate in {option('categorical')} if that is a label."
            )
        return numbers.astype(np.float64)


def _named(given: CovariatesLike | None) -> dict[str, Column]:
    if isinstance(given, pd.Series):
        given = given.to_frame(given.name if given.name is not None else "covariate")
    names = [given] if isinstance(given, str) else given
    if isinstance(given, Mapping | pd.DataFrame):
        pairs = [(label(name), source) for name, source in given.items()]
    elif isinstance(names, Iterable) and all(isinstance(each, str) for each in list(names)):
        pairs = [(name.strip(), name.strip()) for name in names]
    elif given is None:
        pairs = []
    else:
        raise InputError("Cannot use the covariates given. Give a list of columns' names, or a DataFrame by person id.")
    if twice := [name for place, (name, _) in enumerate(pairs) if name in dict(pairs[:place])]:
        raise InputError(f"The covariate {listing(twice)} is given twice. Give each once.")
    return dict(pairs)
