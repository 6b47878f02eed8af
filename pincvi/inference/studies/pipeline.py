"""A study's calibration from start to finish. docs/inference.md describes it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.inference.chains import Chains
from pincvi.inference.cohort import Cohort
from pincvi.inference.densities import integrated_density
from pincvi.inference.finishing import build_scorer
from pincvi.inference.gradient_stages import finish_by_gradients
from pincvi.inference.grouped import Grouped
from pincvi.inference.integrators import PRECISE, allowed_variance, choose_integrators, probe_rows
from pincvi.inference.journal import Journal
from pincvi.inference.nuts import run_nuts
from pincvi.inference.pipeline import MINIBATCH_TAKERS, Calibration, Settings, begin, finish
from pincvi.inference.studies import item_tests
from pincvi.inference.studies.adjustment import adjusted
from pincvi.inference.studies.purification import Purification
from pincvi.inference.studies.spread import Spread
from pincvi.inference.studies.study import DRAWS, Anchors, Study, exactly
from pincvi.models.groups import Groups
from pincvi.models.program import Program

_SUMMARY_DRAWS = 2**14


@dataclass(frozen=True)
class Plan:
    groups: int  # 0 for none
    clusters: int  # 0 for none
    sandwich: bool
    anchors: Anchors | None


@dataclass(frozen=True)
class _Estimate:
    mean: Tensor  # (parameter,), natural
    draws: Tensor  # adjusted
    spread: Spread
    chains: Chains | None
    integrator: Grouped


def calibrate_study(
    program: Program,
    encoder: Encoder,
    cohort: Cohort,
    plan: Plan,
    settings: Settings,
    rng: np.random.Generator,
    journal: Journal,
) -> Calibration:
    """Groups and a linked cohort have free populations, so the scale rests on no label and on no one group.

    Anchors that have drifted are released, and the fit is made again without them.
    """
    anchors, free, items = plan.anchors, program.population.freed(), slice(2 * program.items)
    populations = [free if plan.groups or anchors else program.population] * (plan.groups or 1)
    real = cohort.sample(MINIBATCH_TAKERS)
    probe = probe_rows(real, rng)

    def estimate(groups: Groups, guide: Gaussian, anchors: Tensor | None, settings: Settings) -> _Estimate:
        centre = guide.sample(_SUMMARY_DRAWS, rng).mean(0)
        precise, chains = (
            choose_integrators(groups, encoder, centre, probe, PRECISE, allowed_variance(cohort.takers), rng),
            None,
        )
        if settings.sampling is not None:
            journal.problems.clear()  # the variational fit is only the chains' start
            density = integrated_density(precise, guide, cohort.sample(cohort.takers), rng)
            chains = run_nuts(density, settings.sampling, rng, journal)
            centre = chains.draws.mean((0, 1))
        centre = groups.layout.holding(centre)  # a mean of equal values can differ from them in its last digit
        spread, draws = (
            Spread.measure(precise, cohort, centre, plan.clusters),
            exactly((chains or guide).sample(DRAWS, rng)),
        )
        draws = adjusted(guide.layout, draws, spread, anchors, sandwich=plan.sandwich)
        return _Estimate(centre, draws, spread, chains, precise)

    def fit(held: Tensor | None) -> tuple[Groups, _Estimate]:
        groups, pooled = Groups(program, populations, held), program.of(populations[0], held)
        position = begin(pooled, encoder, cohort, settings, rng, journal)
        start, encoder.population = (
            groups.start(position),
            pooled.layout.split(pooled.layout.natural(position)).population,
        )
        if plan.groups or anchors:
            guide = finish_by_gradients(groups, encoder, cohort, start, rng, journal)
        else:
            guide = finish(program, encoder, cohort, start, rng, journal)
        return groups, estimate(groups, guide, anchors.draws if anchors else None, settings)

    held = anchors.mean if anchors else None
    groups, fitted = fit(held)
    nothing = fitted.mean.new_full((program.items, 5), torch.nan)
    drift, functioning = nothing, nothing.expand(0, -1, -1)
    if anchors:
        test = partial(item_tests.drift, layout=groups.layout, anchors=anchors.draws)
        purified = Purification.run(test, fitted.spread, fitted.integrator, cohort)
        drift = purified.tests
        if released := list(purified.integrator.left_out):
            journal.problems.clear()
            held = anchors.mean.clone()
            held.view(2, -1)[:, released] = torch.nan
            groups, fitted = fit(held)
            drift = item_tests.drift(fitted.spread, groups.layout, anchors.draws)
            drift[released] = _refitted(fitted, anchors, purified.tests)[released]
    if plan.groups:
        test = partial(item_tests.functioning, layout=Groups(program, populations).layout)
        purified = Purification.run(test, fitted.spread, fitted.integrator, cohort)
        functioning = purified.tests
        for item in purified.integrator.left_out:
            differences = torch.sub(*purified.refits(item))
            functioning[:, item, :2] = differences.masked_fill(functioning[:, item, :2].isnan(), torch.nan)

    means, draws = [fitted.mean], [fitted.draws]
    if plan.groups:  # one population for everyone, given the items
        common = Groups(program, [free], fitted.mean[items])
        start = common.layout.position(fitted.mean[groups.columns[0]])
        guide = finish_by_gradients(common, encoder, cohort, start, rng, journal, skew=False)
        whole = estimate(common, guide, fitted.draws[:, items], Settings())
        populations, means, draws = (
            [*populations, free],
            [*means, whole.mean[items.stop :]],
            [*draws, whole.draws[:, items.stop :]],
        )

    scoring, encoder.population = plan.groups, None  # it is about to learn the population that it will score under
    if anchors:
        scoring = scoring if anchors.scoring is None else len(populations) + anchors.scoring
        populations, means, draws = (
            [*populations, *anchors.populations],
            [*means, anchors.population_mean],
            [*draws, anchors.population_draws],
        )
    is_held = ~(nothing[:, 0] if held is None else held[: program.items]).isnan()
    joint = Groups(program, populations)
    study = Study(
        joint, plan.groups, scoring, torch.cat(means), torch.cat(draws, 1).float(), is_held, drift, functioning
    )
    return calibration_of(study, encoder, fitted.chains, real.signs, rng, journal)


def _refitted(fitted: _Estimate, anchors: Anchors, tests: Tensor) -> Tensor:
    """The `tests` (item, 5), with the differences and standard errors of a fit that released their items."""
    items = slice(len(anchors.mean))
    change, error = fitted.mean[items] - anchors.mean, (fitted.draws[:, items] - anchors.draws).std(0)
    return torch.cat([change.view(2, -1).T, error.view(2, -1).T, tests[:, -1:]], 1)


def calibration_of(
    study: Study, encoder: Encoder, chains: Chains | None, real: Tensor, rng: np.random.Generator, journal: Journal
) -> Calibration:
    """Builds the scorer. `real` (person, item) is a sample of the responses."""
    program, columns, source = (
        study.joint.members[study.scoring],
        study.joint.columns[study.scoring],
        study.under(study.scoring),
    )
    scorer = build_scorer(program, encoder, source, real, rng, journal)
    guide = Gaussian.matching(program.layout, source.natural)
    return Calibration(guide, chains, study.mean[columns], study.sd[columns], scorer, study)
