"""Calibration, from tables to a `Fit`."""

import hashlib
import warnings
from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
import pyro
import torch
from numpy.typing import NDArray

import pincvi
from pincvi.calibration import options
from pincvi.calibration.cuts import DEFAULT_CUTS, CutsLike, read_cuts
from pincvi.calibration.model import Model, as_model, program_for, require_form
from pincvi.calibration.progress import progress_bar
from pincvi.calibration.result import Fit
from pincvi.calibration.scores import check_column_names
from pincvi.calibration.settings import make_encoder, read_settings, training
from pincvi.calibration.storage import Contents
from pincvi.data.fingerprint import Fingerprint
from pincvi.data.names import listing
from pincvi.data.qmatrix import QMatrix, read_q
from pincvi.data.responses import Reader, Responses
from pincvi.data.signs import Signs, as_dense
from pincvi.data.tables import TableLike
from pincvi.errors import FitWarning, InputError
from pincvi.inference.cohort import Cohort
from pincvi.inference.journal import Entry, Journal
from pincvi.inference.pipeline import Calibration, Settings, calibrate, is_form
from pincvi.inference.team import Team

MOST_NUTS_PEOPLE = 100_000


def fit(
    responses: TableLike,
    q: TableLike,
    *,
    model: str | Model,
    method: str = "svi",
    cuts: CutsLike = DEFAULT_CUTS,
    seed: int = 0,
    device: str | torch.device = "auto",
    progress: bool = True,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    objective: str = "wake",
    particles: int | None = None,
    steps: int | None = None,
    encoder: torch.nn.Module | None = None,
    distributed: bool = False,
) -> Fit:
    """Calibrates a test. It stops by itself, and warns with a `FitWarning` if it did not converge.

    Args:
        responses: person × item, holding 1, 0 or missing: a DataFrame, an array, or the path of a CSV file, a
            Parquet file or a folder of those. A long table, of person, item and response, serves too.
        q: item × attribute, holding 1 where the item needs the attribute; in the same forms. Items match by
            name when both sides have names, otherwise by position.
        model: "pinc", "ho-pinc", "dina", "ho-dina", or a `Model`.
        method: "svi", or "nuts" for MCMC.
        cuts: the means below which someone is a non-master and above which a master: one pair for all
            attributes, or pairs by attribute name.
        seed: the same seed gives the same fit on a CPU at the same thread count.
        device: "cpu", "cuda", or "auto" for a GPU where there is one.
        progress: whether to draw a progress bar on a terminal.
        chains, warmup, draws: of NUTS. By default 4 chains warm up for 150 transitions and run until they have mixed.
        objective, particles, steps: for research. Giving `steps`, or the objective "elbo" or "iwae", runs minibatch
            SVI alone, with `particles` for each person.
        encoder: a network to train, as a copy, in place of the built-in one.
        distributed: whether to share the people among the processes of `torch.distributed`. Each must make the
            same call, and each gets the same fit.

    Raises:
        InputError: naming what is wrong with the input, and the remedy.
    """
    model = as_model(model)
    settings = read_settings(model.population, method, objective, particles, steps, chains, warmup, draws, encoder)
    seed, team = options.whole_number(seed, 0, "The seed"), options.team(options.resolve_device(device), distributed)
    matrix = read_q(q)
    model.population.check(len(matrix.attributes))
    check_column_names(matrix.attributes, model.population)
    cut_table = read_cuts(cuts, matrix.attributes)
    reader = Reader(matrix, "the Q-matrix", "Add the column, or remove the item from the Q-matrix.")
    batches = reader.batches(responses)
    contents = fit_batches(model, matrix, batches, cut_table, settings, encoder, seed, team, progress, review=True)
    for problem in contents.problems:
        warnings.warn(f"The fit did not converge. {problem}", FitWarning, stacklevel=2)
    return Fit(contents)


