"""A calibration from start to finish: the plan, the stages, the tests of anchors and groups, and the scorer."""

from collections.abc import Sequence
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
from pincvi.inference.pipeline import MINIBATCH_TAKERS, SUMMARY_DRAWS, Run
from pincvi.inference.plan import MESSAGES, Hooks, Plan, Settings, SurveyDesign, choose_plan
from pincvi.inference.stages.mode import WORKING_TAKERS
from pincvi.inference.stages.svi import train_proposal
from pincvi.inference.study import Anchors, Draws, JointPosterior, Study
from pincvi.models.groups import Groups
from pincvi.models.parameters import by_item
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
    plan = choose_plan(run.program, run.dataset, run.settings, run.hooks, design)
    study, chains = _study(replace(run, plan=plan, design=design), design)
    scoring = study.of([study.scoring])
    if isinstance(guide := scoring.posterior, BlockLowRankNormal):
        scorer = build_bank_scorer(scoring.joint.members[0], guide, scoring.mean, run.answers, run.rng, run.history)
        return Calibration(guide, None, scoring.mean, study.sd[study.joint.columns[study.scoring]], scorer, study), plan
    run.proposal.population = None  # it is about to learn the population that it will score under
    real = run.dataset.sample(MINIBATCH_TAKERS).signs
    return calibration_of(study, run.proposal, chains, real, run.rng, run.history), plan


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
        mean, sd = guide.moments()
        return Calibration(
            guide, None, mean, sd, build_bank_scorer(program, guide, mean, run.answers, rng, run.history)
        )
    sd, mean = torch.std_mean(guide.sample(SUMMARY_DRAWS, rng) if chains is None else chains.draws.flatten(0, 1), 0)
    if chains is not None:
        guide = Gaussian.matching(program.layout, chains.draws.flatten(0, 1))
    encoder, takers = run.proposal, MINIBATCH_TAKERS
    if run.plan.encoder == MESSAGES:
        encoder, takers = Encoder(program, MessagePassing(program, mean)), WORKING_TAKERS
    real, train = run.dataset.sample(takers).signs, run.settings.steps is None
    scorer = build_scorer(program, encoder, chains or guide, real, rng, run.history, train=train)
    return Calibration(guide, chains, mean, sd, scorer)


def calibration_of(
    study: Study, encoder: Encoder, chains: Chains | None, real: Tensor, rng: np.random.Generator, history: History
) -> Calibration:
    """The last stage, for a form's study. `real` (person, item) is a sample of the responses."""
    program, columns = study.joint.members[study.scoring], study.joint.columns[study.scoring]
    source = study.of([study.scoring]).posterior
    assert isinstance(source, Draws)
    scorer = build_scorer(program, encoder, source, real, rng, history)
    guide = Gaussian.matching(program.layout, source.constrained.double())
    if study.groups and len(scorer.draws) > 1:
        study = _with_first_centred(study, len(scorer.draws))
    return Calibration(guide, chains, study.mean[columns], study.sd[columns], scorer, study)


def _with_first_centred(study: Study, count: int) -> Study:
    """A group's own scores average over the first few draws, so those are moved to have the posterior's mean."""
    assert isinstance(study.posterior, Draws)
    layout, (first, rest) = study.joint.layout, study.posterior.constrained.tensor_split([count])
    wanted, now = layout.unconstrained(torch.stack([study.mean, first.double().mean(0)]))
    moved = layout.constrained(layout.unconstrained(first.double()) + wanted - now).float()
    return replace(study, posterior=Draws(torch.cat([moved.where(moved.isfinite().all(1, keepdim=True), first), rest])))


def _study(base: Run, design: SurveyDesign) -> tuple[Study, Chains | None]:
    """The joint posterior of the items and of every population, with the tests of drift and of functioning."""
    program, anchors, groups = base.program, design.anchors, design.groups
    populations = [program.population.freed() if design.frees_population else program.population] * (groups or 1)
    run = _fitted(base, Groups(program, populations), anchors)
    drift = run.adjusted.mean.new_full((program.items, 5), torch.nan)
    functioning, held = drift.expand(0, -1, -1), torch.zeros_like(drift[:, 0], dtype=torch.bool)
    if anchors:
        run, drift, held = _without_drifted(run, anchors)
    found = run.adjusted
    if groups:
        functioning, found = _functioning(run, Groups(program, populations)), _with_common_population(run)
    scoring = groups if anchors is None or anchors.scoring is None else groups + 1 + anchors.scoring
    study = Study(found.joint, found.mean, found.posterior, groups, scoring, held, drift, functioning)
    return study, run.chains if run.settings.sampling else None  # NUTS's are kept for their diagnostics


def _fitted(run: Run, groups: Groups, anchors: Anchors | None, stages: Sequence[str] = ()) -> Run:
    """A new run for those `groups` with the `anchors` held, taken through the `stages`, or else through its plan's."""
    assert run.design is not None
    if anchors is not None:
        populations = [member.population for member in groups.members]
        groups = Groups(groups.members[0], populations, anchors.of_items(anchors.earlier.mean))
    return replace(run, groups=groups, design=replace(run.design, anchors=anchors)).through(stages or run.plan.stages)


def _without_drifted(run: Run, anchors: Anchors) -> tuple[Run, Tensor, Tensor]:
    """The run, made again without any anchors that have drifted; the tests (item, 5) of drift; and what is held."""
    purified = Purification.run(partial(item_tests.drift, anchors=anchors), run.terms)
    if not (released := list(purified.terms.integrator.left_out)):
        return run, purified.tests, anchors.held
    run.history.problems.clear()
    run = _fitted(replace(run, start=None), run.groups, kept := anchors.releasing(released))
    drift, refit, items = item_tests.drift(run.terms, kept), run.adjusted, slice(2 * len(anchors.rows))
    # A released item keeps the test that found it, and takes its differences from the refit.
    change = refit.mean[items] - anchors.of_items(anchors.earlier.mean)[items]
    error = refit.sd[items].hypot(anchors.of_items(anchors.earlier.sd)[items])
    drift[released] = torch.cat([by_item(change), by_item(error), purified.tests[:, -1:]], 1)[released]
    return run, drift, kept.held


def _functioning(run: Run, unheld: Groups) -> Tensor:
    """The tests (group, item, 5) of differential item functioning."""
    purified = Purification.run(partial(item_tests.functioning, layout=unheld.layout), run.terms)
    tests = purified.tests
    for item, differences in purified.differences():
        tests[:, item, :2] = differences.masked_fill(tests[:, item, :2].isnan(), torch.nan)
    return tests


def _with_common_population(run: Run) -> JointPosterior:
    """With one more population after the groups': that of all their people together, given the items."""
    first, fitted, groups = run.groups.members[0], run.adjusted, len(run.groups.members)
    common, anchors = (
        Groups(first, [first.population]),
        Anchors(first, fitted, torch.arange(first.items, device=first.device)),
    )
    start = common.layout.unconstrained(fitted.mean[run.groups.columns[0]])
    start[: first.layout.free_shared] = 0  # as `Layout` has it for items that are held
    found = _fitted(replace(run, start=start), common, anchors, ("mode", "guide", "sandwich")).adjusted
    return found.of([*range(1, groups + 1), 0, *range(groups + 1, len(found.populations))])
