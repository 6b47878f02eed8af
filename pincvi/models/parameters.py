"""The global parameters: their priors, and their place in one flat vector.

They have two scales. *Natural* values are slip, guess and the population's parameters, in that order.
*Unconstrained* values are the real numbers behind the Pyro sites, in the same order; shares that sum to
one have one fewer.
"""

from dataclasses import dataclass

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor
from torch.distributions import IndependentTransform, biject_to

from pincvi.models.population import Population, Values
from pincvi.numerics.soft_clip import SoftClip


@dataclass(frozen=True)
class Parameters:
    slip: Tensor  # (..., item)
    guess: Tensor  # (..., item)
    population: Values

    @classmethod
    def from_sites(cls, sites: Values) -> "Parameters":
        population = dict(sites)
        slip = population.pop("slip")
        return cls(slip, (1 - slip) * population.pop("guess_share"), population)

    def flatten(self) -> Tensor:
        """Natural values, (..., parameter)."""
        return torch.cat([self.slip, self.guess, *self.population.values()], -1)


def priors(population: Population, q: Tensor) -> dict[str, TorchDistribution]:
    """The prior of each global site, with the type and device of `q`.

    guess | slip ~ Uniform(0, 1 − slip) is written as (1 − slip) × guess_share, since samplers and
    guides need supports that do not move.
    """
    uniform = dist.Uniform(q.new_zeros(len(q)), q.new_ones(len(q)), validate_args=False).to_event(1)
    return {"slip": uniform, "guess_share": uniform, **population.priors(q.new_ones(q.shape[1]))}


class Layout:
    """Moves between flat vectors (..., parameter) and named parameters.

    The item sites are on the logit scale, or on that of `SoftClip` given its `sharpness` (2 × item,).
    """

    def __init__(self, population: Population, q: Tensor, sharpness: Tensor | None = None) -> None:
        self.sharpness = sharpness
        self._priors = priors(population, q)
        self._transforms = {name: biject_to(prior.support) for name, prior in self._priors.items()}
        if sharpness is not None:
            for name, part in zip(("slip", "guess_share"), sharpness.chunk(2), strict=True):
                self._transforms[name] = IndependentTransform(SoftClip(part), 1)
        shapes = {name: prior.event_shape for name, prior in self._priors.items()}
        self._natural_sizes = [shape[0] for shape in shapes.values()]
        self._sizes = [self._transforms[name].inverse_shape(shape)[0] for name, shape in shapes.items()]
        self.size = sum(self._sizes)  # of the unconstrained vector

    def sites(self, unconstrained: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """Each site's value, and the log Jacobian (...) of the map to it."""
        sites = {}
        for name, part in self._named(unconstrained, self._sizes).items():
            value = self._transforms[name](part)
            sites[name] = value, self._transforms[name].log_abs_det_jacobian(part, value)
        return sites

    def unconstrained(self, sites: Values) -> Tensor:
        return torch.cat([transform.inv(sites[name]) for name, transform in self._transforms.items()], -1)

    def natural(self, unconstrained: Tensor) -> Tensor:
        parts = self._named(unconstrained, self._sizes)
        return Parameters.from_sites({name: self._transforms[name](part) for name, part in parts.items()}).flatten()

    def population(self, own: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """From the population's unconstrained values alone: its parameters, and their log prior on that scale."""
        values, log_prior = {}, own.new_zeros(())
        for name, part in zip(list(self._priors)[2:], own.split(self._sizes[2:], -1), strict=True):
            values[name] = value = self._transforms[name](part)
            log_jacobian = self._transforms[name].log_abs_det_jacobian(part, value)
            log_prior = log_prior + self._priors[name].log_prob(value) + log_jacobian
        return values, log_prior

    def position(self, natural: Tensor) -> Tensor:
        """The inverse of `natural`."""
        parameters = self.split(natural)
        share = parameters.guess / (1 - parameters.slip)
        return self.unconstrained({"slip": parameters.slip, "guess_share": share, **parameters.population})

    def natural_and_log_prior(self, unconstrained: Tensor) -> tuple[Tensor, Tensor]:
        """Natural values, and the prior's log density on the unconstrained scale."""
        sites = self.sites(unconstrained)
        terms = [self._priors[name].log_prob(value) + shift for name, (value, shift) in sites.items()]
        natural = Parameters.from_sites({name: value for name, (value, _) in sites.items()}).flatten()
        return natural, torch.stack(terms).sum(0)

    def split(self, natural: Tensor) -> Parameters:
        parts = self._named(natural, self._natural_sizes)
        return Parameters(parts.pop("slip"), parts.pop("guess_share"), parts)

    def _named(self, flat: Tensor, sizes: list[int]) -> dict[str, Tensor]:
        return dict(zip(self._priors, flat.split(sizes, -1), strict=True))
