"""The log posterior that NUTS samples, in coordinates that the variational fit makes nearly standard normal."""

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.inference.integrators.choosing import PRECISE, allowed_variance, choose_integrator, probe_rows
from pincvi.inference.integrators.grid import MAX_NODES, Grid, Shape, grid_size, is_gauss, least_nodes, settled_shape
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.likelihood import GridLikelihood, Likelihood
from pincvi.inference.sample import Sample
from pincvi.models.populations.families import Family
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints

_MAX_MARGINAL_NODES = 4096  # beyond it the joint model's longer trajectories cost less
_GRID_ERROR = 0.05  # SD, over the posterior, of the error in the log-likelihood; no mean moves by more SDs than this
_MIN_NODES = 7  # equally spaced, on one axis
_CHECK_DRAWS = 8
_CENTRE_DRAWS = 256


@dataclass(frozen=True)
class Marginal:
    """Over the globals alone, with people integrated out."""

    guide: Gaussian
    likelihood: Likelihood

    @property
    def size(self) -> int:
        return self.guide.layout.size

    def __call__(self, white: Tensor) -> Tensor:
        constrained, log_prior = self.guide.constrained_and_log_prior(white)
        value, gradient = self.likelihood(constrained.detach())
        return log_prior + value + (constrained - constrained.detach()) @ gradient


@dataclass(frozen=True)
class Joint:
    """Over the globals, then each person's latent coordinates."""

    guide: Gaussian
    program: Program
    signs: Tensor  # (person, item), float
    proposal: tuple[Tensor, Tensor]  # the encoder's, which standardises each person
    family: Family

    @property
    def size(self) -> int:
        return self.guide.layout.size + self.proposal[0].numel()

    def __call__(self, white: Tensor) -> Tensor:
        own, people = white.tensor_split([self.guide.layout.size])
        constrained, log_prior = self.guide.constrained_and_log_prior(own)
        parameters = self.program.layout.split(constrained)
        point = BasePoints(people.view(-1, 1, len(self.signs)), white.new_zeros(1, 1))
        latent, log_volume = self.family.place(point, self.proposal, parameters.population)
        return log_prior + (self.program.log_joint(self.signs, latent, parameters) + log_volume).sum()


def choose_density(
    program: Program, encoder: Encoder, guide: Gaussian, sample: Sample, rng: np.random.Generator
) -> Marginal | Joint:
    """People are integrated out where a grid of affordable size leaves the posterior as it is."""
    if not program.population.curved:
        centre, variance = guide.sample(_CENTRE_DRAWS, rng).mean(0), allowed_variance(len(sample))
        precise = choose_integrator(program, encoder, centre, probe_rows(sample, rng), PRECISE, variance, rng)
        return integrated_density(Grouped.single(precise), guide, sample, rng)
    shape = _marginal_shape(program, guide.sample(_CHECK_DRAWS, rng), sample, rng)
    if shape is not None:
        return Marginal(guide, GridLikelihood(Grid(program, shape), sample))
    first, second = encoder.proposal(sample.signs)
    return Joint(guide, program, sample.signs.double(), (first.double(), second.double()), encoder.family)


def integrated_density(integrator: Grouped, guide: Gaussian, sample: Sample, rng: np.random.Generator) -> Marginal:
    """Without a grid the integrator's particles serve.

    The joint model would not do: a weight belongs to a person's integrated likelihood, and a population's spread
    hardly moves while everyone's coordinates stand still.
    """
    draws, members = guide.sample(_CHECK_DRAWS, rng), list(integrator.members)
    for number, columns, member, own in integrator.split(sample):
        shape = _marginal_shape(member.program, draws[:, columns], own, rng)
        members[number] = replace(member, grid=None if shape is None else Grid(member.program, shape))
    return Marginal(guide, Grouped(integrator.groups, members).likelihood(sample))


def _marginal_shape(program: Program, draws: Tensor, sample: Sample, rng: np.random.Generator) -> Shape | None:
    """An affordable grid that leaves the posterior round the constrained `draws` as it is, if there is one."""
    exact = program.population.grid_shape(program.q, 0)
    if program.population.binary:
        return exact
    gauss = is_gauss(program)
    if least_nodes(program) <= (_MAX_MARGINAL_NODES if gauss else MAX_NODES):
        exact = settled_shape(program, draws, probe_rows(sample, rng))

    @cache
    def values(shape: Shape) -> Tensor:
        likelihood = GridLikelihood(Grid(program, shape), sample)
        return torch.cat([likelihood.at(draw[None])[0] for draw in draws])

    if len(exact) > 1 and not gauss and math.prod(exact) <= MAX_NODES:
        # The answers say less about each later coordinate, which so needs fewer nodes.
        finest = exact
        for axis in reversed(range(len(exact))):
            trials = ((*exact[:axis], count, *exact[axis + 1 :]) for count in range(_MIN_NODES, exact[axis]))
            allowed = _GRID_ERROR * math.sqrt(1 - axis / len(exact))
            exact = next((trial for trial in trials if (values(trial) - values(finest)).std() < allowed), exact)
    if len(exact) > 1 and gauss:
        thinned = [tuple(min(count, most) for count in exact) for most in range(3, max(exact) + 1)]
        for coarse, fine in pairwise(thinned):
            if math.prod(coarse) > _MAX_MARGINAL_NODES or math.prod(fine) > MAX_NODES:
                break
            if (values(coarse) - values(fine)).std() < _GRID_ERROR:
                return coarse
    return exact if grid_size(exact) <= _MAX_MARGINAL_NODES else None
