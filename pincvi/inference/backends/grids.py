"""Sums over nodes that everyone shares, by torch's matrix products."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from pincvi.inference.sample import Sample, indicators
from pincvi.numerics.answers import Answers
from pincvi.numerics.nodes import WeightedNodes, chunk_length, normalise

_MIN_CHUNK = 128  # people; with fewer, a CPU spends its time reading the table


def grid_posterior(table: Tensor, signs: Tensor | Answers, draws: int) -> WeightedNodes:
    """The E-step by torch, for responses (person, item). `table` is (code, node), with the `draws` on its node axis."""
    if isinstance(signs, Answers):
        log_joint = signs.sums(table).add_(table[-1]).T
    else:
        log_joint = torch.addmm(table[-1, :, None], table[:-1].T, indicators(signs, 1).to(table.dtype).T)
    return WeightedNodes(*normalise(log_joint, draws))


@dataclass(frozen=True)
class GridSums:
    table: Tensor  # (draw, node, code), as `Table.by_code` gives it
    powers: Tensor | None = None  # (draw, node, 2 × quantity): each quantity's mean at a node, then its mean square

    def counts(self, sample: Sample) -> tuple[Tensor, Tensor]:
        """The log-likelihood (draw,), and the expected count of people at each entry of the table."""
        values = self.table.new_zeros(len(self.table), dtype=torch.float64)
        counts, length = torch.zeros_like(self.table, dtype=torch.float64), self._length(1)
        for signs, weights in zip(sample.signs.split(length), sample.weights.split(length), strict=True):
            answers = pad(indicators(signs, 1), (0, 1), value=1).to(self.table.dtype).mul_(weights[:, None])
            for draw, table in enumerate(self.table):
                nodes = grid_posterior(table.T, signs, 1)
                values[draw] += nodes.log_marginal.double() @ weights.double()
                counts[draw] += nodes.weights @ answers
        return values, counts

    def moments(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        """The sums over draws of the posterior means of the `powers` (·, person); and of p(responses), as its log."""
        assert self.powers is not None
        parts, draws = [], len(self.table)
        for chunk in signs.split(self._length(draws)):
            nodes = grid_posterior(self._by_node, chunk, draws)
            parts.append((self.powers.flatten(0, 1).T @ nodes.weights, nodes.log_marginal))
        powers, log_marginal = (torch.cat(part, -1) for part in zip(*parts, strict=True))
        return powers.mul_(draws), log_marginal.add_(math.log(draws))

    @cached_property
    def _by_node(self) -> Tensor:
        return self.table.flatten(0, 1).T.contiguous()

    def _length(self, draws: int) -> int:
        return chunk_length(4 * draws * self.table.shape[1] + self.table.shape[2], self.table.device, _MIN_CHUNK)
