"""A calibrated model."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from pincvi.calibration import (
    description,
    export,
    options,
    plausible,
    scoring,
    storage,
    study_tables,
)
from pincvi.calibration.cuts import CutsLike, read_cuts
from pincvi.calibration.devices import resolve_device
from pincvi.calibration.fitted import Fitted
from pincvi.calibration.guards import MinimumLike, read_minimum
from pincvi.calibration.model import Model, require_declared, require_form
from pincvi.calibration.revisions import require_revised_key
from pincvi.calibration.saved_code import Code, is_own
from pincvi.calibration.scores import Scores
from pincvi.data.formats.files import PathLike
from pincvi.data.formats.memory import TableLike
from pincvi.data.responses.coding import changed, for_items
from pincvi.data.responses.persons import Column
from pincvi.errors import FitWarning, InputError
from pincvi.guides.amortized import AmortizedGuide
from pincvi.guides.low_rank import BlockLowRankNormal
from pincvi.numerics.precision import full_precision
from pincvi.scoring.scorer import METHODS
from pincvi.terminal import as_printable


class Fit(Fitted):
    """Item and population parameters with their uncertainty, and the means to score people.

    Made by `pincvi.fit` or `pincvi.load`, and never changed afterwards.
    """

    def __repr__(self) -> str:
        items, attributes = self._contents.q.needs.shape
        return (
            f"<Fit of {self.model.name}: {self._contents.provenance['people']:,} people, {items} items, "
            f"{attributes} attributes, {'converged' if self.converged else 'not converged'}>"
        )

    @as_printable
    def __str__(self) -> str:
        return description.as_text(self)

    def _repr_html_(self) -> str:
        return description.as_html(description.heading(self), description.tables(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what a saved model does. That of a fit on a GPU opens on one where one can be used."""
        return _unpickle, (*self._packed(), "cpu" if self._scorer.program.device.type == "cpu" else "auto")

    def with_cuts(self, cuts: CutsLike) -> "Fit":
        """The same fit with other cuts: one (lower, upper) pair for all attributes, or pairs by name."""
        contents = self._contents
        return Fit(replace(contents, cuts=read_cuts(cuts, contents.q.attributes, contents.cuts)), self)

    def with_coding(self, **changes: Any) -> "Fit":
        """The same fit with some arguments of its `Coding` changed, such as `key=None` for scored responses."""
        contents = self._contents
        coding = require_revised_key(for_items(changed(contents.coding, changes), contents.q), contents.revisions)
        return Fit(replace(contents, coding=coding), self)

    def with_min_answered(self, least: MinimumLike) -> "Fit":
        """The same fit, giving no class below this many answers to an attribute: one number, or some by name."""
        contents = self._contents
        return Fit(replace(contents, min_answered=read_minimum(least, contents.q, contents.min_answered)), self)

    def with_classes(
        self, *, confidence: float | None = None, require_answer: bool | None = None, report_all: bool | None = None
    ) -> "Fit":
        """The same fit with another rule for withholding classes. What is not given stays as it is.

        Args:
            confidence: the posterior probability that a class must have, or 0 for none.
            require_answer: whether a master needs a right answer to an item of that attribute, a non-master a wrong
                one, and any class some answer. A new fit requires this.
            report_all: whether to give classes even for weak attributes, and under an unsuitable population.
        """
        given: dict[str, Any] = {"confidence": confidence, "require_answer": require_answer, "report_all": report_all}
        rule = replace(self._contents.classes, **{name: each for name, each in given.items() if each is not None})
        return Fit(replace(self._contents, classes=rule), self)

    def score(
        self,
        responses: TableLike,
        *,
        method: str = "auto",
        allow_subset: bool = False,
        group: Column | None = None,
        persons: TableLike | None = None,
        person_fit: bool = False,
        monitor: bool = True,
    ) -> Scores:
        """Scores people without refitting. A score depends on that person's responses and this fit alone.

        `method` is "amortized" (one pass of the encoder), "refined" (importance sampling, or a coarse grid where that
        is quicker), "exact" (quadrature, where the grid is small enough) or "auto"; for binary mastery all are exact.
        With `allow_subset`, calibrated items that have no column count as missing. Given a `group`, as in
        `pincvi.fit`, a score depends on that group's population too. `person_fit` flags unlikely patterns of answers.
        With `monitor`, a batch of 100 or more that departs from the model gives a `BatchWarning`.
        """
        return scoring.Job(self, method, allow_subset, group, persons, person_fit, monitor).whole(responses)

    def score_batches(
        self,
        responses: TableLike,
        *,
        method: str = "auto",
        allow_subset: bool = False,
        distributed: bool = False,
        group: Column | None = None,
        persons: TableLike | None = None,
        person_fit: bool = False,
        monitor: bool = True,
    ) -> Iterator[Scores]:
        """`score` for a file or folder larger than memory: yields the scores of successive people.

        A faulty row raises when it is reached. Ids repeated far apart raise after the last batch, and only then does
        `monitor` judge the whole, so each batch's `departures` is empty. With `distributed`, every process of
        `torch.distributed` iterates over the same call and scores a share of each batch; the first yields them all,
        and the others nothing.
        """
        job = scoring.Job(self, method, allow_subset, group, persons, person_fit, monitor)
        return job.pieces(responses, options.processes(self._scorer.program.device, distributed))

    def score_file(
        self,
        responses: TableLike,
        out: PathLike,
        *,
        method: str = "auto",
        interval: float | None = None,
        above: float | Mapping[str, float] | None = None,
        allow_subset: bool = False,
        distributed: bool = False,
        group: Column | None = None,
        persons: TableLike | None = None,
        person_fit: bool = False,
        monitor: bool = True,
        force: bool = False,
    ) -> pd.DataFrame:
        """Writes all of `score_batches` to one file, as `Scores.save` would. Gives the `departures` of the whole."""
        job = scoring.Job(self, method, allow_subset, group, persons, person_fit, monitor)
        processes = options.processes(self._scorer.program.device, distributed)
        return job.write(responses, out, processes, {"interval": interval, "above": above}, force=force)

    def plausible_values(
        self,
        responses: TableLike,
        *,
        count: int = 5,
        seed: int = 0,
        allow_subset: bool = False,
        group: Column | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        persons: TableLike | None = None,
    ) -> pd.DataFrame:
        """Draws of each person's mastery, for statistics of populations: the columns NAME_pv1, NAME_pv2, ….

        The population of these people, or of each `group` of them, is first estimated with the items held. The values
        of one number are drawn jointly, under one draw of the parameters. `weights` and `counts` are as in
        `pincvi.fit`, and the other arguments as in `score`.
        """
        design: dict[str, Any] = {"group": group, "weights": weights, "counts": counts, "persons": persons}
        return pd.concat(self.plausible_batches(responses, count=count, seed=seed, allow_subset=allow_subset, **design))

    def plausible_batches(
        self,
        responses: TableLike,
        *,
        count: int = 5,
        seed: int = 0,
        allow_subset: bool = False,
        group: Column | None = None,
        weights: Column | None = None,
        counts: Column | None = None,
        persons: TableLike | None = None,
    ) -> Iterator[pd.DataFrame]:
        """`plausible_values` for a file or folder larger than memory. All of it is read before the first batch."""
        known = self._contents.design.counted({"group": group, "weight": weights, "count": counts}, persons)
        imputer = plausible.Imputer(self, responses, known, allow_subset, options.count(count, 1), seed)
        columns = [f"{name}_pv{number}" for number in range(1, count + 1) for name in imputer.names]
        for piece in imputer.pieces():
            values = imputer.values(piece)
            yield pd.DataFrame(values.reshape(len(values), -1), piece.facts.people.copy(), columns, np.float64)

    @property
    def guide(self) -> torch.nn.Module | None:
        """A copy of the user's own guide as the fit has trained it, if it was given one."""
        return _cpu_copy(self._scorer.encoder.own_modules[1])

    def pyro_guide(self) -> AmortizedGuide:
        """A copy of the fitted guide, for use with `self.model.pyro_model(self.q)`."""
        require_form(self._contents.q, "A Pyro guide takes", "Use `to_datatree` for draws of the parameters.")
        require_declared(self._scorer.program, "`pyro_guide`")
        if self._scorer.encoder.own_guide:
            raise InputError("This fit has a guide of your own, which `Fit.guide` gives as it was trained.")
        guide = self._contents.calibration.guide
        dense = guide.dense() if isinstance(guide, BlockLowRankNormal) else guide
        return AmortizedGuide(self._scorer.program, self._scorer.encoder, dense)

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Writes one file, which holds no pickle and nothing about any examinee.

        Like every output, it replaces a file of another kind only with `force`.
        """
        self._file = storage.write(self._contents, path, force=force), Path(path).absolute()

    def export_onnx(self, path: PathLike, *, method: str = "auto", force: bool = False) -> None:
        """Writes the scorer as an ONNX model, for systems without Python. It needs the extra `onnx`."""
        require_declared(self._scorer.program, "An export")
        if self._scorer.encoder.own_guide:
            raise InputError("A guide of your own cannot be exported. Fit with the built-in one.")
        on_cpu = _unpickle(*self._packed(), "cpu")
        export.write_onnx(
            on_cpu._contents, self.checksum, options.choice(method, METHODS, "scoring method"), path, force=force
        )

    def _packed(self) -> tuple[dict[str, Any], storage.Arrays, Code]:
        network, guide = map(_cpu_copy, self._scorer.encoder.own_modules)
        return *storage.pack(self._contents), Code(self.model if is_own(self.model) else None, network, guide)


def _cpu_copy(module: torch.nn.Module | None) -> torch.nn.Module | None:
    return None if module is None else copy.deepcopy(module).cpu()


def require_fit(fit: object) -> Fit:
    if not isinstance(fit, Fit):
        raise InputError(f"Expected a Fit from pincvi.fit or pincvi.load, but got a {type(fit).__name__}.")
    return fit


def warn_of(fit: Fit) -> Fit:
    unsettled = (f"The fit did not converge. {problem}" for problem in fit._contents.problems)
    for message in (*unsettled, *study_tables.drift_problems(fit._contents), *fit.findings.values()):
        warnings.warn(message, FitWarning, stacklevel=3)
    return fit


@full_precision()
@torch.inference_mode(False)
def _unpickle(metadata: dict[str, Any], arrays: storage.Arrays, code: Code, device: str) -> Fit:
    return Fit(storage.unpack(metadata, arrays, resolve_device(device), code))


@full_precision()
@torch.inference_mode(False)
def _opened(path: PathLike, device: str | torch.device, code: Code) -> Fit:
    contents, checksum = storage.read(path, resolve_device(device), code)
    fit = Fit(contents)
    fit._file = checksum, Path(path).absolute()
    return fit


def load(
    path: PathLike,
    *,
    device: str | torch.device = "auto",
    model: Model | None = None,
    encoder: torch.nn.Module | None = None,
    guide: torch.nn.Module | None = None,
) -> Fit:
    """Opens a model written by `Fit.save`, to score on `device`.

    A file holds no code. So a fit of the user's own `model` needs that again, and one with their own `encoder` or
    `guide` needs a module of the same architecture, to copy the weights into.
    """
    return _opened(path, device, Code(model, encoder, guide))


def load_tables(path: PathLike) -> Fit:
    """Opens any saved model, without its author's code, for its tables alone."""
    return _opened(path, "cpu", Code(tables_only=True))
