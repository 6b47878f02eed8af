"""How good the amortized guide is, person by person, at the posterior mean of the global parameters."""

import pandas as pd
import torch

from pincvi.calibration import options
from pincvi.calibration.result import Fit
from pincvi.data.formats.memory import TableLike
from pincvi.diagnostics.evidence import Evidence
from pincvi.errors import InputError
from pincvi.inference.integrators.grid import MAX_NODES, ExactPosterior, least_nodes
from pincvi.numerics.precision import full_precision
from pincvi.statistics.gaps import divergences, weight_quality

_MAX_PARTICLES = 2**16


@full_precision()
@torch.no_grad()
def inference_gaps(fit: Fit, responses: TableLike, *, seed: int = 0) -> pd.DataFrame:
    """Splits each person's log p(responses) − ELBO, in nats.

    `approximation_gap` is what the best Betas for that person would still leave, and `amortization_gap` is what
    the encoder adds. `log_likelihood` comes from exact integration, and `elbo` is it less both gaps.
    """
    rng, evidence = options.generator(seed), _with_guide(fit, responses)
    program, calibration = evidence.program, evidence.contents.calibration
    if program.population.family.moving:
        raise InputError(
            f"The gaps are measured among Betas, and {fit.model.name}'s guide is none. Use `importance_diagnostics`."
        )
    if least_nodes(program) > MAX_NODES:
        raise InputError(
            f"The gaps are measured against exact integration, which needs {least_nodes(program):,} nodes here; the "
            f"limit is {MAX_NODES:,}. Use `importance_diagnostics`, which needs no grid."
        )
    exact = ExactPosterior(program, calibration.scorer.grid, calibration.mean[None])(evidence.signs)[2]
    parameters = program.layout.split(calibration.mean)
    total, best = divergences(program, calibration.scorer.encoder, parameters, evidence.signs, rng)
    gaps = {"approximation_gap": best, "amortization_gap": total - best}
    return _by_person(evidence, {"log_likelihood": exact, "elbo": exact - total, **gaps})


@full_precision()
@torch.no_grad()
def importance_diagnostics(fit: Fit, responses: TableLike, *, particles: int = 1024, seed: int = 0) -> pd.DataFrame:
    """Each person's `ess` out of `particles` draws from their guide, and the `pareto_k` of the weights."""
    if options.whole_number(particles, 64, "`particles`") > _MAX_PARTICLES:
        raise InputError(f"`particles` is {particles:,}, and the limit is {_MAX_PARTICLES:,}. Give fewer.")
    rng, evidence = options.generator(seed), _with_guide(fit, responses)
    program, calibration = evidence.program, evidence.contents.calibration
    parameters = program.layout.split(calibration.mean)
    ess, k = weight_quality(program, calibration.scorer.encoder, parameters, evidence.signs, particles, rng)
    return _by_person(evidence, {"ess": ess, "pareto_k": k})


def _with_guide(fit: Fit, responses: TableLike) -> Evidence:
    evidence = Evidence.read(fit, responses)
    if evidence.program.population.binary:
        raise InputError(f"{fit.model.name} sums over profiles exactly, so it has no approximation to diagnose.")
    return evidence


def _by_person(evidence: Evidence, columns: dict[str, torch.Tensor]) -> pd.DataFrame:
    return pd.DataFrame(
        {name: column.cpu().numpy() for name, column in columns.items()}, evidence.responses.people.copy()
    )
