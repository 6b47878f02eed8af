"""What the populations of DINA models share: a person has mastered each attribute or has not."""

from dataclasses import dataclass
from typing import ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor

from pincvi.errors import InputError
from pincvi.models.populations.base import Population, Values

LOG_ZERO = -800.0  # its exponential is 0, yet unlike −∞ it can be multiplied by a 0 of the Q-matrix


def profiles(attributes: int, like: Tensor) -> Tensor:
    """Every profile (2^attribute, attribute), counting in binary from 0…0, with the type and device of `like`."""
    numbers = torch.arange(2**attributes, device=like.device)
    return (numbers[:, None] // _place_values(attributes, like.device) % 2).to(like.dtype)


def profile_numbers(profile: Tensor) -> Tensor:
    """The rows of `profiles`: (..., attribute) -> (...)."""
    return (profile.long() * _place_values(profile.shape[-1], profile.device)).sum(-1)


def log_mastery_of(profile: Tensor) -> Tensor:
    return LOG_ZERO * (1 - profile)


def _place_values(attributes: int, device: torch.device) -> Tensor:
    return 2 ** torch.arange(attributes - 1, -1, -1, device=device)


@dataclass(frozen=True)
class BinaryPopulation(Population):
    """The latent coordinates are the profile, and the grid is all of them. The Pyro site is the profile's number.

    The population's parameters move only the profiles' shares, never an answer's chance within a profile.
    """

    site: ClassVar[str] = "profile"
    binary: ClassVar[bool] = True
    most_attributes: ClassVar[int]

    def latent_size(self, attributes: int) -> int:
        return attributes

    def check(self, attributes: int) -> None:
        if attributes > self.most_attributes:
            raise InputError(
                f"{self.name} sums over every profile, so it takes at most {self.most_attributes} attributes, and the "
                f"Q-matrix has {attributes}. Merge attributes, or choose a model that takes more, such as ho-pinc."
            )

    def guide(self, a: Tensor, b: Tensor, values: Values) -> TorchDistribution:
        """Each attribute is mastered, independently, with its Beta's mean for a chance."""
        return dist.Categorical(logits=(a / b).log() @ profiles(a.shape[-1], a).T)

    def grid_shape(self, q: Tensor, level: int) -> tuple[int, ...]:
        return (2,) * q.shape[1]

    def grid(self, shape: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
        log_volume = torch.zeros(2 ** len(shape), dtype=torch.float64, device=device)
        return profiles(len(shape), log_volume), log_volume

    def powers(self, draws: Values, ones: Tensor) -> tuple[Tensor, Tensor]:
        every = profiles(len(ones), ones)
        shares = self.evaluate(every[None], {name: value[:, None] for name, value in draws.items()})[1].exp()
        return shares @ every, shares @ every
