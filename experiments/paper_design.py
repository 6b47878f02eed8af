"""The replications of the simulation study of Zhan et al. (2018), each fitted once and then kept."""

import itertools
import warnings
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from common import MODELS, kept

import pincvi
from pincvi.calibration.simulation import paper_q

NOISE = {"high": 0.1, "low": 0.2}  # slip and guess, by item quality
# One short chain is precise enough for figures that are pooled over items and replications.
METHODS = {"svi": {}, "nuts": {"method": "nuts", "chains": 1, "warmup": 100, "draws": 500}}


@dataclass(frozen=True)
class Condition:
    model: str
    quality: str
    people: int
    items: int

    @property
    def q(self) -> pd.DataFrame:
        return paper_q()[: self.items]

    def truth(self) -> pd.DataFrame:
        """Mastery, and θ where there is one. As in the paper's tables, it stays the same over replications."""
        drawn = pincvi.simulate(self.q, model=self.model, n=self.people, seed=CONDITIONS.index(self))
        return drawn.mastery.join(drawn.traits)

    def responses(self, replication: int) -> np.ndarray:
        mastery, noise = self.truth()[self.q.columns].to_numpy(), NOISE[self.quality]
        chance = noise + (1 - 2 * noise) * (mastery[:, None] ** self.q.to_numpy()).prod(-1)
        return np.random.default_rng([CONDITIONS.index(self), replication]).random(chance.shape) < chance

    def estimates(self, replication: int, method: str = "svi") -> dict[str, np.ndarray]:
        """Of one fit: slip and guess with their SDs and 95% intervals, and `scores` shaped as `truth`."""

        def work() -> dict[str, np.ndarray]:
            with warnings.catch_warnings(action="ignore", category=pincvi.FitWarning):
                fit = pincvi.fit(
                    self.responses(replication), self.q, model=self.model, seed=replication, **METHODS[method]
                )
            scores = fit.score(self.responses(replication)).to_frame()[self.truth().columns]
            items = fit.items.join(fit.item_intervals(0.95))
            mixing = fit.parameters.filter(["r_hat", "ess_bulk"])
            return {**items, **mixing, "scores": scores.to_numpy(), "converged": np.array(fit.converged)}

        return kept("_".join(map(str, ("paper", method, *astuple(self), replication))), work)


CONDITIONS = [Condition(*values) for values in itertools.product(MODELS, NOISE, (500, 1000), (15, 30))]
