"""The Pyro program that defines each model."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor

from pincvi.models.item_priors import ItemPriors
from pincvi.models.parameters import Layout, Parameters
from pincvi.models.population import Population
from pincvi.models.rules import Rule
from pincvi.numerics.particles import BasePoints


class Program:
    """A population and a rule on one Q-matrix (item, attribute). Calling it runs the Pyro model.

    `held` is as in `Layout`, and concerns only inference.
    """

    def __init__(
        self, population: Population, rule: Rule, q: Tensor, item_priors: ItemPriors, held: Tensor | None = None
    ) -> None:
        population.check(q.shape[1])
        self.population = population
        self.rule = rule
        self.q = q.double()
        self.items, self.attributes = q.shape
        self.latent_size = population.latent_size(self.attributes)
        self.scored_size = self.attributes + len(population.traits)
        self.item_priors = item_priors
        self.layout = Layout(item_priors, self.q.new_ones(self.items), self.population_priors(), held)
        self.estimates_population = self.layout.estimates_population

    def of(self, population: Population, held: Tensor | None = None) -> "Program":
        """The same test, taken by another population."""
        return Program(population, self.rule, self.q, self.item_priors, held)

    def population_priors(self) -> dict[str, TorchDistribution]:
        return self.population.priors(self.q.new_ones(self.attributes))

    @property
    def device(self) -> torch.device:
        return self.q.device

    def __call__(self, responses: Tensor, subsample: Tensor | None = None) -> None:
        """`responses` is a float tensor (person, item) of 1, 0 and NaN; `subsample` indexes a minibatch.

        Sites: `slip`, `guess_share`, `guess` (deterministic), the population's parameters, and in the
        plate `person` the population's own sites and `responses`. Wrap it in
        `pyro.poutine.uncondition` to draw responses instead of observing them.
        """
        responses = floating(responses)
        q = self.q.to(responses)
        priors = self.item_priors.sites(q.new_ones(self.items)) | self.population.priors(q.new_ones(self.attributes))
        parameters = Parameters.from_sites({name: pyro.sample(name, prior) for name, prior in priors.items()})
        pyro.deterministic("guess", parameters.guess, event_dim=1)
        if self.item_priors.guess is not None:
            pyro.factor("guess_prior", self.item_priors.log_factors(parameters.slip, parameters.guess).sum(-1))
        with person_plate(responses, subsample):
            batch = responses if subsample is None else responses[subsample]
            mastery = self.population.model_person(parameters.population, q.new_ones(self.attributes))
            log_mastery = mastery.clamp(min=torch.finfo(q.dtype).tiny).log()
            right = dist.Bernoulli(self.rule.probability(log_mastery, q, parameters.slip, parameters.guess))
            pyro.sample("responses", right.mask(~batch.isnan()).to_event(1), obs=batch.nan_to_num())

    def log_joint(self, signs: Tensor, latent: Tensor, parameters: Parameters) -> Tensor:
        """log p(responses, latent | parameters) of each person: the Pyro model's own terms, without its overhead.

        `signs` (person, item) is +1 right, −1 wrong, 0 missing, and `latent` is (..., person, latent).
        """
        log_mastery, log_density = self.population.evaluate(latent, parameters.population)
        right = self.rule.probability(log_mastery, self.q, parameters.slip, parameters.guess)
        likelihood = torch.addcmul((signs < 1).to(right), signs.to(right), right)
        return log_density + likelihood.clamp(min=torch.finfo(right.dtype).tiny).log().sum(-1)

    def scored(self, latent: Tensor, log_mastery: Tensor) -> Tensor:
        """What people are scored on, at real latent coordinates: each mastery, then each trait."""
        mastery = log_mastery.exp()
        return torch.cat([mastery, latent], -1) if self.population.traits else mastery

    def points(self, count: int, sets: int, rng: np.random.Generator) -> BasePoints:
        """`sets` sets of base points, each for `count` particles of a person."""
        return self.population.family.points(self.latent_size, count, sets, rng, self.device)

    def sample_prior(self) -> Parameters:
        """From torch's global generator."""
        items = self.item_priors.sample(self.q.new_ones(self.items))
        return Parameters.from_sites(items | {name: each.sample() for name, each in self.population_priors().items()})

    def simulate(self, parameters: Parameters, people: int, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Traits, mastery and right answers (bool) of new people, each (person, ·)."""
        ones = self.q.new_ones(self.attributes)
        log_mastery, traits = self.population.sample(parameters.population, people, ones, rng)
        right = []
        for part in log_mastery.split(2**14):
            chance = self.rule.probability(part, self.q, parameters.slip, parameters.guess)
            right.append(torch.as_tensor(rng.random(chance.shape), device=self.device) < chance)
        return traits, log_mastery.exp(), torch.cat(right)


def floating(responses: Tensor) -> Tensor:
    """The model and its guides compute in the type of the responses."""
    return responses if responses.is_floating_point() else responses.float()


def person_plate(responses: Tensor, subsample: Tensor | None) -> pyro.plate:
    """The plate that the model and its guides share.

    It takes explicit indices, since a plate given only a size permutes every person on every step.
    """
    return pyro.plate("person", len(responses), subsample=subsample, dim=-1, device=str(responses.device))
