"""A calibration from start to finish. docs/inference.md describes the stages."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.factored import Factored
from pincvi.guides.gaussian import Gaussian
from pincvi.guides.messages import MessagePassing
from pincvi.inference.banks.pipeline import bank_mode, calibrate_bank, probe_of
from pincvi.inference.chains import Chains
from pincvi.inference.cohort import Cohort
from pincvi.inference.densities import choose_density
from pincvi.inference.finishing import build_scorer
from pincvi.inference.gradient_stages import finish_by_gradients
from pincvi.inference.grid import least_nodes
from pincvi.inference.integrators import (
    MOST_GRID_NODES,
    PRECISE,
    QUICK,
    allowed_variance,
    choose_integrator,
    probe_rows,
)
from pincvi.inference.journal import Journal
from pincvi.inference.mode import expand, first_mode, full_mode
from pincvi.inference.nuts import Sampling, run_nuts
from pincvi.inference.objectives import OBJECTIVES
from pincvi.inference.plain import plain_svi
from pincvi.inference.scorer import Scorer
from pincvi.inference.skewing import skewed
from pincvi.inference.studies.study import Draws, Study
from pincvi.inference.svi import minibatch_svi, starting_position
from pincvi.inference.uncertainty import Target, fit_gaussian, laplace, shortfall
from pincvi.models.groups import Groups
from pincvi.models.program import Program

# Of a *form*, which has a dense covariance over its parameters. Anything larger is a *bank*.
MOST_FORM_ITEMS, MOST_FORM_ATTRIBUTES = 1000, 50
_BANK_ITEMS, _CROWDED_BANK_ITEMS = 256, 128  # beyond these a default fit is a bank's too; the second with a crowd
_CROWD = 20_000  # people
_MESSAGE_ATTRIBUTES = 8  # from here on, passing messages for a crowd beats training a network
_GAUSSIAN = 0.001  # for each parameter: a variance of log(posterior / guide) that leaves nothing to fit
MINIBATCH_TAKERS = 2**16
_WORKING_TAKERS = 4096  # the subsample that is passed over hundreds of times
_PARTICLE_PASSES, _GRID_PASSES = 640, 2000  # over that subsample, at most
_TINY_GRID_NODES = 128  # so cheap that the working subsample can be four times as large
_SUMMARY_DRAWS = 2**14


@dataclass(frozen=True)
class Settings:
    objective: str = "wake"
    particles: int = OBJECTIVES["wake"]
    steps: int | None = None  # of minibatch SVI alone; None takes the tuned path
    sampling: Sampling | None = None  # NUTS, after the variational fit


@dataclass(frozen=True)
class Calibration:
    guide: Gaussian | Factored  # over the unconstrained globals
    chains: Chains | None
    mean: Tensor  # (parameter,), natural
    sd: Tensor
    scorer: Scorer
    study: Study | None = None  # the guide, mean and SD are then those of its draws for the scoring population

    @property
    def posterior(self) -> Gaussian | Factored | Chains | Draws:
        """Over the parameters of the scorer's program."""
        return self.study.under(self.study.scoring) if self.study else self.chains or self.guide

    @property
    def own(self) -> tuple[Program, Tensor, Gaussian | Factored | Chains | Draws]:
        """The program, mean and posterior with the cohort's own population, whichever it is scored under."""
        if (study := self.study) is None:
            return self.scorer.program, self.mean, self.posterior
        number = study.groups
        return study.joint.members[number], study.mean[study.joint.columns[number]], study.under(number)


def is_form(items: int, attributes: int) -> bool:
    return items <= MOST_FORM_ITEMS and attributes <= MOST_FORM_ATTRIBUTES


def suits_banks(program: Program) -> bool:
    """A bank's structured covariance is worked out for the default priors, and for a few populations."""
    return program.population.curved and program.item_priors.default


def calibrate(
    program: Program,
    encoder: Encoder | None,
    cohort: Cohort,
    settings: Settings,
    rng: np.random.Generator,
    journal: Journal,
) -> Calibration:
    """`encoder` is None where the test is too large to be a form."""
    default, crowded = settings == Settings() and (encoder is None or encoder.built_in), cohort.people >= _CROWD
    default = default and suits_banks(program)
    if encoder is None or (default and program.items > (_CROWDED_BANK_ITEMS if crowded else _BANK_ITEMS)):
        factored, mean, sd, bank = calibrate_bank(program, cohort, rng, journal)
        return Calibration(factored, None, mean, sd, bank)
    independent = not program.estimates_population
    if default and crowded and independent and program.attributes >= _MESSAGE_ATTRIBUTES:
        return _calibrate_by_messages(program, cohort, rng, journal)

    guide, chains = infer(program, encoder, cohort, settings, rng, journal)
    draws = guide.sample(_SUMMARY_DRAWS, rng) if chains is None else chains.draws.flatten(0, 1)
    sd, mean = torch.std_mean(draws, 0)
    real = cohort.sample(MINIBATCH_TAKERS).signs
    scorer = build_scorer(program, encoder, chains or guide, real, rng, journal, train=settings.steps is None)
    return Calibration(guide, chains, mean, sd, scorer)


