"""What every population of mastery provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor

Values = Mapping[str, Tensor]  # a population's parameters by name, each (..., attribute)


@dataclass(frozen=True)
class Population(ABC):
    """How mastery is distributed over people. Subclasses are frozen dataclasses of their settings.

    A person has real *latent* coordinates, which the population maps to mastery. Their guide is a Beta over
    the logistic function of each coordinate. The last axis of every tensor here is the attribute or latent.
    """

    name: ClassVar[str]  # of the model, in commands and saved files
    site: ClassVar[str]  # the person's sample site in the Pyro program
    # Names of the latent coordinates, which are then scored too. Empty when they are just logit mastery.
    traits: ClassVar[tuple[str, ...]] = ()

    def latent_size(self, attributes: int) -> int:
        return len(self.traits) or attributes

    # The definition, in Pyro's terms.

    def priors(self, ones: Tensor) -> dict[str, TorchDistribution]:
        """Priors of the parameters to estimate, with the shape (attribute,), type and device of `ones`."""
        return {}

    @abstractmethod
    def distribution(self, values: Values, ones: Tensor) -> TorchDistribution:
        """The distribution of one person's site; `ones` is as in `priors`."""

    @abstractmethod
    def guide(self, a: Tensor, b: Tensor) -> TorchDistribution:
        """The distribution of the site when the logistic of each latent coordinate is Beta(a, b)."""

    @abstractmethod
    def mastery(self, site: Tensor, values: Values) -> Tensor:
        """Mastery at a value of the site."""

    # The same population in latent coordinates, for integration.

    @abstractmethod
    def evaluate(self, latent: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        """Log mastery (..., attribute) and the log density (...) at `latent`."""

    @abstractmethod
    def grid_shape(self, q: Tensor, level: int) -> tuple[int, ...]:
        """Nodes per latent coordinate. Higher levels are finer, unless level 0 is already exact."""

    @abstractmethod
    def grid(self, shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
        """Nodes (node, latent) and log volumes (node,) that integrate this density times a likelihood."""

    @abstractmethod
    def moments(self, draws: Values, ones: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and SD of each mastery, then of each trait, pooled over `draws` (draw, attribute)."""

    @abstractmethod
    def sample(self, people: int, attributes: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """Latent coordinates (person, latent)."""

    def example(self, attributes: int) -> dict[str, NDArray[np.float64]]:
        """Parameter values to simulate from when the user gives none."""
        return {}
