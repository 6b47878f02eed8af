"""What every population of mastery provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyro
import torch
from numpy.typing import NDArray
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor

Values = Mapping[str, Tensor]  # a population's parameters by name, each (..., attribute) or (..., profile)


@dataclass(frozen=True)
class Population(ABC):
    """How mastery is distributed over people. Subclasses are frozen dataclasses of their settings.

    A person has *latent* coordinates, which the population maps to mastery. Real ones have a guide that is a
    Beta over the logistic function of each. The last axis of every tensor here is the attribute or latent.
    """

    name: ClassVar[str]  # of the model, in commands and saved files
    site: ClassVar[str]  # the person's sample site in the Pyro program
    traits: ClassVar[tuple[str, ...]] = ()  # what a person is scored on besides mastery
    ranges: ClassVar[str] = ""  # tells a user which parameter values are possible
    binary: ClassVar[bool] = False  # whether the latent coordinates are a profile of 0s and 1s

    def latent_size(self, attributes: int) -> int:
        return len(self.traits) or attributes

    def check(self, attributes: int) -> None:  # noqa: B027 (most populations take any number)
        """Raises an `InputError` if there are too many attributes."""

    def labels(self, attributes: Sequence[str]) -> tuple[str, list[str]]:
        """What the entries of each parameter belong to, and their names."""
        return "attribute", list(attributes)

    # The definition, in Pyro's terms.

    def priors(self, ones: Tensor) -> dict[str, TorchDistribution]:
        """Priors of the vectors to estimate. `ones` (attribute,) gives their type and device."""
        return {}

    @abstractmethod
    def distribution(self, values: Values, ones: Tensor) -> TorchDistribution:
        """The distribution of one person's site; `ones` is as in `priors`."""

    @abstractmethod
    def guide(self, a: Tensor, b: Tensor) -> TorchDistribution:
        """The distribution of the site, given the encoder's Beta(a, b) for each latent coordinate."""

    @abstractmethod
    def mastery(self, site: Tensor, values: Values) -> Tensor:
        """Mastery at a value of the site."""

    def model_person(self, values: Values, ones: Tensor) -> Tensor:
        """The Pyro model's statements for a person. Returns their mastery."""
        return self.mastery(pyro.sample(self.site, self.distribution(values, ones)), values)

    def guide_person(self, a: Tensor, b: Tensor, attributes: int) -> None:
        """The Pyro guide's statements for a person, from all the encoder's Betas."""
        latent = slice(-self.latent_size(attributes), None)
        pyro.sample(self.site, self.guide(a[..., latent], b[..., latent]))

    # The same population in latent coordinates, for integration.

    @abstractmethod
    def evaluate(self, latent: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        """Log mastery (..., attribute) and the log density (...) at `latent`."""

    def trait_moments(self, latent: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        """Each trait's mean and mean square (..., trait) at `latent`."""
        traits = latent[..., : len(self.traits)]
        return traits, traits.square()

    @abstractmethod
    def grid_shape(self, q: Tensor, level: int) -> tuple[int, ...]:
        """Nodes per latent coordinate. Higher levels are finer, unless level 0 is already exact."""

    @abstractmethod
    def grid(self, shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
        """Nodes (node, latent) and log volumes (node,) that integrate this density times a likelihood."""

    @abstractmethod
    def moments(self, draws: Values, ones: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and SD of each mastery, then of each trait, pooled over `draws` (draw, ·)."""

    @abstractmethod
    def sample(self, values: Values, people: int, ones: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Log mastery (person, attribute) and traits (person, trait) of new people."""

    def example(self, attributes: int) -> dict[str, NDArray[np.float64]]:
        """Parameter values to simulate from when the user gives none."""
        return {}
