"""A map from the real line to (0, 1) that is straight in the middle and exponential at the ends."""

import torch
from torch import Tensor
from torch.distributions import Transform, constraints
from torch.nn.functional import logsigmoid, softplus


class SoftClip(Transform):
    """x = (softplus(z) − softplus(z − w)) / w, which bends only within about 1/w of 0 and of 1.

    As the sharpness w falls to 0 this becomes the logistic function. With 1/w near a probability's posterior
    SD, both a normal posterior well inside the interval and an exponential one against its end become nearly
    normal in z. On the logit scale the first is skewed whenever it comes within a few SDs of an end.
    """

    domain = constraints.real
    codomain = constraints.unit_interval
    bijective = True

    def __init__(self, sharpness: Tensor) -> None:
        super().__init__()
        self.sharpness = sharpness

    def _call(self, x: Tensor) -> Tensor:
        w, limits = self.sharpness, torch.finfo(x.dtype)
        return ((softplus(x, threshold=40) - softplus(x - w, threshold=40)) / w).clamp(limits.tiny, 1 - limits.eps)

    def _inverse(self, y: Tensor) -> Tensor:
        w = self.sharpness
        return w * y + ((-w * y).expm1() / (w * (y - 1)).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        w = self.sharpness
        return logsigmoid(x) + logsigmoid(w - x) + (-(-w).expm1() / w).log()

    def logit(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logit of the image of `x`, and the log slope of that map."""
        y = self(x)
        log_y, log_rest = y.log(), self(self.sharpness - x).log()  # the map is symmetric, which keeps 1 − y precise
        return log_y - log_rest, self.log_abs_det_jacobian(x, y) - log_y - log_rest
