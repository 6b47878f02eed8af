"""The log posterior that NUTS samples, in coordinates that the variational fit makes nearly standard normal."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.inference.grid import MOST_NODES, Grid, Shape, least_nodes, settled_shape
from pincvi.inference.likelihood import GridLikelihood
from pincvi.inference.sample import Sample
from pincvi.models.program import Program

_MOST_MARGINAL_NODES = 4096  # beyond it the joint model's longer trajectories cost less
_GRID_ERROR = 0.05  # SD, over the posterior, of the error in the log-likelihood; no mean moves by more SDs than this
_CHECK_DRAWS = 8
_PROBE = 1024


@dataclass(frozen=True)
class Marginal:
    """Over the globals alone, with people integrated out on a grid."""

    guide: Gaussian
    likelihood: GridLikelihood

    @property
    def size(self) -> int:
        return self.guide.layout.size

    def __call__(self, white: Tensor) -> Tensor:
        natural, log_prior = self.guide.natural_and_log_prior(white)
        value, gradient = self.likelihood(natural.detach())
        return log_prior + value + (natural - natural.detach()) @ gradient


@dataclass(frozen=True)
class Joint:
    """Over the globals, then each person's latent coordinates."""

    guide: Gaussian
    program: Program
    signs: Tensor  # (person, item), float
    mean: Tensor  # (person, latent), of the encoder's guide
    sd: Tensor

    @property
    def size(self) -> int:
        return self.guide.layout.size + self.mean.numel()

    def __call__(self, white: Tensor) -> Tensor:
        own, people = white.split([self.guide.layout.size, self.mean.numel()])
        natural, log_prior = self.guide.natural_and_log_prior(own)
        latent = self.mean + self.sd * people.view_as(self.mean)
        return log_prior + self.program.log_joint(self.signs, latent, self.program.layout.split(natural)).sum()


def choose_density(
    program: Program, encoder: Encoder, guide: Gaussian, sample: Sample, rng: np.random.Generator
) -> Marginal | Joint:
    """People are integrated out where a grid of affordable size leaves the posterior as it is."""
    shape = _marginal_shape(program, guide.sample(_CHECK_DRAWS, rng), sample, rng)
    if shape is not None:
        return Marginal(guide, GridLikelihood(Grid(program, shape), sample))
    return Joint(guide, program, sample.signs.double(), *(each.double() for each in encoder.proposal(sample.signs)))


def _marginal_shape(program: Program, draws: Tensor, sample: Sample, rng: np.random.Generator) -> Shape | None:
    exact = program.population.grid_shape(program.q, 0)
    if program.population.binary:
        return exact
    if least_nodes(program) <= _MOST_MARGINAL_NODES:
        probe = torch.as_tensor(rng.permutation(len(sample))[:_PROBE], device=program.device)
        exact = settled_shape(program, draws, sample.signs[probe])
    if len(exact) > 1:  # a Gauss rule converges long before it is exact
        thinned = [tuple(min(count, most) for count in exact) for most in range(3, max(exact) + 1)]
        for coarse, fine in pairwise(thinned):
            if math.prod(coarse) > _MOST_MARGINAL_NODES or math.prod(fine) > MOST_NODES:
                break
            one, other = (GridLikelihood(Grid(program, shape), sample) for shape in (coarse, fine))
            if np.std([one(draw)[0] - other(draw)[0] for draw in draws], ddof=1) < _GRID_ERROR:
                return coarse
    return exact if math.prod(exact) <= _MOST_MARGINAL_NODES else None
