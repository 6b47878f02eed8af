"""Calibration, from tables to a `Fit`."""

import hashlib
import warnings
from dataclasses import asdict

import numpy as np
import pyro
import torch
from numpy.typing import NDArray

import pincvi
from pincvi.calibration import options
from pincvi.calibration.cuts import DEFAULT_CUTS, CutsLike, read_cuts
from pincvi.calibration.model import Model, as_model, program_for
from pincvi.calibration.progress import progress_bar
from pincvi.calibration.result import Fit
from pincvi.calibration.scores import check_column_names
from pincvi.calibration.settings import make_encoder, read_settings, training
from pincvi.calibration.storage import Contents
from pincvi.data.fingerprint import fingerprint
from pincvi.data.names import listing
from pincvi.data.qmatrix import QMatrix, read_q
from pincvi.data.responses import Reader, Responses
from pincvi.data.tables import TableLike
from pincvi.errors import FitWarning, InputError
from pincvi.inference.journal import Journal
from pincvi.inference.pipeline import Settings, calibrate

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
) -> Fit:
    """Calibrates a test. It stops by itself, and warns with a `FitWarning` if it did not converge.

    Args:
        responses: person × item, holding 1, 0 or missing: a DataFrame, an array, or a CSV or Parquet path.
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

    Raises:
        InputError: naming what is wrong with the input, and the remedy.
    """
    model = as_model(model)
    settings = read_settings(model.population, method, objective, particles, steps, chains, warmup, draws, encoder)
    seed, device = options.whole_number(seed, 0, "The seed"), options.resolve_device(device)
    matrix = read_q(q)
    model.population.check(len(matrix.attributes))
    check_column_names(matrix.attributes, model.population)
    cut_table = read_cuts(cuts, matrix.attributes)
    data = Reader(matrix, "the Q-matrix", "Add the column, or remove the item from the Q-matrix.").read(responses)
    _review_items(data)
    contents = fit_signs(model, data.q, data.signs, cut_table, settings, encoder, seed, device, progress)
    for problem in contents.problems:
        warnings.warn(f"The fit did not converge. {problem}", FitWarning, stacklevel=2)
    return Fit(contents)


@torch.inference_mode(False)
def fit_signs(
    model: Model,
    q: QMatrix,
    signs: NDArray[np.int8],
    cuts: NDArray[np.float64],
    settings: Settings,
    network: torch.nn.Module | None,
    seed: int,
    device: torch.device,
    progress: bool,
) -> Contents:
    """`fit`, once its input has been read. It does not warn."""
    check_size(settings, len(signs))
    rng, program = options.generator(seed), program_for(model, q, device)
    with progress_bar(progress) as listener, training(seed, device):
        journal, encoder = Journal(listener), make_encoder(program, network, rng)
        calibration = calibrate(program, encoder, torch.as_tensor(signs, device=device), settings, rng, journal)
    chosen = asdict(settings.sampling or settings)
    chosen.pop("sampling", None)
    provenance = {
        "method": "svi" if settings.sampling is None else "nuts",
        "settings": chosen,
        "seed": seed,
        "device": device.type,
        "people": len(signs),
        "data_sha256": hashlib.sha256(signs.data).hexdigest(),
        "data_fingerprint": fingerprint(signs),
        "versions": {package.__name__: str(package.__version__) for package in (pincvi, torch, pyro, np)},
    }
    return Contents(model, q, cuts, calibration, tuple(journal.entries), tuple(journal.problems), provenance)


def check_size(settings: Settings, people: int) -> None:
    if settings.sampling is not None and people > MOST_NUTS_PEOPLE:
        raise InputError(
            f"NUTS takes at most {MOST_NUTS_PEOPLE:,} people, and there are {people:,}. Fit by SVI and check "
            "the fit with `validate`, which runs NUTS on a subsample."
        )


def _review_items(data: Responses) -> None:
    some_right, some_wrong = data.signs.max(0) > 0, data.signs.min(0) < 0
    if not (some_right | some_wrong).any():
        raise InputError("Every response is missing. Give a table with 1 for right and 0 for wrong answers.")
    doubts = {
        "Nobody took item {}, so slip and guess there are the prior's.": ~some_right & ~some_wrong,
        "Everyone who took item {} got it right, so it says almost nothing about mastery.": some_right & ~some_wrong,
        "Everyone who took item {} got it wrong, so it says almost nothing about mastery.": ~some_right & some_wrong,
    }
    for message, affected in doubts.items():
        if affected.any():
            items = listing(data.q.items[index] for index in np.flatnonzero(affected))
            warnings.warn(f"{message.format(items)} Check the data, or remove it.", FitWarning, stacklevel=3)
