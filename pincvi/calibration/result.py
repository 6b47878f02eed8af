"""A calibrated model."""

import copy
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from pincvi.calibration import export, options, posterior, storage
from pincvi.calibration.cuts import CutsLike, read_cuts
from pincvi.calibration.model import Model, require_form
from pincvi.calibration.scores import Scores
from pincvi.data.files import PathLike
from pincvi.data.responses import Reader, Responses
from pincvi.data.tables import TableLike
from pincvi.errors import InputError
from pincvi.guides.amortized import AmortizedGuide
from pincvi.guides.factored import Factored
from pincvi.inference.scorer import METHODS
from pincvi.inference.team import Team

if TYPE_CHECKING:
    import xarray

_INTERVAL_DRAWS = 2**14
_EXPORTED_DRAWS = 4000
_EXPORTED_VALUES = 2**24  # a large bank has fewer draws
_SUBSET_REMEDY = (
    "Add the column, or allow a subset of the calibrated items (allow_subset=True, or --allow-subset) so that "
    "the others count as missing."
)


class Fit:
    """Item and population parameters with their uncertainty, and the means to score people.

    Made by `pincvi.fit` or `pincvi.load`, and never changed afterwards.
    """

    def __init__(self, contents: storage.Contents) -> None:
        self._contents = contents
        self._scorer = contents.calibration.scorer

    def __repr__(self) -> str:
        items, attributes = self._contents.q.needs.shape
        return (
            f"<Fit of {self.model.name}: {self._contents.provenance['people']:,} people, {items} items, "
            f"{attributes} attributes, {'converged' if self.converged else 'not converged'}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what a saved model does. That of a fit on a GPU opens on one where there is one."""
        return _unpickle, (*self._packed(), "cpu" if self._scorer.program.device.type == "cpu" else "auto")

    @property
    def model(self) -> Model:
        return self._contents.model

    @property
    def q(self) -> pd.DataFrame:
        return self._contents.q.to_frame()

    @property
    def items(self) -> pd.DataFrame:
        """Posterior means and SDs by item: slip, slip_sd, guess, guess_sd."""
        calibration = self._contents.calibration
        mean, sd = (self._scorer.program.layout.split(each.cpu()) for each in (calibration.mean, calibration.sd))
        columns = {"slip": mean.slip, "slip_sd": sd.slip, "guess": mean.guess, "guess_sd": sd.guess}
        return pd.DataFrame({name: value.numpy() for name, value in columns.items()}, self._contents.q.item_index())

    @property
    def population(self) -> pd.DataFrame:
        """One row for each estimated population parameter: parameter, attribute, other, group, mean, sd.

        For a share of `dina`, `attribute` names what the profile has mastered, as in "add+carry". `other` and `group`
        are for parameters of two attributes or of one group, and are None otherwise.
        """
        calibration = self._contents.calibration
        mean, sd = (self._scorer.program.layout.split(each).population for each in (calibration.mean, calibration.sd))
        _, labels = self.model.population.labels(self._contents.q.attributes)
        rows = [
            (name, attribute, None, None, float(mean[name][index]), float(sd[name][index]))
            for name in mean
            for index, attribute in enumerate(labels)
        ]
        frame = pd.DataFrame(rows, columns=["parameter", "attribute", "other", "group", "mean", "sd"])
        return frame.astype({"mean": float, "sd": float})

    @property
    def parameters(self) -> pd.DataFrame:
        """Every parameter, named as in "slip[E1]": mean and sd, and from NUTS also r_hat, ess_bulk and ess_tail."""
        calibration = self._contents.calibration
        columns = {"mean": calibration.mean.cpu().numpy(), "sd": calibration.sd.cpu().numpy()}
        if calibration.chains is not None:
            columns |= calibration.chains.mixing
        return pd.DataFrame(columns, posterior.parameter_index(self._scorer.program, self._contents.q), copy=True)

    @property
    def divergences(self) -> int | None:
        """How many transitions of NUTS diverged after warm-up; None for a variational fit."""
        chains = self._contents.calibration.chains
        return None if chains is None else int(chains.diverging.sum())

    @property
    def cuts(self) -> pd.DataFrame:
        """The lower and upper cut of each attribute."""
        return pd.DataFrame(self._contents.cuts.T.copy(), self._contents.q.attribute_index(), ["lower", "upper"])

    @property
    def converged(self) -> bool:
        return not self._contents.problems

    @property
    def problems(self) -> tuple[str, ...]:
        """Why the fit did not converge, and what to change. Empty if it did."""
        return self._contents.problems

    @property
    def history(self) -> pd.DataFrame:
        """What each stage watched to know when to stop: stage, step, measure, value."""
        return pd.DataFrame(map(asdict, self._contents.history))

    @property
    def provenance(self) -> dict[str, Any]:
        """The method, seed, device and package versions, and the size and hash of the data."""
        return copy.deepcopy(self._contents.provenance)

    def item_intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Central posterior intervals by item: slip_lower, slip_upper, guess_lower, guess_upper."""
        tails = options.tails(level)
        source = self._contents.calibration.posterior
        if isinstance(source, Factored):
            parts = source.item_draws()
        else:
            draws = source.sample(_INTERVAL_DRAWS, np.random.default_rng(0))
            parts = iter([draws[:, : 2 * self._scorer.program.items].unflatten(1, (2, -1))])
        bounds = np.concatenate([np.quantile(part.cpu().numpy(), tails, axis=0).T for part in parts])
        columns = ["slip_lower", "slip_upper", "guess_lower", "guess_upper"]
        return pd.DataFrame(bounds.reshape(-1, 4), self._contents.q.item_index(), columns)

    def to_datatree(self) -> "xarray.DataTree":
        """Posterior draws as ArviZ reads them: the chains of NUTS, or up to 4,000 independent draws of the guide."""
        calibration, labelled = self._contents.calibration, (self._scorer.program, self._contents.q)
        if calibration.chains is not None:
            return posterior.datatree(*labelled, calibration.chains.draws, calibration.chains.diverging)
        count = min(_EXPORTED_DRAWS, _EXPORTED_VALUES // len(calibration.mean) // 4 * 4)
        unpaired = calibration.guide.sample(2 * count, np.random.default_rng(0))[::2]
        return posterior.datatree(*labelled, unpaired.unflatten(0, (4, -1)), None)

    def with_cuts(self, cuts: CutsLike) -> "Fit":
        """The same fit with other cuts: one (lower, upper) pair for all attributes, or pairs by name."""
        contents = self._contents
        return Fit(replace(contents, cuts=read_cuts(cuts, contents.q.attributes, contents.cuts)))

    def score(self, responses: TableLike, *, method: str = "auto", allow_subset: bool = False) -> Scores:
        """Scores people without refitting. A score depends on that person's responses and this fit alone.

        `method` is "amortized" (one pass of the encoder), "refined" (corrected by importance sampling),
        "exact" (quadrature, where the grid is small enough) or "auto"; for binary mastery all four are exact.
        With `allow_subset`, calibrated items that have no column count as missing.
        """
        method = options.choice(method, METHODS, "scoring method")
        data = self._reader(allow_subset).read(responses)
        return self._label(data, method, self._estimate(data, slice(None), method))

    def score_batches(
        self, responses: TableLike, *, method: str = "auto", allow_subset: bool = False, distributed: bool = False
    ) -> Iterator[Scores]:
        """`score` for a file or folder larger than memory: yields the scores of successive people.

        A faulty row raises when it is reached, and ids repeated far apart raise after the last batch. With
        `distributed`, every process of `torch.distributed` iterates over the same call and scores a share of each
        batch; the first yields them all, and the others nothing.
        """
        method = options.choice(method, METHODS, "scoring method")
        team = options.team(self._scorer.program.device, distributed)
        return self._score_shares(self._reader(allow_subset).batches(responses), method, team)

    def pyro_guide(self) -> AmortizedGuide:
        """A copy of the fitted guide, for use with `self.model.pyro_model(self.q)`."""
        require_form(self._contents.q, "A Pyro guide takes", "Use `to_datatree` for draws of the parameters.")
        guide = self._contents.calibration.guide
        dense = guide.dense() if isinstance(guide, Factored) else guide
        return AmortizedGuide(self._scorer.program, self._scorer.encoder, dense)

    def save(self, path: PathLike) -> None:
        """Writes one file, which holds no pickle and nothing about any examinee."""
        storage.write(self._contents, path)

    def export_onnx(self, path: PathLike, *, method: str = "auto") -> None:
        """Writes the scorer as an ONNX model, for systems without Python. It needs the extra `onnx`."""
        on_cpu = _unpickle(*self._packed(), "cpu")
        export.write_onnx(on_cpu._contents, options.choice(method, METHODS, "scoring method"), path)

    def _packed(self) -> tuple[dict[str, Any], storage.Arrays, torch.nn.Module | None]:
        encoder = self._scorer.encoder
        return *storage.pack(self._contents), None if encoder.built_in else copy.deepcopy(encoder.network).cpu()

    def _reader(self, allow_subset: bool) -> Reader:
        return Reader(self._contents.q, "the calibrated model", None if allow_subset else _SUBSET_REMEDY)

    def _score_shares(self, batches: Iterator[Responses], method: str, team: Team) -> Iterator[Scores]:
        for batch in batches:
            if not team.agree(f"{len(batch.people)} {batch.people[0]} {batch.people[-1]} {method}"):
                raise InputError("The processes have read different data. Give them all the same files and options.")
            share = team.share(len(batch.people))
            own = self._estimate(batch, share, method) if share.stop > share.start else []
            if shares := list(filter(None, team.gather(own))):
                joined = shares[0] if len(shares) == 1 else list(map(np.concatenate, zip(*shares, strict=True)))
                yield self._label(batch, method, joined)

    @torch.inference_mode()
    def _estimate(self, responses: Responses, people: slice, method: str) -> list[NDArray[Any]]:
        """Means, SDs and counts of answers; for binary mastery also the likeliest profile and its probability."""
        program, signs = self._scorer.program, self._scorer.take(responses.signs[people])
        results = [*self._scorer(signs, method, torch.as_tensor(self._contents.cuts, device=program.device))]
        if program.population.binary:
            results += self._scorer.likeliest_profile(signs)
        return [result.cpu().numpy() for result in results]

    def _label(self, responses: Responses, method: str, estimates: list[NDArray[Any]]) -> Scores:
        mean, sd, answered, *likeliest = estimates
        if not self._scorer.encoder.built_in and np.isnan(mean).any():
            person = responses.people[np.isnan(mean).any(1).argmax()]
            raise InputError(f"Your encoder gives NaN for person {person}. Mend it, or use the method 'exact'.")
        names = responses.q.attributes, self.model.population.traits
        profiles = (likeliest[0], likeliest[1]) if likeliest else None
        return Scores(method, responses.people, *names, mean, sd, answered, self._contents.cuts, profiles)


@torch.inference_mode(False)
def _unpickle(metadata: dict[str, Any], arrays: storage.Arrays, network: torch.nn.Module | None, device: str) -> Fit:
    return Fit(storage.unpack(metadata, arrays, options.resolve_device(device), network))


@torch.inference_mode(False)
def load(path: PathLike, *, device: str | torch.device = "auto", encoder: torch.nn.Module | None = None) -> Fit:
    """Opens a model written by `Fit.save`, to score on `device`.

    A model fitted with the user's own `encoder` needs one of the same architecture, to copy the weights into.
    """
    return Fit(storage.read(path, options.resolve_device(device), encoder))
