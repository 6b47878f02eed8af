"""A calibration from start to finish: the plan, the stages, the tests of anchors and groups, and the scorer."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pincvi.calibration.programs import make_encoder
from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.guides.low_rank import BlockLowRankNormal
from pincvi.guides.messages import MessagePassing
from pincvi.inference.chains import Chains
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.integrators.choosing import probe_rows
from pincvi.inference.pipeline import MINIBATCH_TAKERS, SUMMARY_DRAWS, Adjusted, Run
from pincvi.inference.plan import MESSAGES, Hooks, Plan, Settings, SurveyDesign, choose_plan
from pincvi.inference.stages.mode import WORKING_TAKERS
from pincvi.inference.stages.moment_matching import summarise
from pincvi.inference.stages.svi import train_proposal
from pincvi.inference.study import Anchors, Study
from pincvi.models.groups import Groups
from pincvi.models.program import Program
from pincvi.scoring.banks import build_bank_scorer
from pincvi.scoring.building import PROPOSAL_STEPS, build_scorer
from pincvi.scoring.calibrated import Calibration
from pincvi.statistics import item_tests
from pincvi.statistics.purification import Purification


def plain_run(
    program: Program,
    encoder: Encoder | None,
    dataset: DataSet,
    settings: Settings,
    hooks: Hooks,
    rng: np.random.Generator,
    history: History,
) -> Run:
    """A planned fit of one population, with no weights or anchors, before any stage has run."""
    plan = choose_plan(program, dataset, settings, hooks, None)
    return Run(plan, Groups(program, [program.population]), encoder, dataset, settings, hooks, rng, history)


def calibrate(run: Run, design: SurveyDesign | None, scored: Program) -> tuple[Calibration, Plan]:
    """Takes a `plain_run` through its stages, under the survey `design` if there is one.

    People will be `scored` under that program, which is the run's own unless a built-in model was fitted by its trace.
    """
    if design is None:
        run.through(run.plan.stages)
        return with_scorer(run if run.program.declared == scored.declared else _declared(run, scored)), run.plan
    real, plan = (
        run.dataset.sample(MINIBATCH_TAKERS),
        choose_plan(run.program, run.dataset, run.settings, run.hooks, design),
    )
    study, chains = _study(replace(run, plan=plan, design=design, probe=probe_rows(real, run.rng)), design)
    run.proposal.population = None  # it is about to learn the population that it will score under
    return calibration_of(study, run.proposal, chains, real.signs, run.rng, run.history), plan


def _declared(run: Run, program: Program) -> Run:
    """A traced run's posterior, for the built-in `program` that it traced. A score then depends on no backend.

    Both have the same unconstrained coordinates.
    """
    new = replace(run, groups=Groups(program, [program.population]), encoder=make_encoder(program, run.hooks, run.rng))
    new.guide = replace(run.gaussian, layout=program.layout.sharpened(run.guide.layout.sharpness))
    if run.chains is not None:
        draws = program.layout.constrained(run.program.layout.unconstrained(run.chains.draws))
        new.chains = replace(run.chains, draws=draws)
    if not program.population.binary:
        signs = run.dataset.sample(MINIBATCH_TAKERS).signs
        train_proposal(program, new.proposal, new.centre, signs, PROPOSAL_STEPS, run.rng)
    return new


def with_scorer(run: Run) -> Calibration:
    """The last stage, for a run that has found its posterior."""
    program, guide, chains, rng = run.program, run.guide, run.chains, run.rng
    if isinstance(guide, BlockLowRankNormal):
        mean, sd = summarise(guide, rng)
        return Calibration(
            guide, None, mean, sd, build_bank_scorer(program, guide, mean, run.answers, rng, run.history)
        )
    sd, mean = torch.std_mean(guide.sample(SUMMARY_DRAWS, rng) if chains is None else chains.draws.flatten(0, 1), 0)
    encoder, takers = run.proposal, MINIBATCH_TAKERS
    if run.plan.encoder == MESSAGES:
        encoder, takers = Encoder(program, MessagePassing(program, mean)), WORKING_TAKERS
    real, train = run.dataset.sample(takers).signs, run.settings.steps is None
    scorer = build_scorer(program, encoder, chains or guide, real, rng, run.history, train=train)
    return Calibration(guide, chains, mean, sd, scorer)


def calibration_of(
    study: Study, encoder: Encoder, chains: Chains | None, real: Tensor, rng: np.random.Generator, history: History
) -> Calibration:
    """The last stage, for a study. `real` (person, item) is a sample of the responses."""
    program, columns = study.joint.members[study.scoring], study.joint.columns[study.scoring]
    source = study.under(study.scoring)
    scorer = build_scorer(program, encoder, source, real, rng, history)
    guide = Gaussian.matching(program.layout, source.constrained)
    return Calibration(guide, chains, study.mean[columns], study.sd[columns], scorer, study)


def _study(base: Run, design: SurveyDesign) -> tuple[Study, Chains | None]:
    """The joint posterior of the items and of every population, with the tests of drift and of functioning."""
    program, anchors = base.program, design.anchors
    free, items = program.population.freed(), slice(2 * program.items)
    populations = [free if design.frees_population else program.population] * (design.groups or 1)
    base = replace(base, anchor_draws=anchors.draws if anchors else None)
    run = replace(base, groups=Groups(program, populations, anchors.mean if anchors else None))
    run.through(run.plan.stages)
    drift = run.adjusted.mean.new_full((program.items, 5), torch.nan)
    functioning = drift.expand(0, -1, -1)
    if anchors:
        run, drift = _without_drifted(run, anchors)
    if design.groups:
        functioning = _functioning(run, Groups(program, populations))

    means, draws, scoring = [run.adjusted.mean], [run.adjusted.draws], design.groups
    if design.groups:
        whole = _common_population(run)
        populations.append(free)
        means.append(whole.mean[items.stop :])
        draws.append(whole.draws[:, items.stop :])
    if anchors:
        scoring = scoring if anchors.scoring is None else len(populations) + anchors.scoring
        populations += anchors.populations
        means.append(anchors.population_mean)
        draws.append(anchors.population_draws)
    held = run.groups.layout.held
    is_held = torch.zeros_like(drift[:, 0], dtype=torch.bool) if held is None else ~held[: program.items].isnan()
    joint, posterior = Groups(program, populations), (torch.cat(means), torch.cat(draws, 1).float())
    return Study(joint, design.groups, scoring, *posterior, is_held, drift, functioning), run.chains


def _without_drifted(run: Run, anchors: Anchors) -> tuple[Run, Tensor]:
    """The run, made again without any anchors that have drifted, and the tests (item, 5) of drift."""
    test = partial(item_tests.drift, layout=run.groups.layout, anchors=anchors.draws)
    purified = Purification.run(test, run.adjusted.terms, run.integrator, run.dataset)
    if not (released := list(purified.integrator.left_out)):
        return run, purified.tests
    run.history.problems.clear()
    held, members = anchors.mean.clone(), run.groups.members
    held.view(2, -1)[:, released] = torch.nan
    run = replace(run, groups=Groups(members[0], [each.population for each in members], held), start=None)
    refit, items = run.through(run.plan.stages).adjusted, slice(len(held))
    drift = item_tests.drift(refit.terms, run.groups.layout, anchors.draws)
    # A released item keeps the test that found it, and takes its differences from the refit.
    change, error = refit.mean[items] - anchors.mean, (refit.draws[:, items] - anchors.draws).std(0)
    drift[released] = torch.cat([change.view(2, -1).T, error.view(2, -1).T, purified.tests[:, -1:]], 1)[released]
    return run, drift


def _functioning(run: Run, unheld: Groups) -> Tensor:
    """The tests (group, item, 5) of differential item functioning."""
    test = partial(item_tests.functioning, layout=unheld.layout)
    purified = Purification.run(test, run.adjusted.terms, run.integrator, run.dataset)
    tests = purified.tests
    for item in purified.integrator.left_out:
        tests[:, item, :2] = torch.sub(*purified.refits(item)).masked_fill(tests[:, item, :2].isnan(), torch.nan)
    return tests


def _common_population(run: Run) -> Adjusted:
    """One population for the people of all the groups, given the items."""
    first, fitted, items = run.groups.members[0], run.adjusted, slice(2 * run.program.items)
    common = Groups(first, [first.population], fitted.mean[items])
    start = common.layout.unconstrained(fitted.mean[run.groups.columns[0]])
    again = replace(run, groups=common, start=start, skew=False, anchor_draws=fitted.draws[:, items])
    return again.through(("mode", "guide", "sandwich")).adjusted
