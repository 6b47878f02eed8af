"""The family that the guide of a traced program comes from."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pincvi.models.populations.families import Family, Values
from pincvi.numerics import beta
from pincvi.numerics.particles import LOGISTIC_SCALE, BasePoints

_APART = 0.4  # in log a and in log b: how far the components start on either side of a uniform


class BetaMixture(Family):
    """A mixture of two sets of independent Betas, over the logistic function of each coordinate.

    Under a mixture population a person's posterior has several modes, and a single set of Betas settles on one of them.
    Every base point is placed by both components, whatever their weights, and counts by the balance heuristic (Veach
    and Guibas, 1995). `a` and `b` hold each component's coordinates in turn, and then an entry for its weight.
    """

    moving, components = False, 2

    def size(self, latent_size: int) -> int:
        return self.components * (latent_size + 1)

    def summary(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        mean, sd = beta.logit_moments(*self._parameters(a, b)[:2])
        return mean.transpose(0, 1), sd.transpose(0, 1)

    def place(self, points: BasePoints, summary: tuple[Tensor, Tensor], values: Values) -> tuple[Tensor, Tensor]:
        mean, sd = (each.permute(2, 1, 0).contiguous()[:, None] for each in summary)  # (latent, 1, component, person)
        latent = torch.addcmul(mean, sd, points.offsets[:, :, None])
        log_sd, others = sd.log().sum(0), (latent - mean.flip(2)) / sd.flip(2)
        own = _log_logistic(points.offsets)[:, None] - log_sd
        log_volume = points.log_volume[:, None] + log_sd + logsigmoid(own - _log_logistic(others) + log_sd.flip(1))
        return latent.flatten(1, 2).permute(1, 2, 0), log_volume.flatten(0, 1)

    def sample(self, a: Tensor, b: Tensor, values: Values, count: int) -> Tensor:
        a, b, log_weights = self._parameters(a, b)
        first = torch.rand(count, a.shape[1], 1, dtype=a.dtype, device=a.device) < log_weights[0, :, None].exp()
        draws = beta.sample_logit(a, b, count)
        return torch.where(first, draws[:, 0], draws[:, 1])

    def log_density(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        return self._log_joint(latent, a, b).logsumexp(0)

    def statistics(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        """Each component's, times its responsibility. They span the family near this member of it."""
        own = torch.cat([logsigmoid(latent), logsigmoid(-latent), torch.ones_like(latent[..., :1])], -1)
        return torch.cat((self._log_joint(latent, a, b).softmax(0)[..., None] * own).unbind(0), -1)

    def _log_joint(self, latent: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """(component, node, person)."""
        a, b, log_weights = self._parameters(a, b)
        return beta.logit_log_density(latent, a[:, None], b[:, None]).sum(-1) + log_weights[:, None]

    def _parameters(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The a and b (component, person, latent), and the log weights (component, person)."""
        a, b = (each.unflatten(1, (self.components, -1)).transpose(0, 1) for each in (a, b))
        apart = a.new_tensor([-_APART, _APART]).exp()[:, None, None]
        return a[..., :-1] * apart, b[..., :-1] / apart, a[..., -1].log().log_softmax(0)


def _log_logistic(offsets: Tensor) -> Tensor:
    """The log density of base points (latent, ...), up to a constant."""
    distance = offsets.abs() / LOGISTIC_SCALE
    return (2 * logsigmoid(distance) - distance).sum(0)
