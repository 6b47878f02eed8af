"""The part of a fit that is there to be read: its contents, its tables, and the file that it is in."""

import copy
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pincvi.calibration import (
    measurement,
    options,
    posterior,
    storage,
    study_tables,
)
from pincvi.calibration.contents import Contents
from pincvi.calibration.model import Model
from pincvi.calibration.revisions import revision_table
from pincvi.data.responses.coding import Coding
from pincvi.statistics.expectations import expectations
from pincvi.statistics.monitor import DRAWS, Monitor, particles
from pincvi.statistics.person_fit import PersonFit

if TYPE_CHECKING:
    import xarray


class Fitted:
    """`Fit` adds the verbs. The modules behind those need only this much of it, so none imports `Fit`."""

    def __init__(self, contents: Contents, source: "Fitted | None" = None) -> None:
        self._contents = contents
        self._source = source  # the fit that this one adjusts, only in how it codes and classifies
        self._file: tuple[str, Path] | None = None  # the checksum and path, once it is in a file
        self._scorer = contents.calibration.scorer

    @property
    def model(self) -> Model:
        return self._contents.model

    @property
    def q(self) -> pd.DataFrame:
        return self._contents.q.to_frame()

    @property
    def items(self) -> pd.DataFrame:
        """Posterior means and SDs by item: slip, slip_sd, guess, guess_sd.

        For a Pyro program of your own, they are those of every global site that has an entry for each item.
        """
        return posterior.items(self._contents)

    @property
    def attributes(self) -> pd.DataFrame:
        """By attribute: its count of `items`, its `reliability`, whether it is `reported`, and if not the `reason`.

        Nobody gets a class for an attribute that is not reported.
        """
        return measurement.attribute_table(self._contents)

    @property
    def findings(self) -> dict[str, str]:
        """Whether the population is unsuitable or attributes are too weak to report, by kind, each with its remedy."""
        return measurement.findings(self._contents)

    @property
    def population(self) -> pd.DataFrame:
        """One row for each estimated population parameter: parameter, attribute, other, group, mean, sd.

        For a share of `dina`, `attribute` names what the profile has mastered, as in "add+carry". `other` is the second
        attribute of a correlation. `group` is missing for the population of everyone.
        """
        return posterior.population(self._contents)

    @property
    def parameters(self) -> pd.DataFrame:
        """Every parameter, named as in "slip[E1]": mean and sd, and from NUTS also r_hat, ess_bulk and ess_tail."""
        return posterior.parameters(self._contents)

    @property
    def group_means(self) -> pd.DataFrame:
        """By group and attribute: people, mean mastery and its se, and the difference from the reference group's."""
        return study_tables.group_means(self._contents)

    @property
    def functioning(self) -> pd.DataFrame:
        """By group and item: how slip and guess differ from the other groups' at equal mastery, with p-values."""
        return study_tables.functioning(self._contents)

    @property
    def growth(self) -> pd.DataFrame:
        """The change, with its se, in mean mastery and in the population's parameters since each earlier cohort."""
        return study_tables.growth(self._contents)

    @property
    def drift(self) -> pd.DataFrame:
        """By anchor: how slip and guess in this cohort differ from the earlier values, with p-values."""
        return study_tables.drift(self._contents)

    @property
    def divergences(self) -> int | None:
        """How many transitions of NUTS diverged after warm-up; None for a variational fit."""
        chains = self._contents.calibration.chains
        return None if chains is None or chains.diverging is None else int(chains.diverging.sum())

    @property
    def cuts(self) -> pd.DataFrame:
        """The lower and upper cut of each attribute."""
        return pd.DataFrame(self._contents.cuts.T.copy(), self._contents.q.attribute_index(), ["lower", "upper"])

    @property
    def min_answered(self) -> pd.Series:
        """By attribute, how many of its items someone must have answered to get a class."""
        return pd.Series(self._contents.min_answered or 0, self._contents.q.attribute_index(), name="min_answered")

    @property
    def revisions(self) -> pd.DataFrame:
        """What `pincvi.revise` has done, in order: revision, item, change, reason, and the parent's checksum."""
        return revision_table(self._contents.revisions)

    @property
    def checksum(self) -> str:
        """The SHA-256 that identifies this model, in its file and in the provenance of its scores."""
        return self._file[0] if self._file else storage.checksum_of(self._contents)

    @property
    def coding(self) -> Coding:
        """The key, the codes of missing answers, and how those count."""
        return replace(self._contents.coding)

    @property
    def converged(self) -> bool:
        return not self.problems

    @property
    def problems(self) -> tuple[str, ...]:
        """Why the estimates cannot be taken as they stand, and what to change. Empty if the fit has converged."""
        return (*self._contents.problems, *study_tables.drift_problems(self._contents))

    @property
    def history(self) -> pd.DataFrame:
        """The objective at each step of SVI, and what each stage watched to know when to stop."""
        return pd.DataFrame(map(asdict, self._contents.history), columns=["stage", "step", "measure", "value"])

    @property
    def provenance(self) -> dict[str, Any]:
        """The method, plan, seed, device and package versions, and the size and hash of the data."""
        return copy.deepcopy(self._contents.provenance)

    def item_intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Central posterior intervals by item: slip_lower, slip_upper, guess_lower, guess_upper."""
        return posterior.item_intervals(self._contents, options.tails(level))

    def to_datatree(self) -> "xarray.DataTree":
        """Posterior draws as ArviZ reads them: any chains of NUTS or HMC, or else up to 4,000 draws of the guide."""
        return posterior.datatree(self._contents)

    @cached_property
    def _person_fit(self) -> PersonFit:
        return PersonFit(expectations(self._scorer, self._scorer.program, self._contents.calibration.mean, 1))

    @cached_property
    def _monitor(self) -> Monitor:
        scorer, calibration = self._scorer, self._contents.calibration
        model = expectations(scorer, scorer.program, calibration.mean, 1, particles(scorer.program))
        return Monitor(model, calibration.posterior.sample(DRAWS, np.random.default_rng(0)))

    def _lineage(self) -> list["Fitted"]:
        """Itself, then the fits that it adjusts, back to the last that is in a file."""
        return [self, *(self._source._lineage() if self._source and not self._file else ())]
