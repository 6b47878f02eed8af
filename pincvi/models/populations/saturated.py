"""The population of DINA."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from numpy.typing import NDArray
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor

from pincvi.models.populations.base import Values
from pincvi.models.populations.binary import BinaryPopulation, log_mastery_of, profile_numbers, profiles


@dataclass(frozen=True)
class Saturated(BinaryPopulation):
    """In the population of "dina", mastery is binary, and each profile of attributes has its own share of the people.

    A fit estimates the ``share`` of all 2^K profiles of K attributes, under a Dirichlet(1) prior, so K is at most 10.
    It takes no arguments.

    Examples:
        >>> pincvi.Model(population=pincvi.Saturated()).name
        'dina'
    """

    name: ClassVar[str] = "dina"
    ranges: ClassVar[str] = "Give each profile a share of 0 or more, and make the shares sum to 1."
    most_attributes: ClassVar[int] = 10  # the shares' posterior covariance is dense

    def labels(self, parameter: str, attributes: Sequence[str]) -> tuple[str, list[tuple[str, ...]]]:
        """A profile is named by what it has mastered, whatever the order of the Q-matrix's columns."""
        every = product((False, True), repeat=len(attributes))
        return "profile", [("+".join(sorted(compress(attributes, mastered))) or "(none)",) for mastered in every]

    def priors(self, ones: Tensor) -> dict[str, TorchDistribution]:
        return {"share": dist.Dirichlet(ones.new_ones(2 ** len(ones)), validate_args=False)}

    def distribution(self, values: Values, ones: Tensor) -> TorchDistribution:
        return dist.Categorical(values["share"])

    def mastery(self, site: Tensor, values: Values) -> Tensor:
        share = values["share"]
        return profiles(share.shape[-1].bit_length() - 1, share)[site]

    def evaluate(self, latent: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        # The shares are not renormalised, which keeps the log-likelihood concave in them.
        numbers = profile_numbers(latent)[..., None]
        share = values["share"].clamp(min=1e-15)
        shape = torch.broadcast_tensors(numbers[..., 0], share[..., 0])[0].shape
        return log_mastery_of(latent), share.expand(*shape, -1).gather(-1, numbers.expand(*shape, 1))[..., 0].log()

    def sample(self, values: Values, people: int, ones: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        share = values["share"].cpu().numpy()
        numbers = torch.as_tensor(rng.choice(len(share), people, p=share / share.sum()), device=ones.device)
        return log_mastery_of(self.mastery(numbers, values)), ones.new_empty(people, 0)

    def example(self, attributes: int) -> dict[str, NDArray[np.float64]]:
        return {"share": np.full(2**attributes, 0.5**attributes)}