@torch.inference_mode(False)
def fit_batches(
    model: Model,
    q: QMatrix,
    batches: Iterable[Responses],
    cuts: NDArray[np.float64],
    settings: Settings,
    network: torch.nn.Module | None,
    seed: int,
    team: Team,
    progress: bool,
    *,
    review: bool = False,
) -> Contents:
    """`fit`, once its options have been read. With `review` it warns of items that say nothing."""
    if settings != Settings() or network is not None:
        require_form(q, "NUTS, the research options and an encoder of your own take", "Fit by the default method.")
    rng, program = options.generator(seed), program_for(model, q, team.device)
    with progress_bar(progress and team.rank == 0) as listener, training(seed, team.device):
        encoder = make_encoder(program, network, rng) if is_form(*q.needs.shape) else None
        record = _Record(q, settings)
        cohort = Cohort(map(record.note, batches), rng, team)
        if not team.agree(f"{record.fingerprint} {cohort.people} {hashlib.sha256(q.needs.data).hexdigest()} {model}"):
            raise InputError("The processes have read different data. Give them all the same files and options.")
        if review:
            _review_items(record.q, cohort.tally)

        def work() -> tuple[Calibration, tuple[Entry, ...], tuple[str, ...]]:
            journal = Journal(listener)
            calibration = calibrate(program, encoder, cohort, settings, rng, journal)
            return calibration, tuple(journal.entries), tuple(journal.problems)

        calibration, history, problems = cohort.lead(work)
    chosen = asdict(settings.sampling or settings)
    chosen.pop("sampling", None)
    provenance = {
        "method": "svi" if settings.sampling is None else "nuts",
        "settings": chosen,
        "seed": seed,
        "device": team.device.type,
        "processes": team.size,
        **record.summary(),
        "versions": {package.__name__: str(package.__version__) for package in (pincvi, torch, pyro, np)},
    }
    return Contents(model, record.q, cuts, calibration, history, problems, provenance)


class _Record:
    """What a saved model says of its data, noted as the batches go by."""

    def __init__(self, q: QMatrix, settings: Settings) -> None:
        self.q, self.fingerprint = q, Fingerprint(len(q.items))
        self._settings, self._people = settings, 0
        self._sha256 = hashlib.sha256() if is_form(*q.needs.shape) else None  # of the table written out in full

    def note(self, batch: Responses) -> Signs:
        self.q, self._people = batch.q, self._people + len(batch.people)
        check_size(self._settings, self._people)
        self.fingerprint.add(batch.signs)
        if self._sha256:
            self._sha256.update(as_dense(batch.signs).data)
        return batch.signs

    def summary(self) -> dict[str, object]:
        whole = {"data_sha256": self._sha256.hexdigest()} if self._sha256 else {}
        return {"people": self._people, **whole, "data_fingerprint": str(self.fingerprint)}


def check_size(settings: Settings, people: int) -> None:
    if settings.sampling is not None and people > MOST_NUTS_PEOPLE:
        raise InputError(
            f"NUTS takes at most {MOST_NUTS_PEOPLE:,} people, and there are at least {people:,}. Fit by SVI and check "
            "the fit with `validate`, which runs NUTS on a subsample."
        )


def _review_items(q: QMatrix, tally: NDArray[np.int64]) -> None:
    some_right, some_wrong = tally > 0
    if not (some_right | some_wrong).any():
        raise InputError("Every response is missing. Give a table with 1 for right and 0 for wrong answers.")
    doubts = {
        "Nobody took item {}, so slip and guess there are the prior's.": ~some_right & ~some_wrong,
        "Everyone who took item {} got it right, so it says almost nothing about mastery.": some_right & ~some_wrong,
        "Everyone who took item {} got it wrong, so it says almost nothing about mastery.": ~some_right & some_wrong,
    }
    for message, affected in doubts.items():
        if affected.any():
            items = listing(q.items[index] for index in np.flatnonzero(affected))
            warnings.warn(f"{message.format(items)} Check the data, or remove it.", FitWarning, stacklevel=5)
