"""How good the amortized guide is, person by person, at the posterior mean of the global parameters."""

import pandas as pd
import torch

from pincvi.calibration import options
from pincvi.calibration.result import Fit
from pincvi.data.formats.memory import TableLike
from pincvi.diagnostics.evidence import Evidence
from pincvi.errors import InputError
from pincvi.inference.integrators.grid import ExactPosterior
from pincvi.models.program import Program
from pincvi.numerics.precision import full_precision
from pincvi.statistics import reference
from pincvi.statistics.gaps import divergences, weight_quality

_MAX_PARTICLES = 2**16


@full_precision()
@torch.no_grad()
def inference_gaps(fit: Fit, responses: TableLike, *, seed: int = 0) -> pd.DataFrame:
    """Splits each person's gap between the log-likelihood and the ELBO into an approximation and an amortization gap.

    All are in nats, at the posterior mean of the global parameters. Where mastery is binary the sum over profiles is
    exact, so both gaps are 0.

    Args:
        fit: The fit whose guide is to be judged.
        responses: The responses of any people, as in :meth:`Fit.score <pincvi.Fit.score>`.
        seed: The seed of the quasi-random points of integration.

    Returns:
        A row for each person. ``log_likelihood`` is log p(responses), and ``elbo`` is that less both gaps.
        ``approximation_gap`` is what the best guide of the family for that person would still leave, and
        ``amortization_gap`` is what the encoder adds to it.

    Examples:
        >>> list(pincvi.inference_gaps(fit, responses[:10]))
        ['log_likelihood', 'elbo', 'approximation_gap', 'amortization_gap']
    """
    rng, evidence = options.generator(seed), Evidence.read(fit, responses)
    program, calibration = evidence.program, evidence.contents.calibration
    if _is_exact(program):
        exact = reference.posteriors_at(calibration, evidence.signs, calibration.mean[None], rng)[2].double()
        total = best = torch.zeros_like(exact)
    else:
        exact, total, best = divergences(program, calibration.scorer.encoder, calibration.mean, evidence.signs, rng)
        if (shape := reference.grid_shape(calibration)) is not None:
            exact = ExactPosterior(program, shape, calibration.mean[None])(evidence.signs)[2]
    gaps = {"approximation_gap": best, "amortization_gap": total - best}
    return _by_person(evidence, {"log_likelihood": exact, "elbo": exact - total, **gaps})


@full_precision()
@torch.no_grad()
def importance_diagnostics(fit: Fit, responses: TableLike, *, particles: int = 1024, seed: int = 0) -> pd.DataFrame:
    """Measures how well each person's guide serves as a proposal for importance sampling.

    The weights are taken at the posterior mean of the global parameters. A model of binary mastery has no weights, and
    is refused.

    Args:
        fit: The fit whose guide is to be judged.
        responses: The responses of any people, as in :meth:`Fit.score <pincvi.Fit.score>`.
        particles: The number of draws from each person's guide, from 64 to 65,536.
        seed: The seed of the draws.

    Returns:
        A row for each person, with the effective sample size ``ess`` out of ``particles``, and the Pareto shape
        ``pareto_k`` of the weights' tail. A shape above 0.7 is common here even where ``ess`` is high.

    Examples:
        >>> list(pincvi.importance_diagnostics(fit, responses[:10]))
        ['ess', 'pareto_k']
    """
    if options.whole_number(particles, 64, "`particles`") > _MAX_PARTICLES:
        raise InputError(f"`particles` is {particles:,}, and the limit is {_MAX_PARTICLES:,}. Give fewer.")
    rng, evidence = options.generator(seed), Evidence.read(fit, responses)
    program, calibration = evidence.program, evidence.contents.calibration
    if _is_exact(program):
        raise InputError(f"{fit.model.name} sums over profiles exactly, so it has no importance weights to diagnose.")
    ess, k = weight_quality(program, calibration.scorer.encoder, calibration.mean, evidence.signs, particles, rng)
    return _by_person(evidence, {"ess": ess, "pareto_k": k})


def _is_exact(program: Program) -> bool:
    return program.population.binary or not program.latent_size


def _by_person(evidence: Evidence, columns: dict[str, torch.Tensor]) -> pd.DataFrame:
    return pd.DataFrame(
        {name: column.cpu().numpy() for name, column in columns.items()}, evidence.responses.people.copy()
    )
