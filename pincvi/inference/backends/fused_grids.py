"""The same sums over shared nodes by the fused kernel."""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pincvi.inference.backends.grids import GridSums
from pincvi.inference.sample import Sample
from pincvi.kernels.grid import SUM_OVER_GRID, scratch_rows
from pincvi.kernels.language import LANES
from pincvi.kernels.launching import workers_for
from pincvi.numerics.answers import Answers

_MAX_PATTERNS = 256  # of a group's answers
_CACHED_LINES = 2**13  # rows of lanes, in the part of one draw's table that complete responses pick from
_PEOPLE_PER_PATTERN = 256  # at least, or setting out and adding up a table's counts takes longer than filling it
_COUNTS = 2**18  # entries, for the draws that are worked on at once
_TASK = {"cpu": 256, "cuda": 8}  # people
_IMPOSSIBLE = -1e20


class _Coding(NamedTuple):
    group: int  # items that share a code; 0 for lists of answers
    base: int  # 2 where no answer is missing, and otherwise 3

    @property
    def patterns(self) -> int:
        return self.base**self.group


@dataclass(frozen=True)
class FusedGridSums(GridSums):
    _tables: dict[_Coding, Tensor] = field(default_factory=dict)

    def counts(self, sample: Sample) -> tuple[Tensor, Tensor]:
        coding = self._coding(2 if sample.complete else 3, len(sample) / _PEOPLE_PER_PATTERN)
        table, digits = self._table(coding), _digits(coding, self.table.device)
        signs, weights = sample.signs.to(torch.int8).contiguous(), sample.weights.float().contiguous()
        values, by_code, by_prior = [], [], []
        for some in table.split(max(_COUNTS // table[0].numel(), 1)):
            value, counts = self._run(some, signs, coding, weights, None)
            values.append(value)
            by_code.append(digits.T @ counts[:, :-1].unflatten(1, (-1, coding.patterns)))
            by_prior.append(counts[:, -1:])
        by_item = torch.cat(by_code).unflatten(2, (2, -1)).transpose(1, 2).flatten(2, 3)[:, :, : self._items]
        by_node = torch.cat([by_item.flatten(1, 2), torch.cat(by_prior)], 1).mT
        return torch.cat(values), by_node[:, : self.table.shape[1]]

    def moments(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        assert self.powers is not None
        # The coding does not depend on the batch, so neither does the rounding of a score.
        coding = _Coding(0, 3) if isinstance(signs, Answers) else self._for_scores
        powers = self.table.new_zeros(self.powers.shape[2], len(signs), dtype=torch.float64)
        log_marginal = self._run(self._table(coding), signs, coding, None, powers)[0]
        return powers, log_marginal[0] if len(log_marginal) == 1 else log_marginal.logsumexp(0)

    @property
    def _items(self) -> int:
        return self.table.shape[2] // 2

    @cached_property
    def _for_scores(self) -> _Coding:
        return self._coding(3, _MAX_PATTERNS / len(self.table))

    def _coding(self, base: int, most_patterns: float) -> _Coding:
        rows, most = -(-self.table.shape[1] // LANES), math.log(max(min(most_patterns, _MAX_PATTERNS), 1), base)
        sizes = (size for size in range(2, int(most) + 1) if rows * self._items / size * 2**size <= _CACHED_LINES)
        return _Coding(max(sizes, default=1), base)

    def _table(self, coding: _Coding) -> Tensor:
        """(draw, line, node), filled up to whole rows of lanes by nodes that have no prior weight."""
        if coding not in self._tables:
            nodes, group = self.table.shape[1], coding.group
            padded = pad(self.table.clamp(min=_IMPOSSIBLE), (0, 0, 0, -nodes % LANES))
            padded[:, nodes:, -1] = _IMPOSSIBLE
            table = padded.mT.float()
            if group:
                by_item = pad(table[:, :-1].unflatten(1, (2, -1)), (0, 0, 0, -self._items % group))
                by_group = by_item.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
                lines = _digits(coding, table.device).float() @ by_group
                table = torch.cat([lines.flatten(1, 2), table[:, -1:]], 1)
            self._tables[coding] = table.contiguous()
        return self._tables[coding]

    @cached_property
    def _values(self) -> tuple[Tensor, Tensor]:
        """Each quantity's mean at the nodes, and the variances from the first that has one on: (draw, ·, node)."""
        assert self.powers is not None
        mean, square = pad(self.powers.mT, (0, -self.table.shape[1] % LANES)).chunk(2, 1)
        variance = square - mean.square()
        varying = (variance > 1e-14).any(2).any(0).cummax(0)[0]
        return mean.float().contiguous(), variance[:, varying].float().contiguous()

    def _run(
        self, table: Tensor, signs: Tensor | Answers, coding: _Coding, weights: Tensor | None, powers: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """With `weights`: the log-likelihoods (draw,) and the counts, shaped as the `table`.

        With `powers`, which it fills: the log marginal likelihoods (draw, person), and those powers.
        """
        group, people, task = coding.group, len(signs), min(_TASK[signs.device.type], len(signs) // 8 + 1)
        (draws, lines, nodes), groups = table.shape, group and -(-self._items // group)
        rows = nodes // LANES
        if isinstance(signs, Answers):
            responses, picks = {"signs": None, "starts": signs.starts, "codes": signs.codes}, len(signs.codes)
        else:
            responses = {"signs": signs.to(torch.int8).contiguous(), "starts": None, "codes": None}
            picks = people * groups
        values, variances = (None, None) if powers is None else self._values
        scratch, work = scratch_rows(task, groups, rows), draws * (rows + 1) * (4 * picks + 48 * people)
        workers = workers_for(table.device, -(-people // task), work, sum(scratch.values()), table.numel())
        copies = 0 if weights is None else workers.copies
        found = table.new_zeros((copies, draws) if copies else (draws, people), dtype=torch.float64)
        counts = found.new_zeros(copies, *table.shape) if powers is None else powers
        SUM_OVER_GRID(
            workers,
            scratch,
            **responses,
            items=self._items,
            group=group,
            base=coding.base,
            patterns=coding.patterns,
            people=people,
            task=task,
            table=table,
            draws=draws,
            rows=rows,
            lines=lines,
            log_likelihood=found,
            log_marginals=found,
            copies=copies,
            weights=weights,
            counts=counts,
            scored=0 if values is None else values.shape[1],
            values=values,
            varying=0 if variances is None else variances.shape[1],
            variances=variances,
            powers=powers,
        )
        return (found.sum(0), counts.sum(0)) if copies else (found, counts)


@cache
@torch.inference_mode(False)
def _digits(coding: _Coding, device: torch.device) -> Tensor:
    """(pattern, right or wrong × item of the group): the answers that each of a group's codes stands for."""
    places = coding.base ** torch.arange(coding.group - 1, -1, -1, device=device)
    digits = torch.arange(coding.patterns, device=device)[:, None] // places % coding.base
    return torch.cat([digits == coding.base - 1, digits == 0], 1).double()
