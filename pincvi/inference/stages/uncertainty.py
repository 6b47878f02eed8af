"""The posterior of a form's global parameters, by the cheapest approximation that passes its check.

They are the Laplace approximation, a Gaussian guide, and HMC from that guide. docs/inference.md describes them.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from pincvi.guides.gaussian import Gaussian
from pincvi.inference.chains import Chains
from pincvi.inference.curvature.dense import expand
from pincvi.inference.curvature.quadratic import CornerQuadratic, Quadratic
from pincvi.inference.dataset import DataSet
from pincvi.inference.history import History
from pincvi.inference.integrators import thinning
from pincvi.inference.integrators.grouped import Grouped
from pincvi.inference.integrators.pseudo_marginal import PseudoMarginal
from pincvi.inference.stages.checking import Check, divergence_of_expansion
from pincvi.inference.stages.hmc import run_hmc
from pincvi.inference.stages.mode import POOL_TAKERS, DenseMode
from pincvi.inference.stages.svrg import fit_gaussian, laplace
from pincvi.inference.stages.target import Target, arithmetic

# Fisher divergences. The first leaves nothing to fit, and the second SDs that are about a tenth too small.
_NEGLIGIBLE, _ACCEPTABLE = 0.1, 0.25
_HOPELESS = 0.4, 3.0  # between these, more steps would neither make a guide acceptable nor make HMC much quicker
_EXPANSION_DRAWS, _LAPLACE_DRAWS, _DRAWS = 16, 32, 96  # of a check
_LAPLACE_TAKERS = 20_000  # with fewer, the Laplace approximation seldom passes
_THINNED_TAKERS = 2**13
_EVERYONE = 2**15  # takers: HMC meets all of up to so many, and otherwise a calibrated sample of that many
_FINER, _COARSER, _MIN_PARTICLES = 4, 4, 8  # times the precise particles, and a share of the quick ones


@dataclass
class Uncertainty:
    """From the `mode`, which was found under the `observed` information or else under the outer product."""

    mode: DenseMode
    observed: bool
    dataset: DataSet
    rng: np.random.Generator
    history: History

    def approximate(self, *, sample: bool) -> tuple[Gaussian, Chains | None]:
        """The guide; and chains that stand in for it, if it falls short and they are to `sample`."""
        guide, target = self._laplace, self._target
        if self.observed and self.dataset.takers >= _LAPLACE_TAKERS:
            # Its expansion was taken a step short of the mode, so it errs mostly in its mean.
            check = self._check(guide, _LAPLACE_DRAWS)
            if check.divergence < _NEGLIGIBLE:
                return replace(
                    check.recentred(), scale=torch.linalg.cholesky(guide.scale @ guide.scale.T).contiguous()
                ), None
        for guide, settled in fit_gaussian(target, self._laplace, self.rng, self.history):
            if not sample:
                continue
            check = self._check(guide, _DRAWS)
            if settled and check.divergence < _ACCEPTABLE:
                return guide, None
            if _HOPELESS[0] < check.divergence < _HOPELESS[1]:
                break
        return guide, self._chains(guide, check) if sample else None

    def _check(self, guide: Gaussian, draws: int) -> Check:
        check = Check(self._target, guide, draws, self.rng)
        self.history.record("check", draws, "largest Fisher divergence", check.divergence)
        return check

    def _chains(self, guide: Gaussian, check: Check) -> Chains:
        dataset, integrator, rest = self.dataset, self._integrator, (guide, self.rng, self.history)
        quadratic, divergence = check.quadratic()
        if divergence < _NEGLIGIBLE:
            return run_hmc(quadratic, 0, *rest)
        if isinstance(self._full, CornerQuadratic):
            # Tables bend the posterior so much that the guide's draws leave it, and so are no place to judge from.
            problems, chains = len(self.history.problems), run_hmc(self._full, 0, *rest)
            target = Target(self.mode.precise, dataset.sample(POOL_TAKERS), self._full, whole=True)
            divergence = divergence_of_expansion(target, chains.draws.flatten(0, 1), _EXPANSION_DRAWS)
            self.history.record("check", _EXPANSION_DRAWS, "largest Fisher divergence", divergence)
            if divergence < _ACCEPTABLE:
                return chains
            del self.history.problems[problems:]
        if self.observed and dataset.takers > len(self.mode.working):
            return run_hmc(self._target, self._target.arithmetic, *rest)
        if dataset.takers > _EVERYONE:
            target = Target(integrator, dataset.sample(_EVERYONE), self._full, whole=True)
            return run_hmc(target, target.arithmetic, *rest)
        everyone = dataset.sample(dataset.takers)
        if (everyone.weights == 1).all():  # otherwise the particles' noise does not quite cancel, and must be small
            integrator = integrator.with_particles(lambda count: max(count // _COARSER, _MIN_PARTICLES))
        return run_hmc(
            PseudoMarginal(integrator.likelihood(everyone), self.rng), arithmetic(integrator, everyone), *rest
        )

    @cached_property
    def _full(self) -> Quadratic:
        """The mode's expansion. With few people it is cheap to take the particles' noise out of its gradient."""
        full, precise = self.mode.quadratic, self.mode.precise
        if precise.members[0].program.corners.size and self.dataset.takers > _EVERYONE:
            information = precise.information(self.dataset.sample(POOL_TAKERS), full.anchor)
            return CornerQuadratic(full.anchor, full.slope, information, precise.layout)
        if self.dataset.takers > _EVERYONE or all(member.exact for member in precise.members):
            return full
        finer = precise.with_particles(lambda count: _FINER * count)
        return replace(full, slope=finer.likelihood(self.dataset.sample(self.dataset.takers))(full.anchor)[1])

    @cached_property
    def _laplace(self) -> Gaussian:
        program = self.mode.precise.members[0].program
        ridged = program.estimates_population and not program.population.binary
        quadratic = self._full.concave() if self.observed else self._full
        return laplace(self.mode.precise.layout, quadratic, self.mode.unconstrained, ridged)

    @cached_property
    def _integrator(self) -> Grouped:
        """The grid, thinned where that pays, or else few particles."""
        precise, takers = self.mode.precise, self.dataset.takers
        if any(member.grid is None for member in precise.members):
            return self.mode.quick
        if takers > _THINNED_TAKERS:
            return precise
        draws = self._laplace.sample(thinning.DRAWS, self.rng)
        return thinning.thinned(precise, draws, self.dataset.sample(takers), self.rng)

    @cached_property
    def _target(self) -> Target:
        integrator, full, working = self._integrator, self._full, self.mode.working
        if not self.observed:
            return Target(integrator, self.dataset.sample(POOL_TAKERS), full)
        everyone = integrator.members[0].grid is not None and self.dataset.takers <= len(working)
        own = full if everyone else expand(integrator.members[0], working, full.anchor)
        return Target(integrator, working, full, own)
