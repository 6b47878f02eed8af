"""What a fit has found: the posterior of the global parameters, and the scorer."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pincvi.guides.gaussian import Gaussian
from pincvi.guides.low_rank import BlockLowRankNormal
from pincvi.inference.chains import Chains
from pincvi.inference.study import DRAWS, Draws, JointPosterior, Study
from pincvi.models.groups import Groups
from pincvi.models.program import Program
from pincvi.scoring.scorer import Scorer


@dataclass(frozen=True)
class Calibration:
    guide: Gaussian | BlockLowRankNormal  # over the unconstrained globals
    chains: Chains | None  # of NUTS, or of the HMC that stood in for a guide that fell short
    mean: Tensor  # (parameter,), constrained
    sd: Tensor
    scorer: Scorer
    study: Study | None = None  # the guide, mean and SD are then those of its draws for the scoring population

    @property
    def nuts(self) -> Chains | None:
        return self.chains if self.chains is not None and self.chains.diverging is not None else None

    @property
    def posterior(self) -> Gaussian | BlockLowRankNormal | Chains | Draws:
        """Over the parameters of the scorer's program."""
        return self.study.of([self.study.scoring]).posterior if self.study else self.chains or self.guide

    @property
    def own(self) -> tuple[Program, Tensor, Gaussian | BlockLowRankNormal | Chains | Draws]:
        """The program, mean and posterior with the cohort's own population, whichever it is scored under."""
        if (study := self.study) is None:
            return self.scorer.program, self.mean, self.posterior
        own = study.of([study.groups])
        return own.joint.members[0], own.mean, own.posterior

    def cohorts(self) -> JointPosterior:
        """The items, with the populations of this cohort and of the earlier ones."""
        if (study := self.study) is not None:
            return study.of(range(study.groups, len(study.populations)))
        program, source = self.scorer.program, self.posterior
        if not isinstance(source, BlockLowRankNormal):
            source = Draws(source.sample(DRAWS, np.random.default_rng(0)))
        return JointPosterior(Groups(program, [program.population]), self.mean, source)
