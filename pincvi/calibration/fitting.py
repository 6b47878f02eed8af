"""Calibration, from tables to a `Fit`."""

import hashlib
import warnings

import numpy as np
import pyro
import torch

import pincvi
from pincvi.calibration import options
from pincvi.calibration.cuts import DEFAULT_CUTS, CutsLike, read_cuts
from pincvi.calibration.model import Model, as_model, program_for
from pincvi.calibration.progress import progress_bar
from pincvi.calibration.result import Fit
from pincvi.calibration.scores import check_column_names
from pincvi.calibration.storage import Contents
from pincvi.data.names import listing
from pincvi.data.qmatrix import read_q
from pincvi.data.responses import Reader, Responses
from pincvi.data.tables import TableLike
from pincvi.errors import FitWarning, InputError
from pincvi.inference.journal import Journal
from pincvi.inference.pipeline import calibrate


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
) -> Fit:
    """Calibrates a test. It stops by itself, and warns with a `FitWarning` if it did not converge.

    Args:
        responses: person × item, holding 1, 0 or missing: a DataFrame, an array, or a CSV or Parquet path.
        q: item × attribute, holding 1 where the item needs the attribute; in the same forms. Items match by
            name when both sides have names, otherwise by position.
        model: "pinc", "ho-pinc", or a `Model`.
        method: "svi".
        cuts: the means below which someone is a non-master and above which a master: one pair for all
            attributes, or pairs by attribute name.
        seed: the same seed gives the same fit on a CPU at the same thread count.
        device: "cpu", "cuda", or "auto" for a GPU where there is one.
        progress: whether to draw a progress bar on a terminal.

    Raises:
        InputError: naming what is wrong with the input, and the remedy.
    """
    model = as_model(model)
    method = options.choice(method, ("svi",), "fitting method")
    rng = options.generator(seed)
    device = options.resolve_device(device)
    matrix = read_q(q)
    check_column_names(matrix.attributes, model.population.traits)
    cut_table = read_cuts(cuts, matrix.attributes)
    data = Reader(matrix, "the Q-matrix", "Add the column, or remove the item from the Q-matrix.").read(responses)
    _review_items(data)

    with progress_bar(progress) as listener, torch.inference_mode(False), torch.enable_grad():
        journal = Journal(listener)
        signs = torch.as_tensor(data.signs, device=device)
        calibration = calibrate(program_for(model, data.q, device), signs, rng, journal)
    for problem in journal.problems:
        warnings.warn(f"The fit did not converge. {problem}", FitWarning, stacklevel=2)
    provenance = {
        "method": method,
        "seed": int(seed),
        "device": device.type,
        "people": len(data.signs),
        "data_sha256": hashlib.sha256(data.signs.data).hexdigest(),
        "versions": {package.__name__: str(package.__version__) for package in (pincvi, torch, pyro, np)},
    }
    history, problems = tuple(journal.entries), tuple(journal.problems)
    return Fit(Contents(model, data.q, cut_table, calibration, history, problems, provenance))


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
