"""Sums over nodes that everyone shares, by torch's matrix products or by the fused kernel."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from pincvi.inference.sample import Sample, indicators
from pincvi.kernels.grid import SUM_OVER_GRID, TASK, scratch_rows
from pincvi.kernels.language import LANES
from pincvi.kernels.launching import workers_for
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


@dataclass(frozen=True)
class FusedGridSums(GridSums):
    def counts(self, sample: Sample) -> tuple[Tensor, Tensor]:
        values, counts, length = [], [], chunk_length(len(self.table), self.table.device)
        for signs, weights in zip(sample.signs.split(length), sample.weights.split(length), strict=True):
            log_marginal, expected = self._run(signs, weights.float().contiguous(), None)
            values.append(log_marginal @ weights.double())
            counts.append(expected)
        return torch.stack(values).sum(0), torch.cat(counts).sum(0).mT.flatten(1, 2)[:, : self.table.shape[1]]

    def moments(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        assert self.powers is not None
        powers = self.table.new_zeros(self.powers.shape[2], len(signs), dtype=torch.float64)
        log_marginal = self._run(signs, None, powers)[0]
        return powers, log_marginal[0] if len(log_marginal) == 1 else log_marginal.logsumexp(0)

    @cached_property
    def _rows(self) -> Tensor:
        """(draw, row, code, lane). The lanes beyond the last node have no prior weight."""
        nodes = self.table.shape[1]
        padded = pad(self.table.float().clamp(min=-1e20), (0, 0, 0, -nodes % LANES))
        padded[:, nodes:, -1] = -1e20
        return padded.unflatten(1, (-1, LANES)).mT.contiguous()

    @cached_property
    def _values(self) -> tuple[Tensor, Tensor]:
        """Each quantity's mean at the nodes, and the variances from the first that has one on: (draw, ·, node)."""
        assert self.powers is not None
        mean, square = pad(self.powers.mT, (0, -self.table.shape[1] % LANES)).chunk(2, 1)
        variance = square - mean.square()
        varying = (variance > 1e-14).any(2).any(0).cummax(0)[0]
        return mean.float().contiguous(), variance[:, varying].float().contiguous()

    def _run(self, signs: Tensor | Answers, weights: Tensor | None, powers: Tensor | None) -> tuple[Tensor, Tensor]:
        """Log marginal likelihoods (draw, person), and given `weights` the counts (copy, draw, row, code, lane)."""
        table, people, listed = self._rows, len(signs), signs if isinstance(signs, Answers) else None
        draws, rows, items = *table.shape[:2], table.shape[2] // 2
        values, variances = (None, None) if powers is None else self._values
        scratch, answers = scratch_rows(items, rows), people * items if listed is None else len(listed.codes)
        work = draws * (rows + 1) * (4 * answers + 64 * people)
        workers = workers_for(table.device, -(-people // TASK), work, sum(scratch.values()), table.numel())
        copies = 0 if weights is None else workers.copies
        log_marginal = table.new_empty(draws, people, dtype=torch.float64)
        counts = table.new_zeros(copies, *table.shape, dtype=torch.float64)
        SUM_OVER_GRID(
            workers,
            scratch,
            listed=listed is not None,
            signs=None if isinstance(signs, Answers) else signs.to(torch.int8).contiguous(),
            starts=None if listed is None else listed.starts,
            codes=None if listed is None else listed.codes,
            people=people,
            items=items,
            table=table,
            draws=draws,
            rows=rows,
            log_marginal=log_marginal,
            copies=copies,
            weights=weights,
            counts=counts,
            scored=0 if values is None else values.shape[1],
            values=values,
            varying=0 if variances is None else variances.shape[1],
            variances=variances,
            powers=powers,
        )
        return log_marginal, counts
