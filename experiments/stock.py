"""pincvi's Pyro model and guide, trained by Pyro's own SVI and Trace_ELBO: the peer of the speed benchmark."""

import numpy as np
import pandas as pd
import pyro
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO

from pincvi.calibration.model import as_model

BATCH = 256
# Adam's first step sizes, for the mean of the globals and for all else. They decay a hundredfold.
RATES = (0.1, 0.01)


class StockFit:
    def __init__(self, responses: pd.DataFrame, q: pd.DataFrame, model: str) -> None:
        self.q, self.responses = q, torch.tensor(responses.to_numpy(np.float32))
        self.model, self.guide = as_model(model).pyro_model(q), as_model(model).pyro_guide(q)

    def train(self, steps: int, rates: tuple[float, float] = RATES) -> None:
        pyro.set_rng_seed(0)
        decay = {"lrd": 0.01 ** (1 / steps), "clip_norm": np.inf, "betas": (0.9, 0.99)}
        optimiser = pyro.optim.ClippedAdam(lambda name: {"lr": rates[not name.endswith(".mean")], **decay})
        svi = SVI(self.model, self.guide, optimiser, Trace_ELBO())
        with pyro.validation_enabled(False):
            for _ in range(steps):
                svi.step(self.responses, torch.randint(len(self.responses), (BATCH,)))

    @torch.no_grad()
    def draw(self, responses: torch.Tensor, count: int) -> dict[str, torch.Tensor]:
        """Every site, with the draws on the first axis."""
        with pyro.plate("draws", count, dim=-2):
            trace = poutine.trace(self.guide).get_trace(responses)
        return {name: trace.nodes[name]["value"] for name in trace.stochastic_nodes}

    def parameters(self) -> pd.DataFrame:
        sites = self.draw(self.responses[:1], 4000)
        sites["guess"] = (1 - sites["slip"]) * sites["guess_share"]
        labels = {"slip": self.q.index, "guess": self.q.index, "slope": self.q.columns, "intercept": self.q.columns}
        draws = [
            pd.DataFrame(sites[name][:, 0].numpy(), columns=[f"{name}[{label}]" for label in labels[name]])
            for name in labels
            if name in sites
        ]
        return pd.concat(draws, axis=1).agg(["mean", "std"]).T.rename(columns={"std": "sd"})

    def mastery(self, people: int) -> np.ndarray:
        """Posterior means of the first `people`, from 4,000 draws."""
        population = self.model.population
        draws = (self.draw(self.responses[:people], 200) for _ in range(20))
        return np.mean([population.mastery(sites[population.site], sites).mean(0).numpy() for sites in draws], 0)
