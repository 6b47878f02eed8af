"""A prior that pools a parameter over the attributes."""

import math
from typing import Any, ClassVar

import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor
from torch.distributions import biject_to, constraints

_NO_SHAPE = torch.Size()


class Exchangeable(TorchDistribution):
    """Unconstrained, the entries in each row of `mean` (row, entry) share one normal term, and each has one of its own.

    `common` and `own` are the SDs of those terms. A value has the rows one after another, and lies in `entries`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, mean: Tensor, common: float, own: float, entries: Any = constraints.real) -> None:
        super().__init__(_NO_SHAPE, torch.Size([mean.numel()]), validate_args=False)
        self._mean, self._common, self._own, self._support = mean, common, own, constraints.independent(entries, 1)

    @property
    def support(self) -> Any:
        return self._support

    @property
    def median(self) -> Tensor:
        return biject_to(self._support)(self._mean.flatten())

    def log_prob(self, value: Tensor) -> Tensor:
        (rows, size), transform = self._mean.shape, biject_to(self._support)
        free, together = transform.inv(value), self._own**2 + size * self._common**2
        apart = free.unflatten(-1, self._mean.shape) - self._mean
        squares = apart.square().sum((-1, -2)) - apart.sum(-1).square().sum(-1) * (self._common**2 / together)
        log_volume = size * math.log(2 * math.pi * self._own**2) + math.log(together / self._own**2)
        return (squares / self._own**2 + rows * log_volume) / -2 - transform.log_abs_det_jacobian(free, value)

    def sample(self, sample_shape: Any = _NO_SHAPE) -> Tensor:
        common, own = (torch.randn_like(each.expand(*sample_shape, -1, -1)) for each in (self._mean[:, :1], self._mean))
        return biject_to(self._support)((self._mean + self._common * common + self._own * own).flatten(-2))
