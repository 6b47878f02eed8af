"""Arithmetic on Beta distributions."""

import torch
from torch import Tensor
from torch.distributions import Gamma
from torch.nn.functional import logsigmoid

# A mastery closer than this to 0 or 1, or known more finely, has no Beta that float32 can hold.
RESOLUTION = 1e-6
_TERMS = 96  # of a series, over the distance of x from 0 or 1; good to 1e-4 for a + b up to 1,000
_MAX_TERMS = 2**13


def moments(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and SD of Beta(a, b)."""
    total = a + b
    return a / total, (a * b / (total + 1)).sqrt() / total


def feasible(mean: Tensor, sd: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest mean and SD that belong to a Beta with finite, positive parameters."""
    make_feasible(mean := mean.clone(), sd := sd.clone())
    return mean, sd


def make_feasible(mean: Tensor, sd: Tensor) -> None:
    """The same, in place."""
    widest = torch.rsub(mean.clamp_(RESOLUTION, 1 - RESOLUTION), 1).mul_(mean).sqrt_().mul_(1 - RESOLUTION)
    sd.clamp_(min=RESOLUTION).clamp_(max=widest)


def from_moments(mean: Tensor, sd: Tensor) -> tuple[Tensor, Tensor]:
    """The a and b of the Beta with a feasible mean and SD."""
    total = mean * (1 - mean) / sd.square() - 1
    return mean * total, (1 - mean) * total


def survival(x: float, a: Tensor, b: Tensor) -> Tensor:
    """P(Beta(a, b) > x), in operations that ONNX has.

    Both tails are hypergeometric series with one factor in common (DLMF 8.17.8), so no Gamma function is needed.
    """
    steps = torch.arange(min(int(_TERMS / min(x, 1 - x)), _MAX_TERMS), dtype=a.dtype, device=a.device)

    def log_series(x: float, a: Tensor, b: Tensor) -> Tensor:
        a, b = a[..., None], b[..., None]
        ratios = (x * (a + b + steps) / (a + 1 + steps)).log()
        return (ratios.cumsum(-1) - ratios - a.log()).logsumexp(-1)

    return (log_series(1 - x, b, a) - log_series(x, a, b)).sigmoid()


def logit_moments(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and SD of the logit of Beta(a, b): ψ(a) − ψ(b) and √(ψ′(a) + ψ′(b)).

    One step of the recurrence and the first asymptotic term, ψ(x) ≈ log(x + ½) − 1/x, stand in for ψ,
    which costs fifty logarithms. Both results are within 3% of the SD.
    """
    mean = ((a + 0.5) / (b + 0.5)).log() - 1 / a + 1 / b
    variance = 1 / (a + 0.5) + 1 / (b + 0.5) + 1 / a.square() + 1 / b.square()
    return mean, variance.sqrt()


def from_logit_moments(mean: Tensor, sd: Tensor) -> tuple[Tensor, Tensor]:
    """The a and b whose logit has about this mean and SD, by ψ(x) ≈ log(x − ½) and ψ′(x) ≈ 1/(x − ½)."""
    return 0.5 + (1 + mean.exp()) / sd.square(), 0.5 + (1 + (-mean).exp()) / sd.square()


def sample_logit(a: Tensor, b: Tensor, count: int) -> Tensor:
    """Reparameterized draws (count, ...) of the logit of Beta(a, b), from torch's global generator."""
    first, second = (Gamma(shape, 1.0, validate_args=False).rsample((count,)).log() for shape in (a, b))
    return first - second


def logit_log_density(logit: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The log density of the logit of Beta(a, b)."""
    return (a + b) * logsigmoid(logit) - b * logit - a.lgamma() - b.lgamma() + (a + b).lgamma()


def cross_entropy(a: Tensor, b: Tensor, mean_log: Tensor, mean_log_complement: Tensor) -> Tensor:
    """−E log Beta(u; a, b), given E log u and E log(1 − u)."""
    log_normaliser = a.lgamma() + b.lgamma() - (a + b).lgamma()
    return log_normaliser - (a - 1) * mean_log - (b - 1) * mean_log_complement
