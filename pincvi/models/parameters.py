"""The global parameters: their priors, and their place in one flat vector.

They have two scales. *Constrained* values are slip, guess and the population's parameters, in that order.
*Unconstrained* values are the real numbers behind the Pyro sites, in the same order; shares that sum to
one have one fewer.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor
from torch.distributions import IndependentTransform, SigmoidTransform, biject_to
from torch.nn.functional import pad

from pincvi.models.items.priors import ItemPriors
from pincvi.models.populations.base import Values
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
        """Constrained values, (..., parameter)."""
        return torch.cat([self.slip, self.guess, *self.population.values()], -1)


def by_item(flat: Tensor) -> Tensor:
    """(2 × item, ...) -> (item, slip or guess, ...)."""
    return flat.unflatten(0, (2, len(flat) // 2)).transpose(0, 1)


def times_blocks(blocks: Tensor, columns: Tensor) -> Tensor:
    """The product of a matrix that has one block (item, 2, 2) for each item, and `columns` (2 × item, column)."""
    return (blocks @ by_item(columns)).transpose(0, 1).flatten(0, 1)


class Layout:
    """Moves between flat vectors (..., parameter) and named parameters.

    The item sites are on the logit scale, or on that of `SoftClip` given its `sharpness` (2 × item,).

    `held` (2 × item,) has the slips and guesses that are not estimated, and NaN for the rest. Their unconstrained
    values keep their places, as standard normals that nothing depends on.
    """

    def __init__(
        self,
        item_priors: ItemPriors,
        ones: Tensor,
        population: Mapping[str, TorchDistribution],
        held: Tensor | None = None,
        sharpness: Tensor | None = None,
    ) -> None:
        self._arguments = item_priors, ones, population, held
        self.items, self.device, self.held, self.sharpness = len(ones), ones.device, held, sharpness
        self._item_priors = item_priors
        self._priors = {**item_priors.sites(ones), **population}
        self._transforms = {name: biject_to(prior.support) for name, prior in self._priors.items()}
        if sharpness is not None:
            for name, part in zip(("slip", "guess_share"), sharpness.chunk(2), strict=True):
                self._transforms[name] = IndependentTransform(SoftClip(part), 1)
        shapes = {name: prior.event_shape for name, prior in self._priors.items()}
        self._constrained_sizes = [shape[0] for shape in shapes.values()]
        self._sizes = [self._transforms[name].inverse_shape(shape)[0] for name, shape in shapes.items()]
        self.size, self.constrained_size = sum(self._sizes), sum(self._constrained_sizes)
        self.estimates_population = bool(population)
        self.bounded = torch.arange(2 * self.items, device=self.device)  # the coordinates that `sharpness` is of

    def sharpened(self, sharpness: Tensor | None) -> "Layout":
        return Layout(*self._arguments, sharpness)

    def resharpened(self, logits: Tensor) -> Tensor:
        """Unconstrained values of this layout, from those of the same one with no sharpness."""
        assert self.sharpness is not None
        bent = SoftClip(self.sharpness).inv(SigmoidTransform()(logits[..., self.bounded]))
        return self._free(logits.index_copy(-1, self.bounded, bent))

    def sites(self, unconstrained: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """Each site's value, and the log Jacobian (...) of the map to it."""
        sites = {}
        for name, part in self._named(self._free(unconstrained), self._sizes).items():
            value = self._transforms[name](part)
            sites[name] = value, self._transforms[name].log_abs_det_jacobian(part, value)
        return sites

    def from_sites(self, sites: Values) -> Tensor:
        return self._free(torch.cat([each.inv(sites[name]) for name, each in self._transforms.items()], -1))

    def constrained(self, unconstrained: Tensor) -> Tensor:
        parts = self._named(unconstrained, self._sizes)
        return self.holding(
            Parameters.from_sites({name: self._transforms[name](parts[name]) for name in parts}).flatten()
        )

    def population(self, own: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """From the population's unconstrained values alone: its parameters, and their log prior on that scale."""
        values, log_prior = {}, own.new_zeros(())
        for name, part in zip(list(self._priors)[2:], own.split(self._sizes[2:], -1), strict=True):
            values[name] = value = self._transforms[name](part)
            log_jacobian = self._transforms[name].log_abs_det_jacobian(part, value)
            log_prior = log_prior + self._priors[name].log_prob(value) + log_jacobian
        return values, log_prior

    def item_jacobian(self, unconstrained: Tensor) -> Tensor:
        """(item, slip or guess, unconstrained coordinate)."""
        with torch.enable_grad():
            free, items = unconstrained.detach().requires_grad_(), slice(2 * self.items)
            sums = by_item(self.constrained(free)[items]).sum(0)
            rows = [torch.autograd.grad(each, free, retain_graph=True)[0][items] for each in sums]
        return torch.stack(list(map(by_item, rows)), 1)

    def tangents(self, unconstrained: Tensor, directions: Tensor) -> Tensor:
        """The changes in the constrained values along unconstrained `directions` (parameter, direction)."""
        items, own = directions.tensor_split([2 * self.items])
        if len(own):
            jacobian = torch.func.jacrev(lambda at: self.population(at)[0])(unconstrained[2 * self.items :])
            own = torch.cat(list(jacobian.values())) @ own
        return torch.cat([times_blocks(self.item_jacobian(unconstrained), items), own])

    def unconstrained(self, constrained: Tensor) -> Tensor:
        """The inverse of `constrained`."""
        parameters = self.split(constrained)
        share = parameters.guess / (1 - parameters.slip)
        return self.from_sites({"slip": parameters.slip, "guess_share": share, **parameters.population})

    def constrained_and_log_prior(self, unconstrained: Tensor) -> tuple[Tensor, Tensor]:
        """Constrained values, and the prior's log density on the unconstrained scale."""
        sites = self.sites(unconstrained)
        terms = [self._priors[name].log_prob(value) + shift for name, (value, shift) in sites.items()]
        parameters = Parameters.from_sites({name: value for name, (value, _) in sites.items()})
        if self._item_priors.guess is not None:
            terms.append(self._item_priors.log_factors(parameters.slip, parameters.guess).sum(-1))
        if self.held is not None:
            terms.append((unconstrained - self._free(unconstrained)).square().sum(-1) / -2)
        return self.holding(parameters.flatten()), torch.stack(terms).sum(0)

    def split(self, constrained: Tensor) -> Parameters:
        parts = self._named(constrained, self._constrained_sizes)
        return Parameters(parts.pop("slip"), parts.pop("guess_share"), parts)

    def _named(self, flat: Tensor, sizes: list[int]) -> dict[str, Tensor]:
        return dict(zip(self._priors, flat.split(sizes, -1), strict=True))

    def _free(self, unconstrained: Tensor) -> Tensor:
        """With zeros in the places of held values."""
        if self.held is None:
            return unconstrained
        return unconstrained.masked_fill(pad(~self.held.isnan(), (0, self.size - len(self.held))), 0)

    def holding(self, constrained: Tensor) -> Tensor:
        """With the held values in their places."""
        if self.held is None:
            return constrained
        held = pad(self.held, (0, self.constrained_size - len(self.held)), value=torch.nan)
        return torch.where(held.isnan(), constrained, held)
