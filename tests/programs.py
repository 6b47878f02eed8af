"""Pyro programs of a user's own, which use nothing of pincvi, each with its truth and its exact posterior."""

from dataclasses import dataclass

import numpy as np
import oracle
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from examples import GUESS, SLIP, Q
from pyro.ops.indexing import Vindex
from scipy import special


def observe(responses, right):
    pyro.sample("responses", dist.Bernoulli(right).mask(~responses.isnan()).to_event(1), obs=responses.nan_to_num())


def unit(*shape):
    return dist.Uniform(0.0, 1.0).expand(shape).to_event(len(shape))


def shared_slip(responses, q):
    """One slip for all items, and a guess whose range depends on it."""
    slip = pyro.sample("slip", unit())
    guess = pyro.sample("guess", dist.Uniform(0.0, 1 - slip[..., None]).expand([len(q)]).to_event(1))
    with pyro.plate("person", len(responses), dim=-1):
        mastery = pyro.sample("mastery", dist.Beta(1.0, 1.0).expand([q.shape[1]]).to_event(1))
        observe(responses, guess + (1 - slip[..., None] - guess) * (mastery.log() @ q.T).exp())


def mixture(responses, q):
    """Two kinds of people, with Betas of their own."""
    slip = pyro.sample("slip", unit(len(q)))
    guess = pyro.deterministic("guess", (1 - slip) * pyro.sample("guess_share", unit(len(q))), event_dim=1)
    share = pyro.sample("able_share", dist.Beta(2.0, 2.0))
    shapes = torch.tensor([[1.0, 4.0], [4.0, 1.0]])
    with pyro.plate("person", len(responses), dim=-1):
        able = pyro.sample("able", dist.Bernoulli(share)).long()
        a, b = (Vindex(shapes)[able, column][..., None].expand(*able.shape, q.shape[1]) for column in (0, 1))
        mastery = pyro.sample("mastery", dist.Beta(a, b).to_event(1))
        observe(responses, guess + (1 - slip - guess) * (mastery.log() @ q.T).exp())


def compensatory(responses, q):
    """One skill makes up for another. Mastery is deterministic, and the items' easiness has a learned prior."""
    centre = pyro.sample("centre", dist.Normal(0.0, 1.0))
    with pyro.plate("item", len(q), dim=-1):
        easiness = pyro.sample("easiness", dist.Normal(centre, 1.0))
    slope = pyro.sample("slope", dist.LogNormal(0.0, 0.5).expand([len(q)]).to_event(1))
    with pyro.plate("person", len(responses), dim=-1):
        z = pyro.sample("z", dist.Normal(0.0, 1.0).expand([q.shape[1]]).to_event(1))
        pyro.deterministic("mastery", z.sigmoid(), event_dim=1)
        observe(responses, (slope * (z @ q.T) + easiness).sigmoid())


def _pinc_nodes(values, a, b):
    mastery, weights = oracle.beta_nodes(3, a, b, 16)
    return mastery, weights, oracle.chance(mastery, Q, values["slip"], values["guess"])


def _mixture_nodes(values):
    (mastery, weak, right), able = _pinc_nodes(values, 1, 4), _pinc_nodes(values, 4, 1)[1]
    return mastery, (1 - values["able_share"]) * weak + values["able_share"] * able, right


def _compensatory_nodes(values):
    chance, weights = oracle.probit_nodes(np.zeros(3), np.ones(3), np.zeros(3), 20)
    z = special.ndtri(chance)
    return special.expit(z), weights, special.expit(values["slope"] * (z @ Q.to_numpy().T) + values["easiness"])


@dataclass(frozen=True)
class Own:
    program: object
    truth: dict
    nodes: object  # from the values of the sites to mastery (node, attribute), prior weights and chances (node, item)

    def responses(self, people, seed=0):
        """With a tenth missing."""
        rng, (_, weights, right) = np.random.default_rng(seed), self.nodes(self.truth)
        chance = right[rng.choice(len(weights), people, p=weights / weights.sum())]
        return pd.DataFrame(rng.random(chance.shape) < chance, columns=Q.index, dtype=float).mask(
            rng.random(chance.shape) < 0.1
        )

    def errors(self, fit):
        """Of each parameter, in its SDs."""
        table = self._by_site(fit)
        return np.concatenate([(table[name]["mean"] - value) / table[name]["sd"] for name, value in self.truth.items()])

    def posterior(self, fit, responses):
        """Each person's exact mean mastery and log p(responses), at the fit's means."""
        mastery, weights, right = self.nodes(
            {name: rows["mean"].to_numpy() for name, rows in self._by_site(fit).items()}
        )
        joint = weights * np.exp(
            (responses == 1).to_numpy() @ np.log(right).T + (responses == 0).to_numpy() @ np.log1p(-right).T
        )
        return joint @ mastery / joint.sum(1, keepdims=True), np.log(joint.sum(1))

    def _by_site(self, fit):
        return dict(list(fit.parameters.groupby(lambda name: name.partition("[")[0])))


OWN = {
    "shared_slip": Own(shared_slip, {"slip": 0.12, "guess": GUESS}, lambda values: _pinc_nodes(values, 1, 1)),
    "mixture": Own(mixture, {"slip": SLIP, "guess": GUESS, "able_share": 0.6}, _mixture_nodes),
    "compensatory": Own(
        compensatory,
        {"easiness": np.linspace(-1, 1.4, len(Q)), "slope": np.linspace(1.6, 0.8, len(Q))},
        _compensatory_nodes,
    ),
}


class LogitNormal(torch.nn.Module):
    """A guide for `mastery`."""

    def __init__(self, items=13, attributes=3):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(items, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2 * attributes)
        )

    def forward(self, responses, q):
        pyro.module("layers", self.layers)
        mean, log_sd = self.layers((2 * responses - 1).nan_to_num()).chunk(2, -1)
        logit_normal = dist.TransformedDistribution(dist.Normal(mean, log_sd.exp()), dist.transforms.SigmoidTransform())
        with pyro.plate("person", len(responses), dim=-1):
            pyro.sample("mastery", logit_normal.to_event(1))
