"""A guide for a normal population that needs no training."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.guides.messages import MessagePassing
from pincvi.guides.perceptron import BuiltIn
from pincvi.models.items.priors import ItemPriors
from pincvi.models.items.rules import Conjunctive
from pincvi.models.populations.base import Values
from pincvi.models.populations.families import TiltedNormal
from pincvi.models.populations.independent_beta import IndependentBeta
from pincvi.models.program import MIN_MASTERY, Program
from pincvi.numerics import beta, normals
from pincvi.numerics.answers import Answers
from pincvi.numerics.nodes import chunk_length

_NODES, _REACH = 7, 6.0  # of the trapezoid rule in arcsinh(SDs / 2), and the SDs that it spans to each side
# A Beta falls to 0 where a likelihood only levels off, so it is read no nearer to 0 or 1 than this over a + b.
# From 0.1 to 0.6 that gave the same effects. Without it they were 9% too small where the probits have an SD of 2.5.
_EDGE = 0.3


class UniformMessages(BuiltIn):
    """Belief propagation under uniform mastery, for the constrained parameters of a program's `items`.

    An item with a table sends each of its attributes the message of the first round, as if from an item of its own.
    """

    def __init__(self, program: Program, items: Tensor) -> None:
        super().__init__()
        self.items, self._columns, program = program.items, None, program.of(IndependentBeta())
        if program.corners:
            tabled = torch.isin(numbers := torch.arange(program.items, device=items.device), program.corners.item)
            item, attribute = (program.q * tabled[:, None]).nonzero().T
            single, parameters = torch.eye(program.attributes).to(items), program.layout.split(items)
            ends = torch.stack([(1 - single) / 2 + MIN_MASTERY, (1 + single) / 2]).log()
            low, high = program.probability(ends, parameters)[:, attribute, item]
            items = torch.cat([parameters.slip[~tabled], 1 - high, parameters.guess[~tabled], low])
            q, self._columns = torch.cat([program.q[~tabled], single[attribute]]), torch.cat([numbers[~tabled], item])
            program = Program(program.population, Conjunctive(), q, ItemPriors())
        self._messages = MessagePassing(program, items)

    def forward(self, signs: Tensor) -> Tensor:
        return self._messages(signs.contiguous() if self._columns is None else signs[:, self._columns])


class _Sittings(BuiltIn):
    """`UniformMessages`, sitting after sitting. Their Betas then stand for the likelihood."""

    def __init__(self, sittings: Sequence[tuple[Program, Tensor]]) -> None:
        super().__init__()
        self._sittings = [UniformMessages(program, items) for program, items in sittings]

    def forward(self, signs: Tensor) -> Tensor:
        parts = signs.split([each.items for each in self._sittings], 1)
        outputs = (each(part) for each, part in zip(self._sittings, parts, strict=True))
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
