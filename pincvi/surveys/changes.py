"""What `growth` found."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from pincvi.calibration import options
from pincvi.calibration.scores import Interval
from pincvi.data.output.display import plain_table
from pincvi.data.signs import Signs
from pincvi.errors import InputError
from pincvi.statistics.populations.gains import SCORES, Gains
from pincvi.terminal import as_printable

CHANGES = pd.CategoricalDtype(["declined", "unclear", "grew"], ordered=True)
SURE = 0.975  # the probability at which a change is claimed, so that its 95% interval leaves out 0
_SHOWN = ndtri(0.95)  # which the person's own answers must also pass, lest a cohort's gain be claimed for all in it


@dataclass(frozen=True)
class Personal:
    """Arrays are (person, attribute), or else (attribute,)."""

    gains: Gains
    measured: NDArray[np.bool_]  # whether they answered an item that needs it, at both the first sitting and the last
    own: NDArray[np.float32]  # as `own_change` gives it
    linearised: NDArray[np.float64]  # the cohort's gain plus their influence on it, which is not shrunk
    variance: NDArray[np.float64]  # of one person's `linearised`
    calibration_variance: NDArray[np.float64]  # of the cohort's gain


@dataclass(frozen=True)
class Sitting:
    items: NDArray[np.float64]  # its model's slips and guesses
    signs: Signs  # by person, with any credited item missing


@dataclass(frozen=True, eq=False, repr=False)
class Growth:
    """A growth holds what :func:`~pincvi.growth` found, and prints as a summary.

    Every gain is mastery at the last sitting less that at the first. In the tables by group, "(all)" is everyone.

    Attributes:
        cohort: The ``mean`` gain and its standard error ``se``, by attribute.
        groups: The same by group and attribute, with the number of ``people``. Where groups were given, it also has
            the ``difference`` from the reference group's gain, and ``difference_se``, as in :func:`~pincvi.summarise`.
        levels: The ``mean`` mastery and its ``se``, by group, sitting and attribute.
        transitions: For binary mastery, the transition probabilities into each later sitting from the one before, by
            group, sitting and attribute. ``learning`` is the chance that a non-master becomes a master, and
            ``forgetting`` the reverse. Each has a standard error. For degrees of mastery it is None.
        present: Whether each person gave any answer, by person and sitting.
    """

    cohort: pd.DataFrame
    groups: pd.DataFrame
    levels: pd.DataFrame
    transitions: pd.DataFrame | None
    present: pd.DataFrame
    _personal: Personal
    _last: Sitting

    @property
    def gain(self) -> pd.DataFrame:
        """This is the posterior mean of each gain, by person and attribute.

        For binary mastery it is the probability of having learned the attribute, less that of having forgotten it.
        """
        return self._table(self._personal.gains.mean.numpy())

    @property
    def sd(self) -> pd.DataFrame:
        """This is the posterior SD of each gain, by person and attribute."""
        return self._table(self._personal.gains.sd.numpy())

    @property
    def probability(self) -> pd.DataFrame:
        """This is the posterior probability that each gain is positive, by person and attribute."""
        return self._table(self._personal.gains.positive.numpy())

    def interval(self, level: float = 0.9) -> Interval:
        """Gives the central interval of each gain.

        With binary mastery a true gain is −1, 0 or 1, and so are the ends. The interval then holds the truth more
        often than its level says.

        Args:
            level: The probability that each interval holds, at most 0.999.

        Returns:
            The tables ``(lower, upper)``, as a named tuple.

        Examples:
            >>> growth = pincvi.growth(fit, {"autumn": responses, "spring": "later.csv"})
            >>> lower, upper = growth.interval(0.8)
        """
        tails, gains = options.tails(level), self._personal.gains
        if level > 0.999:
            raise InputError(f"The interval's level is {level!r}, and a gain's is at most 0.999. Give a lower one.")
        if self.transitions is not None:
            ends = [(gains.positive > 1 - tail).double() - (gains.negative > tail).double() for tail in tails]
        else:
            places = np.interp(ndtri(tails), SCORES, range(len(SCORES)))
            ends = [
                gains.quantiles[..., int(each)].lerp(gains.quantiles[..., int(np.ceil(each))], each % 1)
                for each in places
            ]
        return Interval(*(self._table(each.numpy()) for each in ends))

    def classify(self) -> pd.DataFrame:
        """Says who changed, where the evidence supports that.

        Someone "grew" or "declined" if that is at least 97.5% probable, and their own answers show it too, by a
        one-sided test at 5%. So someone who stood still is seldom said to have grown, even where all the others did.

        Returns:
            A table by person and attribute of "grew", "declined" or "unclear". It is missing for someone who answered
            no item on that attribute at the first sitting, or none at the last.

        Examples:
            >>> growth = pincvi.growth(fit, {"autumn": responses, "spring": "later.csv"})
            >>> list(growth.classify()["add"].cat.categories)
            ['declined', 'unclear', 'grew']
        """
        each = self._personal
        grew = (each.gains.positive.numpy() >= SURE) & (each.own > _SHOWN)
        declined = (each.gains.negative.numpy() >= SURE) & (each.own < -_SHOWN)
        codes = np.where(each.measured, 1 + grew - declined, -1)
        columns = {
            name: pd.Categorical.from_codes(column, dtype=CHANGES)
            for name, column in zip(self.cohort.index, codes.T, strict=True)
        }
        return pd.DataFrame(columns, self.present.index.copy(), self.cohort.index.copy())

    def to_frame(self, *, interval: float = 0.9) -> pd.DataFrame:
        """Gives everything about each person in one table.

        Args:
            interval: The level of the intervals.

        Returns:
            A row for each person. For each attribute there are the columns ``NAME_gain``, ``NAME_sd``, ``NAME_lower``,
            ``NAME_upper``, ``NAME_probability`` and ``NAME_change``. ``sittings`` counts those that they answered at.

        Examples:
            >>> growth = pincvi.growth(fit, {"autumn": responses, "spring": "later.csv"})
            >>> list(growth.to_frame())[:3]
            ['add_gain', 'add_sd', 'add_lower']
        """
        tables = {"gain": self.gain, "sd": self.sd, **self.interval(interval)._asdict()}
        tables |= {"probability": self.probability, "change": self.classify()}
        columns = {f"{name}_{kind}": table[name].array for name in self.cohort.index for kind, table in tables.items()}
        return pd.DataFrame(columns | {"sittings": self.present.sum(axis=1).array}, self.present.index.copy())

    @as_printable
    def __repr__(self) -> str:
        (first, *_, last), changes = self.present.columns, self.classify()
        counts = {name: changes.eq(name).sum() for name in reversed(CHANGES.categories)}
        parts = [
            f"{len(self.present):,} people, of whom {self.present.all(axis=1).sum():,} answered at every sitting.",
            plain_table(
                f"Gain in mastery from {first} to {last}, and how many people clearly changed",
                self.cohort.assign(**counts).reset_index(),
                4,
            ),
        ]
        if "difference" in self.groups:
            parts.append(plain_table("Gain by group", self.groups[len(self.cohort) :].reset_index(), 4))
        if self.transitions is not None:
            parts.append(plain_table("Transition probabilities", self.transitions.reset_index(), 4))
        return "\n\n".join(parts)

    def _table(self, values: NDArray[np.floating]) -> pd.DataFrame:
        return pd.DataFrame(values.astype(np.float64), self.present.index.copy(), self.cohort.index.copy())
