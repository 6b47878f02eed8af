"""Correlation matrices as vectors (..., pair), in the order (1, 0), (2, 0), (2, 1), (3, 0), …."""

import math
from typing import Any, ClassVar

import torch
from pyro.distributions.torch_distribution import TorchDistribution
from torch import Tensor
from torch.distributions import Beta, Transform, biject_to, constraints
from torch.nn.functional import pad, softplus

_SHRINKAGE = 1e-5  # towards the identity: it keeps a matrix positive definite when rounded to float32
_NO_SHAPE = torch.Size()


def matrix(pairs: Tensor) -> Tensor:
    lower = _lower(pairs)
    return lower + lower.mT + torch.eye(lower.shape[-1], dtype=pairs.dtype, device=pairs.device)


def root(pairs: Tensor) -> Tensor:
    """The lower Cholesky factor."""
    return torch.linalg.cholesky_ex(matrix(pairs.double() * (1 - _SHRINKAGE)))[0].to(pairs.dtype)


def pairs_of(square: Tensor) -> Tensor:
    rows, columns = torch.tril_indices(square.shape[-1], square.shape[-1], -1, device=square.device)
    return square[..., rows, columns]


def _size(pairs: Tensor) -> int:
    return (1 + math.isqrt(1 + 8 * pairs.shape[-1])) // 2


def _lower(pairs: Tensor) -> Tensor:
    steps = torch.arange(_size(pairs), device=pairs.device)
    places = torch.where(steps[:, None] > steps, (steps * (steps - 1) // 2)[:, None] + steps + 1, 0)
    return pad(pairs, (1, 0))[..., places]


def _powers(pairs: Tensor) -> Tensor:
    """Under a uniform matrix each partial correlation r is independent, with density ∝ (1 − r²)^(power − 1)."""
    size = _size(pairs)
    return (size - torch.tril_indices(size, size, -1, device=pairs.device)[1]).to(pairs.dtype) / 2


def _log_sech(x: Tensor) -> Tensor:
    return math.log(2) - x - softplus(-2 * x)


class _Correlations(constraints.Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return torch.linalg.eigvalsh(matrix(value.double()))[..., 0] > -_SHRINKAGE / 2


class _FromPartials(Transform):
    """From the inverse tanh of each pair's correlation given the coordinates before both."""

    domain = constraints.real_vector
    codomain = _Correlations()
    bijective = True

    def _call(self, x: Tensor) -> Tensor:
        shrinking = _lower(_log_sech(x))
        left = (shrinking.cumsum(-1) - shrinking).exp()  # of each row's length, before each column
        factor = (_lower(x.tanh()) + torch.eye(_size(x), dtype=x.dtype, device=x.device)) * left
        return pairs_of(factor @ factor.mT)

    def _inverse(self, y: Tensor) -> Tensor:
        factor = torch.linalg.cholesky(matrix(y * (1 - 1e-12)))
        left = factor.square().flip(-1).cumsum(-1).flip(-1)
        return (pairs_of(factor) * pairs_of(left).rsqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (2 * _powers(x) * _log_sech(x)).sum(-1)


biject_to.register(_Correlations, lambda constraint: _FromPartials())


class UniformCorrelations(TorchDistribution):
    """LKJ(1): every correlation matrix is as likely as any other. `zeros` (pair,) gives the size, type and device."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = _Correlations()

    def __init__(self, zeros: Tensor) -> None:
        super().__init__(_NO_SHAPE, zeros.shape, validate_args=False)
        self._powers = powers = _powers(zeros)
        self._log_volume = (powers.lgamma() - (powers + 0.5).lgamma() + math.log(math.pi) / 2).sum()

    def log_prob(self, value: Tensor) -> Tensor:
        return 0 * value.sum(-1) - self._log_volume

    def sample(self, sample_shape: Any = _NO_SHAPE) -> Tensor:
        return _FromPartials()(Beta(self._powers, self._powers).sample(sample_shape).logit() / 2)
