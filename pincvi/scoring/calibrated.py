"""What a fit has found: the posterior of the global parameters, and the scorer."""

from dataclasses import dataclass

from torch import Tensor

from pincvi.guides.gaussian import Gaussian
from pincvi.guides.low_rank import BlockLowRankNormal
from pincvi.inference.chains import Chains
from pincvi.inference.study import Draws, Study
from pincvi.models.program import Program
from pincvi.scoring.scorer import Scorer


@dataclass(frozen=True)
class Calibration:
    guide: Gaussian | BlockLowRankNormal  # over the unconstrained globals
    chains: Chains | None
    mean: Tensor  # (parameter,), constrained
    sd: Tensor
    scorer: Scorer
    study: Study | None = None  # the guide, mean and SD are then those of its draws for the scoring population

    @property
    def posterior(self) -> Gaussian | BlockLowRankNormal | Chains | Draws:
        """Over the parameters of the scorer's program."""
        return self.study.under(self.study.scoring) if self.study else self.chains or self.guide

    @property
    def own(self) -> tuple[Program, Tensor, Gaussian | BlockLowRankNormal | Chains | Draws]:
        """The program, mean and posterior with the cohort's own population, whichever it is scored under."""
        if (study := self.study) is None:
            return self.scorer.program, self.mean, self.posterior
        number = study.groups
        return study.joint.members[number], study.mean[study.joint.columns[number]], study.under(number)
