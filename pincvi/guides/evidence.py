"""A guide for a normal population that needs no training."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.messages import MessagePassing
from pincvi.guides.perceptron import BuiltIn
from pincvi.models.populations.base import Values
from pincvi.models.populations.families import TiltedNormal
from pincvi.models.populations.independent_beta import IndependentBeta
from pincvi.models.program import Program
from pincvi.numerics import beta, normals
from pincvi.numerics.answers import Answers
from pincvi.numerics.nodes import chunk_length

_NODES, _REACH = 7, 6.0  # of the trapezoid rule in arcsinh(SDs / 2), and the SDs that it spans to each side
# A Beta falls to 0 where a likelihood only levels off, so it is read no nearer to 0 or 1 than this over a + b.
# From 0.1 to 0.6 that gave the same effects. Without it they were 9% too small where the probits have an SD of 2.5.
_EDGE = 0.3


class _Sittings(BuiltIn):
    """Belief propagation under uniform mastery, sitting after sitting. Its Betas then stand for the likelihood."""

    def __init__(self, sittings: Sequence[tuple[Program, Tensor]]) -> None:
        super().__init__()
        self._sittings = [MessagePassing(program.of(IndependentBeta()), items) for program, items in sittings]

    def forward(self, signs: Tensor) -> Tensor:
        parts = signs.split([each.program.items for each in self._sittings], 1)
        outputs = (each(part.contiguous()) for each, part in zip(self._sittings, parts, strict=True))
        return torch.cat([each.unflatten(1, (2, -1)) for each in outputs], 2).flatten(1)


class Evidence(Encoder):
    """It says what the answers add to a `TiltedNormal`, once it is `under` a population's values.

    For each probit it takes one step of expectation propagation (Minka, 2001), from the person's own prior. Each of the
    `sittings` is a program, and the constrained parameters of its items.
    """

    def __init__(self, program: Program, sittings: Sequence[tuple[Program, Tensor]]) -> None:
        super().__init__(program, _Sittings(sittings))
        self._prior: tuple[Tensor, Tensor] | None = None  # each probit's mean and variance

    def under(self, program: Program, values: Values) -> "Evidence":
        assert isinstance(self.family, TiltedNormal)
        other, (location, root) = copy.copy(self), self.family.normal(values)
        other._prior = location.float(), root.square().sum(-1).float()
        return other

    @torch.no_grad()
    def proposal(self, signs: Tensor | Answers, shifts: Tensor | None = None) -> tuple[Tensor, Tensor]:
        assert self._prior is not None
        location, variance = self._prior[0].expand(len(signs), -1), self._prior[1].reshape(-1, 1)
        length = chunk_length(2 * _NODES * self.latent_size, signs.device)
        chunks = (each.split(length) for each in (*self(signs), location if shifts is None else location + shifts))
        parts = [self._step(a, b, mean, variance) for a, b, mean in zip(*chunks, strict=True)]
        pull, precision = (torch.cat(part, 1).T for part in zip(*parts, strict=True))
        return pull, precision

    def _step(self, a: Tensor, b: Tensor, location: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """From (person, latent) to (latent, person), along which the arithmetic is quicker."""
        a, b, location = (each.T.contiguous() for each in (a, b, location))
        # Uniform mastery has standard normal probits, so the Beta less those says roughly where to put the nodes.
        mean, sd = normals.of_probits(*beta.moments(a, b))
        added = (sd.square().reciprocal() - 1).relu()
        spread = (1 / variance + added).reciprocal()
        steps = torch.linspace(-1, 1, _NODES, dtype=a.dtype, device=a.device)[:, None, None] * math.asinh(_REACH / 2)
        z = torch.addcmul(spread * (mean * (1 + added) + location / variance), spread.sqrt(), 2 * steps.sinh())
        edge = _EDGE / (a + b)
        mastery = torch.addcmul(edge, 0.5 - edge, (z / -math.sqrt(2)).erfc_())
        log_weights = torch.addcmul(steps.cosh().log(), a - 1, mastery.log()).addcmul_(b - 1, (1 - mastery).log_())
        weights = log_weights.addcmul_((z - location).square_(), -0.5 / variance).softmax(0)
        mean = (weights * z).sum(0)
        added = (1 / (weights * (z - mean).square()).sum(0) - 1 / variance).minimum(a + b - 2).relu()
        # A likelihood levels off, so its posterior has the prior's tail. Few dimensions can afford to cover more of it.
        added *= self.latent_size / (self.latent_size + 2)
        return mean * (1 / variance + added) - location / variance, added