def _calibrate_by_messages(program: Program, cohort: Cohort, rng: np.random.Generator, journal: Journal) -> Calibration:
    """A form whose encoder is a bank's, and so needs neither minibatches nor practice."""
    position = bank_mode(program, cohort, _WORKING_TAKERS // 2, probe_of(cohort, rng), rng, Journal()).position
    encoder = Encoder(program, MessagePassing(program, program.layout.natural(position)))
    guide = finish(program, encoder, cohort, position, rng, journal)
    sd, mean = torch.std_mean(guide.sample(_SUMMARY_DRAWS, rng), 0)
    encoder, real = Encoder(program, MessagePassing(program, mean)), cohort.sample(_WORKING_TAKERS).signs
    return Calibration(guide, None, mean, sd, build_scorer(program, encoder, guide, real, rng, journal))


def infer(
    program: Program, encoder: Encoder, cohort: Cohort, settings: Settings, rng: np.random.Generator, journal: Journal
) -> tuple[Gaussian, Chains | None]:
    """The posterior of the global parameters. On the way `encoder` becomes a fair proposal."""
    if settings.steps is not None:
        everyone = cohort.sample(cohort.takers)
        options = settings.objective, settings.particles, settings.steps
        return plain_svi(program, encoder, everyone, *options, rng, journal), None
    guide = finish(program, encoder, cohort, begin(program, encoder, cohort, settings, rng, journal), rng, journal)
    if settings.sampling is None:
        return guide, None
    journal.problems.clear()  # the variational fit is only the chains' start
    density = choose_density(program, encoder, guide, cohort.sample(cohort.takers), rng)
    return guide, run_nuts(density, settings.sampling, rng, journal)


def begin(
    program: Program, encoder: Encoder, cohort: Cohort, settings: Settings, rng: np.random.Generator, journal: Journal
) -> Tensor:
    """An unconstrained position for `finish` to start from."""
    sample = cohort.sample(MINIBATCH_TAKERS)
    if program.population.binary:  # profiles are summed over, so no proposal needs training
        return starting_position(program, sample.tally())
    return minibatch_svi(program, encoder, sample, settings.particles, rng, journal)


def finish(
    program: Program, encoder: Encoder, cohort: Cohort, position: Tensor, rng: np.random.Generator, journal: Journal
) -> Gaussian:
    """The full-data stages, from an unconstrained `position` near the mode."""
    if not program.population.curved:
        return finish_by_gradients(Groups(program, [program.population]), encoder, cohort, position, rng, journal)
    working_takers = _WORKING_TAKERS * (4 if least_nodes(program) <= _TINY_GRID_NODES else 1)
    working = cohort.sample(working_takers)
    probe, layout, variance = probe_rows(working, rng), program.layout, allowed_variance(cohort.takers)
    quick = choose_integrator(program, encoder, layout.natural(position), probe, QUICK, variance, rng)
    position = first_mode(quick, working.scaled(min(working_takers / cohort.takers, 1)), position)
    precise = choose_integrator(program, encoder, layout.natural(position), probe, PRECISE, variance, rng)
    position, quadratic = full_mode(precise, cohort, position, working_takers, journal)

    if precise.grid is not None:
        quick = precise
    whole = quick is precise and cohort.takers <= working_takers
    expansion = quadratic if whole else expand(quick, working, quadratic.anchor)
    patience = _PARTICLE_PASSES if quick.grid is None or quick.grid.size > MOST_GRID_NODES else _GRID_PASSES
    target = Target(quadratic, quick.likelihood(working), expansion, patience)
    guide = laplace(layout, quadratic.concave(), position)
    if cohort.takers >= _CROWD and shortfall(target, guide, rng, journal, 0) ** 2 < _GAUSSIAN * len(position):
        return replace(guide, scale=torch.linalg.cholesky(guide.scale @ guide.scale.T).contiguous())
    return skewed(target, fit_gaussian(target, guide, rng, journal), rng, journal)
