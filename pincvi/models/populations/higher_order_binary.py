"""The population of HO-DINA."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from numpy.typing import NDArray
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor
from torch.nn.functional import softplus

from pincvi.models.populations.base import Values
from pincvi.models.populations.binary import BinaryPopulation, log_mastery_of, profiles
from pincvi.models.populations.higher_order import HigherOrder

_CHANCES = HigherOrder()  # its mastery is the chance of mastery here
_THETA_NODES = 97  # equally spaced: good to about 1e-5 for slopes up to 12


@dataclass(frozen=True)
class HigherOrderBinary(BinaryPopulation):
    """In the population of "ho-dina", mastery is binary, and one trait decides the chance of mastering each attribute.

    That chance is logistic(slope × θ − intercept), with one standard normal θ for each person. A fit estimates a
    ``slope`` and an ``intercept`` for each attribute, of which there may be at most 13. It takes no arguments.

    Answers depend on θ only through the profile, so θ is integrated once for each profile, not for each person.

    Examples:
        >>> pincvi.Model(population=pincvi.HigherOrderBinary()).name
        'ho-dina'
    """

    name: ClassVar[str] = "ho-dina"
    traits: ClassVar[tuple[str, ...]] = ("theta",)
    ranges: ClassVar[str] = _CHANCES.ranges
    most_attributes: ClassVar[int] = 13

    def priors(self, ones: Tensor) -> dict[str, TorchDistribution]:
        return _CHANCES.priors(ones)

    def distribution(self, values: Values, ones: Tensor) -> TorchDistribution:
        """Of the profile, given the person's θ among the `values`."""
        return dist.Categorical(logits=_CHANCES.logits(values["theta"], values) @ profiles(len(ones), ones).T)

    def mastery(self, site: Tensor, values: Values) -> Tensor:
        return profiles(values["slope"].shape[-1], values["slope"])[site]

    def model_person(self, values: Values, ones: Tensor) -> Tensor:
        theta = pyro.sample("theta", _CHANCES.distribution(values, ones))
        return super().model_person({**values, "theta": theta}, ones)

    def guide_person(self, a: Tensor, b: Tensor, values: Values, attributes: int) -> None:
        _CHANCES.guide_person(a, b, values, attributes)
        super().guide_person(a[..., :attributes], b[..., :attributes], values, attributes)

    def evaluate(self, latent: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        return log_mastery_of(latent), self._log_joint(latent, values)[1].logsumexp(-1)

    def trait_grid(self, device: torch.device) -> tuple[Tensor, Tensor]:
        return _CHANCES.grid((_THETA_NODES,), device)

    def trait_moments(self, latent: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        theta, log_joint = self._log_joint(latent, values)
        weights = log_joint.softmax(-1)
        return weights @ theta, weights @ theta.square()

    def sample(self, values: Values, people: int, ones: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        log_chance, theta = _CHANCES.sample(values, people, ones, rng)
        mastered = torch.as_tensor(rng.random(log_chance.shape), device=ones.device) < log_chance.exp()
        return log_mastery_of(mastered.to(ones)), theta

    def example(self, attributes: int) -> dict[str, NDArray[np.float64]]:
        return _CHANCES.example(attributes)

    @staticmethod
    def _log_joint(profile: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        """Nodes of θ (node, 1), and the log probability (..., node) of each together with the profile."""
        theta, log_volume = (each.to(profile) for each in _CHANCES.grid((_THETA_NODES,), profile.device))
        logits = _CHANCES.logits(theta, {name: value[..., None, :] for name, value in values.items()})
        base = (log_volume - theta[:, 0].square() / 2).log_softmax(0) - softplus(logits).sum(-1)
        slope, intercept = ((profile * values[name]).sum(-1, keepdim=True) for name in ("slope", "intercept"))
        return theta, base + slope * theta[:, 0] - intercept
