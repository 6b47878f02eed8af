"""The log-likelihood of the global parameters with people integrated out, by grid or by particles."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.backends.choosing import particle_likelihood
from pincvi.inference.backends.particles import ParticleLikelihood
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.integrators.grid_likelihood import GridLikelihood
from pincvi.inference.integrators.louis import louis_information, outer_product
from pincvi.inference.sample import Sample
from pincvi.models.parameters import Layout
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints

_DIFFERENCE = 0.01  # half the step of a central difference in a population parameter
_MAX_LOUIS_NODES = 256  # Louis's identity costs as much on four shared nodes as on a particle


def borrows_particles(grid: Grid) -> bool:
    """Whether an integrator on that grid uses its particles for the information."""
    return grid.size > _MAX_LOUIS_NODES and not grid.program.estimates_population


@dataclass(frozen=True)
class Integrator:
    """A way to integrate people out: on the grid where one is given, otherwise by particles."""

    program: Program
    encoder: Encoder
    points: BasePoints
    grid: Grid | None = None
    origin: Tensor | None = None  # as in `ParticleLikelihood`

    @property
    def layout(self) -> Layout:
        return self.program.layout

    @property
    def exact(self) -> bool:
        """Whether it sums over a grid, or over a program's discrete sites alone."""
        return self.grid is not None or not self.program.latent_size

    def likelihood(self, sample: Sample) -> GridLikelihood | ParticleLikelihood:
        if self.grid is not None:
            return GridLikelihood(self.grid, sample)
        summary = self.encoder.proposal(sample.signs, sample.shifts)
        return particle_likelihood(self.program, self.encoder.family, sample, summary, self.points, self.origin)

    def information(self, sample: Sample, constrained: Tensor) -> Tensor:
        """The observed information (parameter, parameter) about the constrained parameters.

        A continuous population's few columns are central differences of the gradient. Where items have tables, the
        outer product of people's gradients stands in for it all.
        """
        likelihood = source = self.likelihood(sample)
        if self.program.corners:
            return outer_product(likelihood.by_person(constrained), constrained)
        if self.grid is not None and borrows_particles(self.grid):
            source = replace(self, grid=None).likelihood(sample)
        information = louis_information(source, constrained.detach())
        if self.program.estimates_population and not self.program.population.binary:
            own = slice(2 * self.program.items, None)
            steps = _DIFFERENCE * torch.eye(len(constrained), dtype=constrained.dtype, device=constrained.device)[own]
            below, above = likelihood.at(constrained + torch.cat([-steps, steps]))[1].chunk(2)
            information[own] = (below - above) / (2 * _DIFFERENCE)
            information[:, own] = information[own].T.clone()
            information = (information + information.T) / 2
        return information
