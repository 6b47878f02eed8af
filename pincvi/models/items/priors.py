"""The prior of slip and guess."""

from dataclasses import dataclass

import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor

from pincvi.models.items import learned

_TRIES = 1024  # draws for each item, among which one is chosen
_EDGE = 1e-6


@dataclass(frozen=True)
class ItemPriors:
    """By default slip ~ Uniform(0, 1) and guess | slip ~ Uniform(0, 1 − slip).

    The latter is written as (1 − slip) × guess_share, since samplers and guides need supports that do not move. An
    item with its own prior on guess has the product of the two Betas, cut off where guess + slip reaches 1.
    A `learned` prior takes the place of all that.
    """

    slip: Tensor | None = None  # (2, item): the a and b of a Beta, or NaN for the default
    guess: Tensor | None = None
    learned: bool = False

    @property
    def given(self) -> bool:
        """Whether the user has given any Betas."""
        return self.slip is not None or self.guess is not None

    @property
    def has_factor(self) -> bool:
        return self.learned or self.guess is not None

    def of(self, items: list[int]) -> "ItemPriors":
        """Of `items` that are calibrated on their own, and so have no others to learn from."""
        slip, guess = (None if shapes is None else shapes[:, items] for shapes in (self.slip, self.guess))
        return ItemPriors(slip, guess)

    def sites(self, ones: Tensor) -> dict[str, TorchDistribution]:
        """`ones` (item,) gives their type and device."""
        uniform = dist.Uniform(0 * ones, ones, validate_args=False).to_event(1)
        return {"slip": uniform if self.slip is None else _beta(self.slip, ones).to_event(1), "guess_share": uniform}

    def log_factor(self, slip: Tensor, share: Tensor, free: Tensor | slice = slice(None)) -> Tensor:
        """What the sites leave out of the log density of the `free` items, up to a constant: (..., item) -> (...)."""
        if self.learned:
            sites = torch.stack(torch.broadcast_tensors(slip, share), -2)[..., free]
            below, above = sites.log(), (-sites).log1p()
            return learned.log_density(below - above) - (below + above).sum((-2, -1))
        if self.guess is None:
            return (0 * share).sum(-1)
        terms = _beta(self.guess, share).log_prob((1 - slip) * share) + (-slip).log1p()
        return terms.masked_fill(self.guess[0].isnan(), 0)[..., free].sum(-1)

    def sample(self, ones: Tensor) -> dict[str, Tensor]:
        """The sites' values, from torch's global generator."""
        if self.learned:
            return dict(zip(self.sites(ones), learned.sample(ones).sigmoid().clamp(_EDGE, 1 - _EDGE), strict=True))
        sites = self.sites(ones)
        if self.guess is None:
            return {name: prior.sample() for name, prior in sites.items()}
        tries = torch.Size([_TRIES])
        slip, share = (prior.sample(tries) for prior in sites.values())
        share = torch.where(self.guess[0].isnan(), share, _beta(self.guess, ones).sample(tries) / (1 - slip))
        first = (share < 1).byte().argmax(0, keepdim=True)
        return {"slip": slip.gather(0, first)[0], "guess_share": share.gather(0, first)[0].clamp(max=1)}


def _beta(shapes: Tensor, like: Tensor) -> dist.Beta:
    a, b = shapes.to(like).nan_to_num(1)
    return dist.Beta(a, b, validate_args=False)
