"""A bank's calibration from start to finish. docs/inference.md describes it."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from pincvi.errors import InputError
from pincvi.guides.encoder import Encoder
from pincvi.guides.factored import Factored
from pincvi.guides.messages import MessagePassing
from pincvi.inference.banks.ascent import Point, ascend
from pincvi.inference.banks.correction import Corrected, TiltPass
from pincvi.inference.banks.marginals import fit_factored, summarise
from pincvi.inference.banks.scorer import BankScorer, GridNetwork
from pincvi.inference.cohort import Cohort
from pincvi.inference.finishing import POOR_RMSE, REFINED_RMSE
from pincvi.inference.grid import Grid, least_nodes, settled_shape
from pincvi.inference.journal import Journal
from pincvi.inference.scoring_draws import DRAWS
from pincvi.inference.svi import starting_position
from pincvi.models.program import Program
from pincvi.numerics.answers import Answers
from pincvi.numerics.particles import BasePoints

_GROWTH = 8  # from one sample to the next
_LEAST_TAKERS = 300  # of the first
_TILTED_TAKERS = 4000  # with fewer, messages bias the items by under 0.4 standard errors (rms)
_TILT_PARTICLES = 64
_PROBE = 256
_PARTICLES = 1024
_MOST_TABLE = 2**25  # profiles × items


def calibrate_bank(
    program: Program, cohort: Cohort, rng: np.random.Generator, journal: Journal
) -> tuple[Factored, Tensor, Tensor, BankScorer]:
    """The guide, the posterior means and SDs of the natural parameters, and the scorer."""
    if program.population.binary and least_nodes(program) * program.items > _MOST_TABLE:
        raise InputError(
            f"{program.population.name} tabulates every item under every profile, and the limit is {_MOST_TABLE:,} "
            f"entries; here there are {least_nodes(program) * program.items:,}. Merge attributes, or choose ho-pinc."
        )
    probe = probe_of(cohort, rng)
    guide = fit_factored(program, bank_mode(program, cohort, cohort.takers, probe, rng, journal))
    mean, sd = summarise(guide, rng)
    return guide, mean, sd, _scorer(program, guide, mean, probe, rng, journal)


def probe_of(cohort: Cohort, rng: np.random.Generator) -> Answers:
    """A few hundred people, on whom choices about precision are measured."""
    some = cohort.listed(-(-2 * _PROBE * cohort.takers // cohort.people) + 8).answers
    return some[torch.as_tensor(rng.permutation(len(some))[:_PROBE], device=cohort.device)]


def bank_mode(
    program: Program, cohort: Cohort, takers: int, probe: Answers, rng: np.random.Generator, journal: Journal
) -> Point:
    """The mode for `takers` people an item, reached through ever larger samples."""
    sizes = [takers]
    while sizes[0] // _GROWTH >= _LEAST_TAKERS:
        sizes.insert(0, sizes[0] // _GROWTH)
    if len(sizes) == 1:
        sizes.insert(0, takers - 1)  # a rough mode first, to choose the grid or measure the tilt at
    position = starting_position(program, torch.as_tensor(cohort.tally, device=program.device))
    for size in sizes:
        natural, grid, tilt = program.layout.natural(position), None, position.new_zeros(())
        if program.estimates_population:
            grid = Grid(program, settled_shape(program, natural[None], probe))
        elif size >= max(cohort.takers, _TILTED_TAKERS):
            points = BasePoints.draw(program.attributes, _TILT_PARTICLES, 1, rng, program.device)
            make = partial(TiltPass, MessagePassing(program, natural), points, int(rng.integers(2**63)))
            (tilt,) = cohort.summed(make, size, listed=True)(natural)
        point, settled = ascend(program, grid, cohort, size, position, tilt, journal)
        position = point.position
    if not settled:
        journal.problems.append(
            "The item parameters were still moving at the last step. The design may not identify them: give each "
            "item to more people, with other items of its attributes, or fit a simpler model."
        )
    return point


def _scorer(
    program: Program, guide: Factored, mean: Tensor, probe: Answers, rng: np.random.Generator, journal: Journal
) -> BankScorer:
    shape = settled_shape(program, mean[None], probe)
    if program.estimates_population:
        encoder, spread = Encoder(program, GridNetwork(program, mean, shape)), guide.population_draws(DRAWS, rng)
        return BankScorer(program, encoder, mean[None], None, shape, True, 0.0, None, spread=spread)

    network = MessagePassing(program, mean)
    error, noise = message_error(network, probe, rng)
    journal.record("encoder", 0, "RMSE of mastery", error)
    if not error < POOR_RMSE:
        journal.problems.append(f"The encoder's mastery scores are off by {error:.3f} (RMSE). Score with 'refined'.")
    points = BasePoints.draw(program.attributes, _PARTICLES, 1, rng, program.device)
    margin, trust = 4 * error * (error >= REFINED_RMSE), error**2 / max(error**2 + noise**2, 1e-20)
    return BankScorer(program, Encoder(program, network), mean[None], points, shape, False, margin, None, trust)


def message_error(network: MessagePassing, probe: Answers, rng: np.random.Generator) -> tuple[float, float]:
    """The RMSE of the network's means, and the noise in one correction of them.

    Two independent corrections share the error and nothing else.
    """
    program = network.program
    points = [BasePoints.draw(program.attributes, _PARTICLES, 1, rng, program.device) for _ in range(2)]
    plain = Encoder(program, network).moments(probe)[0]
    one, other = (Corrected(network, each, 1.0)(probe)[0] - plain for each in points)
    return float((one * other).mean().clamp(min=0).sqrt()), float(((one - other).square().mean() / 2).sqrt())
