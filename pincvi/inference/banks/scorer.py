"""Scoring people from a calibrated item bank."""

from dataclasses import dataclass
from functools import cached_property, reduce

import torch
from torch import Tensor

from pincvi.data.signs import Signs, as_sparse
from pincvi.guides.encoder import BuiltIn
from pincvi.guides.messages import MessagePassing
from pincvi.inference.banks.correction import Corrected
from pincvi.inference.grid import ExactPosterior, Shape, Table
from pincvi.inference.scorer import Integration, Scorer
from pincvi.models.program import Program
from pincvi.numerics import beta
from pincvi.numerics.answers import Answers


@dataclass(frozen=True)
class BankScorer(Scorer):
    """Its one draw is the posterior mean.

    An answer's chance is linear in its item's parameters, so where items are independent, their means stand in for
    them exactly.
    """

    trust: float = 1.0  # as in `Corrected`
    spread: Tensor | None = None  # (draw, ·): of the population's natural parameters, where it has any

    def take(self, signs: Signs) -> Answers:
        return Answers.from_csr(as_sparse(signs), self.program.device)

    def __call__(self, signs: Tensor | Answers, method: str, cuts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return super().__call__(Answers.of(signs), method, cuts)

    @cached_property
    def exact(self) -> ExactPosterior:
        return _AlongRidges(self.program, self.grid, self.draws, self.spread)

    @cached_property
    def _refined(self) -> Integration:
        assert self.points is not None
        assert isinstance(self.encoder.network, MessagePassing)
        return Corrected(self.encoder.network, self.points, self.trust)


class _AlongRidges(ExactPosterior):
    """A draw of the population's parameters leaves the items' curves where they are, and moves only mastery."""

    def __init__(self, program: Program, shape: Shape, centre: Tensor, spread: Tensor | None) -> None:
        self._spread = spread
        super().__init__(program, shape, centre)

    def tabulate(self, draws: Tensor) -> tuple[Table, Tensor]:
        if self._spread is None:
            return super().tabulate(draws)
        items = draws[:, : 2 * self.grid.program.items]
        powers = reduce(torch.add, (self.grid.powers(torch.cat([items, own[None]], 1)) for own in self._spread))
        return self.grid.table(draws), powers / len(self._spread)


class GridNetwork(BuiltIn):
    """A network for `Encoder` that reads its Betas off the grid. It serves a bank with a trait or with profiles."""

    natural: Tensor

    def __init__(self, program: Program, natural: Tensor, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("natural", natural.clone())
        self._program, self._shape = program, shape

    def forward(self, signs: Tensor) -> Tensor:
        mean, sd, _ = self._posterior(signs)
        mastery, traits = slice(self._program.attributes), slice(self._program.attributes, None)
        a, b = beta.from_moments(*beta.feasible(mean[:, mastery], sd[:, mastery]))
        trait_a, trait_b = beta.from_logit_moments(mean[:, traits], sd[:, traits])
        return torch.cat([a, trait_a, b, trait_b], 1).log().float()

    @cached_property
    def _posterior(self) -> ExactPosterior:
        return ExactPosterior(self._program, self._shape, self.natural[None])
