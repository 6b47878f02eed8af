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
from pincvi.inference.grid import Grid, least_nodes, settled_shape
from pincvi.inference.importance import SampledPosterior
from pincvi.inference.journal import Journal
from pincvi.inference.likelihood import Integrator
from pincvi.inference.mode import expand, first_mode, full_mode
from pincvi.inference.nuts import Sampling, run_nuts
from pincvi.inference.objectives import OBJECTIVES
from pincvi.inference.plain import plain_svi
from pincvi.inference.scorer import Scorer
from pincvi.inference.skewing import skewed
from pincvi.inference.svi import minibatch_svi, starting_position
from pincvi.inference.uncertainty import Target, fit_gaussian, laplace, shortfall
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints

# Of a *form*, which has a dense covariance over its parameters. Anything larger is a *bank*.
MOST_FORM_ITEMS, MOST_FORM_ATTRIBUTES = 1000, 50
_BANK_ITEMS, _CROWDED_BANK_ITEMS = 256, 128  # beyond these a default fit is a bank's too; the second with a crowd
_CROWD = 20_000  # people
_MESSAGE_ATTRIBUTES = 8  # from here on, passing messages for a crowd beats training a network
_GAUSSIAN = 0.001  # for each parameter: a variance of log(posterior / guide) that leaves nothing to fit
_MINIBATCH_TAKERS = 2**16
_WORKING_TAKERS = 4096  # the subsample that is passed over hundreds of times
_WORKING_PARTICLES = 32
_PARTICLE_PASSES, _GRID_PASSES = 640, 2000  # over that subsample, at most
_PARTICLES = (64, 128, 256, 512, 1024)
_POINTS = 2**18  # base points in all; people share a set only beyond that
_MOST_GRID_NODES = 1024  # a larger grid is slower than particles
_TINY_GRID_NODES = 128  # so cheap that the working subsample can be four times as large
_PROBE = 1024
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

    @property
    def posterior(self) -> Gaussian | Factored | Chains:
        return self.chains or self.guide


def is_form(items: int, attributes: int) -> bool:
    return items <= MOST_FORM_ITEMS and attributes <= MOST_FORM_ATTRIBUTES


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
    if encoder is None or (default and program.items > (_CROWDED_BANK_ITEMS if crowded else _BANK_ITEMS)):
        factored, mean, sd, bank = calibrate_bank(program, cohort, rng, journal)
        return Calibration(factored, None, mean, sd, bank)
    independent = not program.estimates_population
    if default and crowded and independent and program.attributes >= _MESSAGE_ATTRIBUTES:
        return _calibrate_by_messages(program, cohort, rng, journal)

    guide, chains = infer(program, encoder, cohort, settings, rng, journal)
    draws = guide.sample(_SUMMARY_DRAWS, rng) if chains is None else chains.draws.flatten(0, 1)
    sd, mean = torch.std_mean(draws, 0)
    real = cohort.sample(_MINIBATCH_TAKERS).signs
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
    sample = cohort.sample(_MINIBATCH_TAKERS)
    if program.population.binary:  # profiles are summed over, so no proposal needs training
        position = starting_position(program, sample.tally())
    else:
        position = minibatch_svi(program, encoder, sample, settings.particles, rng, journal)
    guide = finish(program, encoder, cohort, position, rng, journal)
    if settings.sampling is None:
        return guide, None
    journal.problems.clear()  # the variational fit is only the chains' start
    density = choose_density(program, encoder, guide, cohort.sample(cohort.takers), rng)
    return guide, run_nuts(density, settings.sampling, rng, journal)


def finish(
    program: Program, encoder: Encoder, cohort: Cohort, position: Tensor, rng: np.random.Generator, journal: Journal
) -> Gaussian:
    """The full-data stages, from an unconstrained `position` near the mode."""
    working_takers = _WORKING_TAKERS * (4 if least_nodes(program) <= _TINY_GRID_NODES else 1)
    working = cohort.sample(working_takers)
    probe = working.signs[torch.as_tensor(rng.permutation(len(working))[:_PROBE], device=program.device)]
    quick = _integrator(program, encoder, position, probe, (_WORKING_PARTICLES,), cohort.takers, rng)
    position = first_mode(quick, working.scaled(min(working_takers / cohort.takers, 1)), position)
    precise = _integrator(program, encoder, position, probe, _PARTICLES, cohort.takers, rng)
    position, quadratic = full_mode(precise, cohort, position, working_takers, journal)

    if precise.grid is not None:
        quick = precise
    whole = quick is precise and cohort.takers <= working_takers
    expansion = quadratic if whole else expand(quick, working, quadratic.anchor)
    patience = _PARTICLE_PASSES if quick.grid is None or quick.grid.size > _MOST_GRID_NODES else _GRID_PASSES
    target = Target(quadratic, quick.likelihood(working), expansion, patience)
    guide = laplace(program, quadratic.concave(), position)
    if cohort.takers >= _CROWD and shortfall(target, guide, rng, journal, 0) ** 2 < _GAUSSIAN * len(position):
        return replace(guide, scale=torch.linalg.cholesky(guide.scale @ guide.scale.T).contiguous())
    return skewed(program, target, fit_gaussian(program, target, guide, rng, journal), rng, journal)


def _integrator(
    program: Program,
    encoder: Encoder,
    position: Tensor,
    probe: Tensor,
    counts: tuple[int, ...],
    takers: int,
    rng: np.random.Generator,
) -> Integrator:
    """The grid if it is small, and the first of `counts` particles that is precise enough for `takers`.

    Where a person's estimated log-likelihood has variance v, the item parameters were measured to get noise
    of about 2√v standard errors and a bias of about 0.2 v √takers.
    """
    natural = program.layout.natural(position)[None]
    for count in counts:
        points = BasePoints.draw(program.latent_size, count, _POINTS // count, rng, program.device)
        if count == counts[-1] or program.population.binary:
            break
        one, other = (
            SampledPosterior(program, encoder, natural, points.window(start, len(probe)))(probe)[2]
            for start in (0, points.sets // 2 + 1)
        )
        if float((one - other).square().mean()) / 2 < min(0.005, 1.5 / takers**0.5):
            break
    integrator = Integrator(program, encoder, points)
    if least_nodes(program) > _MOST_GRID_NODES and not program.population.binary:
        return integrator
    return replace(integrator, grid=Grid(program, settled_shape(program, natural, probe)))
