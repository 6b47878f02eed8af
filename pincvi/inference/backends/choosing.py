"""Which backend does a program's sums."""

from torch import Tensor

from pincvi.inference.backends.fused_grids import FusedGridSums
from pincvi.inference.backends.fused_particles import FusedParticleLikelihood
from pincvi.inference.backends.grids import GridSums
from pincvi.inference.backends.particles import ParticleLikelihood
from pincvi.inference.sample import Sample
from pincvi.kernels.grid import SUM_OVER_GRID
from pincvi.kernels.launching import TORCH, backend_on
from pincvi.kernels.particles import SAMPLE_PEOPLE
from pincvi.models.catalogue import FUSED
from pincvi.models.populations.families import Family
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints

PYRO = "pyro"
_FEW_PARTICLES = 2**18


def backend_of(program: Program) -> str:
    """A subclass of a population may compute its density in its own way, which only torch can follow."""
    if not program.declared:
        return PYRO
    return backend_on(program.device) if type(program.population) in FUSED else TORCH


def grid_sums(table: Tensor, powers: Tensor | None = None) -> GridSums:
    """The arguments are as in `GridSums`."""
    return (FusedGridSums if SUM_OVER_GRID.serves(table.device) else GridSums)(table, powers)


def particle_likelihood(
    program: Program,
    family: Family,
    sample: Sample,
    summary: tuple[Tensor, Tensor],
    points: BasePoints,
    origin: Tensor | None = None,
    first_set: int = 0,
) -> ParticleLikelihood:
    """The arguments are as in `ParticleLikelihood`. A user's own guide places its particles by torch."""
    fused = backend_of(program) not in (PYRO, TORCH) and family is program.population.family
    # A single coordinate is fitted and scored on a grid. The little that its particles do is not worth compiling for.
    fused &= program.latent_size > 1 or len(sample) * points.count > _FEW_PARTICLES
    kind = (
        FusedParticleLikelihood if fused and SAMPLE_PEOPLE[family.moving].serves(program.device) else ParticleLikelihood
    )
    return kind(program, family, sample, summary, points, origin, first_set)
