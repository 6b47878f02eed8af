"""What a score report says of growth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pincvi.calibration.result import Fit
from pincvi.data.names import as_text, listing
from pincvi.data.responses.batch import Responses
from pincvi.data.signs import as_sparse, without
from pincvi.errors import InputError
from pincvi.surveys.changes import SURE, Growth


@dataclass(frozen=True)
class Change:
    """A pupil's or a class's in one skill. Its interval leaves out 0 wherever a change is claimed."""

    verdict: str  # "grew", "declined" or "unclear"
    mean: float
    lower: float
    upper: float

    @property
    def points(self) -> tuple[int, ...]:
        """Its size and the ends of that, in hundredths and without their signs."""
        return round(100 * abs(self.mean)), *sorted(round(100 * abs(each)) for each in (self.lower, self.upper))


class Changes:
    """Looks people up in a growth, whose last sitting must be of that fit."""

    def __init__(self, growth: object, fit: Fit) -> None:
        if not isinstance(growth, Growth):
            raise InputError(f"Expected a `Growth` from `pincvi.growth`, but got a {type(growth).__name__}.")
        contents = fit._contents
        items = contents.calibration.mean[: 2 * len(contents.q.items)].cpu().numpy()
        if items.shape != growth._last.items.shape or not np.allclose(items, growth._last.items, atol=1e-6):
            raise InputError("The growth is under another model. Give the model of its last sitting.")
        self._credited = list(map(contents.q.items.index, contents.rulings.credited))
        self._growth, self._ids = growth, as_text(growth.present.index)
        self._verdicts = growth.classify().astype(object).to_numpy(object, na_value=None)
        self._numbers = [each.to_numpy() for each in (growth.gain, *growth.interval(2 * SURE - 1))]

    def of(self, responses: Responses) -> list[list[Change | None]]:
        """By person and attribute. It is None where they were not measured twice."""
        rows = self._rows(responses.people)
        differing = as_sparse(without(responses.signs, self._credited)) != as_sparse(self._growth._last.signs[rows])
        if len(others := responses.people[np.unique(differing.nonzero()[0])]):
            raise InputError(
                f"The answers of {listing(others)} are not those of the growth's last sitting, "
                f"{self._growth.present.columns[-1]!r}. Report on that sitting's responses."
            )
        return [
            [
                verdict and Change(verdict, *numbers)
                for verdict, *numbers in zip(self._verdicts[row], *(each[row] for each in self._numbers), strict=True)
            ]
            for row in rows
        ]

    def of_class(self, people: Sequence[str], attribute: int) -> Change:
        """Their mean gain, which is not shrunk towards the cohort's as their own gains are."""
        own = self._growth._personal
        mean = float(own.linearised[self._rows(pd.Index(people)), attribute].mean())
        reach = ndtri(SURE) * np.sqrt(own.variance[attribute] / len(people) + own.calibration_variance[attribute])
        verdict = "grew" if mean > reach else "declined" if mean < -reach else "unclear"
        return Change(verdict, *np.clip([mean, mean - reach, mean + reach], -1, 1))

    def _rows(self, people: pd.Index) -> np.ndarray:
        if ((rows := self._ids.get_indexer(as_text(people))) < 0).any():
            raise InputError(
                f"The growth has no person {listing(people[rows < 0])}. Give the responses of its last sitting."
            )
        return rows
