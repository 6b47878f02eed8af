"""The log posterior that NUTS samples, in coordinates that the variational fit makes nearly standard normal."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.inference.backends.likelihoods import Likelihood
from pincvi.inference.integrators.choosing import allowed_variance, choose_integrators, probe_rows
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.grid_likelihood import GridLikelihood
from pincvi.inference.integrators.thinning import DRAWS, marginal_shape, thinned
from pincvi.inference.sample import Sample
from pincvi.models.groups import Groups
from pincvi.models.populations.families import Family
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints

_CENTRE_DRAWS = 256
_PARTICLES = 256, 512, 1024  # they stay fixed, and with 64 their noise moves a mean by 0.17 SDs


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
    groups: Groups, encoder: Encoder, guide: Gaussian, sample: Sample, rng: np.random.Generator, *, plain: bool
) -> Marginal | Joint:
    """People are integrated out, on a grid if one of affordable size leaves the posterior as it is.

    Otherwise a `plain` fit, which has no survey design, takes the joint model, and any other takes particles. A weight
    belongs to a person's integrated likelihood, and a population's spread hardly moves while everyone stands still.
    """
    program, draws = groups.members[0], guide.sample(DRAWS, rng)
    if not (plain and program.population.curved):
        centre, variance = guide.sample(_CENTRE_DRAWS, rng).mean(0), allowed_variance(len(sample))
        precise = choose_integrators(groups, encoder, centre, probe_rows(sample, rng), _PARTICLES, variance, rng)
        return Marginal(guide, thinned(precise, draws, sample, rng).likelihood(sample))
    shape = marginal_shape(program, draws, sample, rng)
    if shape is not None:
        return Marginal(guide, GridLikelihood(Grid(program, shape), sample))
    first, second = encoder.proposal(sample.signs)
    return Joint(guide, program, sample.signs.double(), (first.double(), second.double()), encoder.family)
