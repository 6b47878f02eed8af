"""The same sums over shared nodes by the fused kernel."""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from pincvi.inference.backends.grids import GridSums
from pincvi.inference.sample import Sample
from pincvi.kernels.grid import SUM_OVER_GRID, scratch_rows
from pincvi.kernels.language import LANES
from pincvi.kernels.launching import workers_for
from pincvi.numerics.answers import Answers
from pincvi.numerics.nodes import chunk_length

_MAX_GROUP = 5  # items that share a code
_CACHED_LINES = 2**13  # rows of lanes, in the part of one draw's table that complete responses pick from
_PEOPLE_PER_PATTERN = 64  # at least, or setting out and adding up a table's counts takes longer than filling it
_TASK = {"cpu": 256, "cuda": 8}  # people
_IMPOSSIBLE = -1e20


@dataclass(frozen=True)
class FusedGridSums(GridSums):
    _tables: dict[int, Tensor] = field(default_factory=dict)  # by the size of a group

    def counts(self, sample: Sample) -> tuple[Tensor, Tensor]:
        group = min(self._group, max(int(math.log(len(sample) / _PEOPLE_PER_PATTERN + 1, 3)), 1))
        values, counts, length = [], [], chunk_length(len(self.table), self.table.device)
        for signs, weights in zip(sample.signs.split(length), sample.weights.split(length), strict=True):
            log_marginal, expected = self._run(signs, group, weights.float().contiguous(), None)
            values.append(log_marginal @ weights.double())
            counts += expected
        lines = sum(counts[1:], counts[0])
        by_code = _digits(group, lines.device).mT @ lines[:, :, :-1].unflatten(2, (-1, 3**group))
        by_code = by_code.unflatten(3, (2, -1)).transpose(2, 3).flatten(3, 4)[:, :, :, : self._items]
        counts_by_row = torch.cat([by_code.flatten(2, 3), lines[:, :, -1:]], 2)
        return torch.stack(values).sum(0), counts_by_row.mT.flatten(1, 2)[:, : self.table.shape[1]]

    def moments(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        assert self.powers is not None
        powers = self.table.new_zeros(self.powers.shape[2], len(signs), dtype=torch.float64)
        log_marginal = self._run(signs, 0 if isinstance(signs, Answers) else self._group, None, powers)[0]
        return powers, log_marginal[0] if len(log_marginal) == 1 else log_marginal.logsumexp(0)

    @property
    def _items(self) -> int:
        return self.table.shape[2] // 2

    @cached_property
    def _group(self) -> int:
        rows = -(-self.table.shape[1] // LANES)
        sizes = range(2, _MAX_GROUP + 1)
        return max((size for size in sizes if rows * self._items / size * 2**size <= _CACHED_LINES), default=1)

    def _table(self, group: int) -> Tensor:
        """(draw, row, line, lane). The lanes beyond the last node have no prior weight."""
        if group not in self._tables:
            nodes = self.table.shape[1]
            padded = pad(self.table.clamp(min=_IMPOSSIBLE), (0, 0, 0, -nodes % LANES))
            padded[:, nodes:, -1] = _IMPOSSIBLE
            table = padded.unflatten(1, (-1, LANES)).mT
            if group:
                by_item = pad(table[:, :, :-1].unflatten(2, (2, -1)), (0, 0, 0, -self._items % group))
                by_group = by_item.unflatten(3, (-1, group)).transpose(2, 3).flatten(3, 4)
                lines = _digits(group, table.device).to(table.dtype) @ by_group
                table = torch.cat([lines.flatten(2, 3), table[:, :, -1:]], 2)
            self._tables[group] = table.float().contiguous()
        return self._tables[group]

    @cached_property
    def _values(self) -> tuple[Tensor, Tensor]:
        """Each quantity's mean at the nodes, and the variances from the first that has one on: (draw, ·, node)."""
        assert self.powers is not None
        mean, square = pad(self.powers.mT, (0, -self.table.shape[1] % LANES)).chunk(2, 1)
        variance = square - mean.square()
        varying = (variance > 1e-14).any(2).any(0).cummax(0)[0]
        return mean.float().contiguous(), variance[:, varying].float().contiguous()

    def _run(
        self, signs: Tensor | Answers, group: int, weights: Tensor | None, powers: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Log marginal likelihoods (draw, person), and given `weights` the counts (copy, draw, row, line, lane)."""
        table, people, task = self._table(group), len(signs), min(_TASK[signs.device.type], len(signs) // 8 + 1)
        (draws, rows, lines, _), groups = table.shape, group and -(-self._items // group)
        if isinstance(signs, Answers):
            responses, picks = {"signs": None, "starts": signs.starts, "codes": signs.codes}, len(signs.codes)
        else:
            responses = {"signs": signs.to(torch.int8).contiguous(), "starts": None, "codes": None}
            picks = people * groups
        values, variances = (None, None) if powers is None else self._values
        scratch, work = scratch_rows(task, groups, rows), draws * (rows + 1) * (4 * picks + 48 * people)
        workers = workers_for(table.device, -(-people // task), work, sum(scratch.values()), table.numel())
        copies = 0 if weights is None else workers.copies
        marginals = table.new_empty(2, draws, people, dtype=torch.float64)
        counts = table.new_zeros(copies, *table.shape, dtype=torch.float64)
        SUM_OVER_GRID(
            workers,
            scratch,
            **responses,
            items=self._items,
            group=group,
            patterns=3**group,
            people=people,
            task=task,
            table=table,
            draws=draws,
            rows=rows,
            lines=lines,
            marginals=marginals,
            copies=copies,
            weights=weights,
            counts=counts,
            scored=0 if values is None else values.shape[1],
            values=values,
            varying=0 if variances is None else variances.shape[1],
            variances=variances,
            powers=powers,
        )
        return marginals[1].log_().add_(marginals[0]), counts


@cache
@torch.inference_mode(False)
def _digits(group: int, device: torch.device) -> Tensor:
    """(pattern, right or wrong × item of the group): the answers that each of a group's codes stands for."""
    places = 3 ** torch.arange(group - 1, -1, -1, device=device)
    signs = torch.arange(3**group, device=device)[:, None] // places % 3 - 1
    return torch.cat([signs > 0, signs < 0], 1).double()
