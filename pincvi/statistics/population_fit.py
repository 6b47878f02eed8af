"""Whether the population that a model assumes suits the people. docs/inference.md describes both checks."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse, stats

from pincvi.data.signs import Signs, as_dense, as_sparse
from pincvi.inference.curvature.dense import OuterProduct
from pincvi.inference.curvature.newton import newton
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.inference.sample import Sample
from pincvi.models.groups import Groups
from pincvi.models.populations.binary import LOG_ZERO
from pincvi.numerics.answers import Answers
from pincvi.scoring.calibrated import Calibration

LEVEL = 0.01  # of each test
_TOLERANCE = 2.0  # standard errors, of the search for the free population
_PARTICLES = 32

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class FreePopulation:
    """A fixed population beside the one that is estimated in its place."""

    significant: bool  # whether the estimated one is more likely than chance would make it
    fixed: Floats  # mean mastery, by attribute
    estimated: Floats


def free_population(
    calibration: Calibration, signs: Signs, weights: Floats, rng: np.random.Generator
) -> FreePopulation:
    """The likelihood-ratio test of a fixed population against its free form, with the items estimated again."""
    scorer = calibration.scorer
    program, ones = scorer.program, calibration.mean.new_ones(scorer.program.attributes)
    groups, values = Groups(program, [program.population.freed()]), program.population.freed_values({}, ones)
    # A fixed shape may lie below the range of a free one.
    start = groups.layout.unconstrained(torch.cat([calibration.mean, *values.values()])).nan_to_num(-3, neginf=-3)
    sample = Sample(
        *(torch.as_tensor(each, device=program.device) for each in (as_dense(signs), weights.astype(np.float32)))
    )
    constrained, points = groups.layout.constrained(start), program.points(_PARTICLES, len(sample), rng)
    integrator = Grouped(groups, [Integrator(groups.members[0], scorer.encoder, points, origin=constrained)])
    likelihood = integrator.likelihood(sample)
    best = groups.layout.constrained(
        newton(OuterProduct(integrator, likelihood, sample), start, _TOLERANCE).unconstrained
    )
    # The items start at their posterior mean and not at their mode, so they count among the degrees of freedom.
    significant = 2 * (likelihood(best)[0] - likelihood(constrained)[0]) > stats.chi2.isf(LEVEL, len(best))
    free = groups.members[0]
    fixed, estimated = (
        free.population.powers(free.layout.split(each[None]).population, ones)[0][0] for each in (constrained, best)
    )
    return FreePopulation(bool(significant), fixed.cpu().numpy(), estimated.cpu().numpy())


@dataclass(frozen=True)
class ResidualVariance:
    """How far mastery varies among people with the same trait."""

    significant: bool
    coverage: float  # of the 90% intervals that ignore it


def residual_variance(calibration: Calibration, signs: Signs, weights: Floats) -> ResidualVariance:
    """The score test of a variance component, for a population in which one trait decides every mastery m.

    Under the alternative each mastery varies about m, independently, with variance ρ m (1 − m). To first order that
    multiplies a person's likelihood by 1 + ρ U, where U sums the products of their residuals on items that share an
    attribute. The other parameters are held, so the test errs towards finding too little.
    """
    program, constrained, _ = calibration.own
    grid, answers = Grid(program, calibration.scorer.grid), as_sparse(signs)
    posterior = grid.table(constrained[None]).posterior(Answers.from_csr(answers, program.device)).weights.T
    log_mastery = grid.nodes(constrained[None])[0][0]
    log_factors = program.rule.log_factors(log_mastery)
    # By right and then wrong answer, and by node: the derivative of its log chance in each of its log factors.
    slopes = (grid.slopes(constrained)[1] * program.curves(constrained).span.repeat(2)).T
    mastery, slopes = log_mastery.exp(), slopes.expand(program.attributes, -1, -1)
    if program.corners:  # a table's derivative differs between its attributes, and is the rise from lacking one
        heights, lacking = (
            program.layout.split(constrained).heights,
            LOG_ZERO * torch.eye(program.attributes).to(mastery),
        )
        product, without = (program.product(each, heights) for each in (log_mastery, log_mastery + lacking[:, None]))
        slopes = slopes * (1 - without / product).repeat(1, 1, 2).mT
    arrays = posterior, slopes, mastery, mastery * (1 - mastery) / (2 * log_factors).exp().clamp(min=1e-12), program.q
    score, variance, binomial = _sums(answers, weights, *(each.cpu().numpy() for each in arrays))

    total, square = weights @ score, weights @ np.square(score)
    significant = total > stats.norm.isf(LEVEL) * np.sqrt(np.square(weights * score).sum())
    ratio = variance / (variance + max(float(total), 0) / max(float(square), 1e-300) * binomial).clip(1e-300)
    coverage = 2 * stats.norm.cdf(stats.norm.ppf(0.95) * np.sqrt(ratio)) - 1
    return ResidualVariance(bool(significant), float(np.average(coverage, weights=program.q.sum(0).cpu().numpy())))


def _sums(
    answers: sparse.csr_array,
    weights: Floats,
    posterior: Floats,
    slopes: Floats,
    mastery: Floats,
    scale: Floats,
    q: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Each person's U; and by attribute, the means over people of the posterior variance and of m (1 − m)."""
    given, score = sparse.hstack([answers > 0, answers < 0], "csc", np.float64), np.zeros(len(weights))
    for attribute, needed in enumerate(np.vstack([q, q]).T > 0):
        own, terms = given[:, needed], slopes[attribute, needed]
        score += (posterior * (np.square(own @ terms) - own @ np.square(terms))) @ scale[:, attribute] / 2
    shares, (mean, square) = weights / weights.sum(), (posterior @ each for each in (mastery, np.square(mastery)))
    return score, shares @ (square - np.square(mean)), shares @ (mean - square)
