"""Checking a variational fit against NUTS on the same data."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from pincvi.calibration import options
from pincvi.calibration.classes import class_codes
from pincvi.calibration.fitting import MAX_NUTS_PEOPLE
from pincvi.calibration.pipeline import plain_run
from pincvi.calibration.progress import progress_bar
from pincvi.calibration.result import Fit, require_fit
from pincvi.calibration.settings import read_settings, training
from pincvi.data.formats.memory import TableLike
from pincvi.data.responses.persons import Column
from pincvi.diagnostics.evidence import Evidence
from pincvi.diagnostics.verdicts import Validation, judge
from pincvi.errors import InputError
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.plan import Hooks, Settings
from pincvi.numerics.precision import full_precision
from pincvi.statistics import reference

_SCORED_PEOPLE = 2000
_REFERENCE_DRAWS = 128
_SUMMARY_DRAWS = 4096


@full_precision()
@torch.inference_mode(False)
def validate(
    fit: Fit,
    responses: TableLike,
    *,
    subsample: int = 3000,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    seed: int = 0,
    progress: bool = True,
    counts: Column | None = None,
    weights: Column | None = None,
    cluster: Column | None = None,
    group: Column | None = None,
    persons: TableLike | None = None,
) -> Validation:
    """Runs NUTS on the responses that a variational fit was made from, and says whether the fit agrees with it.

    With the default options it takes some minutes. A fit that had counts, weights, clusters or groups needs them again,
    but remembers any that were given by the name of a column.

    Args:
        fit: The variational fit to check.
        responses: The responses that it was fitted to, with the rows in any order.
        subsample: The most people to run NUTS on, at least 100. With more, NUTS is compared with a fresh default fit of
            a random subsample, and the given fit is checked on its own for convergence on all the data.
        chains: The number of chains, as in :func:`~pincvi.fit`.
        warmup: The number of warm-up transitions, as in :func:`~pincvi.fit`.
        draws: The number of draws in each chain, as in :func:`~pincvi.fit`.
        seed: The seed of the subsample and of NUTS.
        progress: As in :func:`~pincvi.fit`.
        counts: The counts that the fit had, if any.
        weights: The sampling weights that the fit had, if any.
        cluster: The clusters that the fit had, if any.
        group: The groups that the fit had, if any.
        persons: A table by person id that holds the columns named.

    Returns:
        A :class:`~pincvi.Validation`, which is true if the fit passed.

    Examples:
        This chain is too short to mix, so leave out the last three options to get a verdict.

        >>> result = pincvi.validate(pincvi.load("dina.pincvi"), responses, chains=1, warmup=10, draws=32)
        >>> list(result.verdicts)
        ['sampler', 'means', 'uncertainty', 'scores']
    """
    rng = options.generator(seed)
    if options.whole_number(subsample, 100, "`subsample`") > MAX_NUTS_PEOPLE:
        raise InputError(f"`subsample` is {subsample:,}, and NUTS takes at most {MAX_NUTS_PEOPLE:,}. Give fewer.")
    given = {"count": counts, "weight": weights, "cluster": cluster, "group": group}
    saved = Evidence.read(fit, responses, require_fit(fit)._contents.design.persons(given, persons))
    if saved.contents.calibration.nuts is not None:
        raise InputError("This model was fitted by NUTS, which is the reference. Validate a variational fit.")
    nuts = read_settings(fit.model.population, "nuts", chains=chains, warmup=warmup, draws=draws)
    saved = saved.require_fitted_data("Give the table that it was fitted to.").answering()
    people = len(saved.table)

    variational, itself = saved, {}
    if people > subsample:
        variational = _some(saved, subsample, rng).refit(Settings(), seed, progress)
        some = _some(saved, _SCORED_PEOPLE, rng)
        itself = {"step": _further_step(saved, rng, progress), "encoder": _score_errors(some, some, rng)}
    sampled = variational.refit(nuts, seed + 1, progress)
    ours, theirs = Fit(variational.contents).parameters, Fit(sampled.contents).parameters
    theirs = theirs.dropna()  # what NUTS did not sample: anchors, and the common population of groups
    ours = ours.loc[theirs.index]
    parameters = ours.join(theirs.rename(columns={"mean": "nuts_mean", "sd": "nuts_sd"}))
    parameters.insert(4, "error", (ours["mean"] - theirs["mean"]) / theirs["sd"])
    parameters.insert(5, "sd_ratio", ours["sd"] / theirs["sd"])
    scores = _score_errors(_some(variational, _SCORED_PEOPLE, rng), sampled, rng)
    checks = judge(parameters, scores, Fit(sampled.contents), **itself)
    return Validation(checks, parameters, scores, Fit(sampled.contents), people, min(people, subsample), seed)


def _some(evidence: Evidence, most: int, rng: np.random.Generator) -> Evidence:
    return evidence.rows(np.sort(rng.permutation(len(evidence.table))[:most]))


def _score_errors(scored: Evidence, standard: Evidence, rng: np.random.Generator) -> pd.DataFrame:
    """By attribute: the scores of `scored`, against precise ones under the fit of `standard`."""
    contents, attributes = scored.contents, slice(scored.program.attributes)
    cuts = torch.as_tensor(contents.cuts, device=scored.program.device)
    with torch.no_grad():
        standards = reference.posteriors(standard.contents.calibration, scored.signs, _REFERENCE_DRAWS, rng)[0]
    means = [contents.calibration.scorer(scored.signs, method, cuts)[0] for method in ("auto", "amortized")]
    precise, auto, amortized = (each[:, attributes].double().cpu().numpy() for each in (standards, *means))
    ours, theirs = (class_codes(each[:, attributes].double(), cuts) for each in (means[0], standards))
    columns = {
        "rmse": np.sqrt(np.square(auto - precise).mean(0)),
        "amortized_rmse": np.sqrt(np.square(amortized - precise).mean(0)),
        "largest_error": np.abs(auto - precise).max(0),
        "class_agreement": (ours == theirs).double().mean(0).cpu().numpy(),
    }
    return pd.DataFrame(columns, contents.q.attribute_index())


def _further_step(saved: Evidence, rng: np.random.Generator, progress: bool) -> pd.DataFrame:
    """What the full-data stages of a fit make of the saved one, when run again from where it stands.

    A fit with weights, groups or anchors is made afresh.
    """
    calibration, program = saved.contents.calibration, saved.program
    if calibration.study is not None:
        old, new = (
            Fit(each.contents).parameters
            for each in (saved, saved.refit(Settings(), int(rng.integers(2**31)), progress))
        )
        moves = pd.DataFrame({"error": (old["mean"] - new["mean"]) / new["sd"], "sd_ratio": old["sd"] / new["sd"]})
        return moves[old["mean"] != new["mean"]]
    with progress_bar(progress) as listener, training(0, program.device):
        encoder, dataset = copy.deepcopy(calibration.scorer.encoder).requires_grad_(), DataSet.of(saved.signs, rng)
        run = plain_run(program, encoder, dataset, Settings(), Hooks(encoder=encoder.network), rng, History(listener))
        guide = replace(run, start=program.layout.unconstrained(calibration.mean)).through(("mode", "guide")).guide
    sd, mean = torch.std_mean(guide.sample(_SUMMARY_DRAWS, rng), 0)
    columns = {"error": (calibration.mean - mean) / sd, "sd_ratio": calibration.sd / sd}
    return pd.DataFrame({name: column.cpu().numpy() for name, column in columns.items()})
