"""Sums over the people who took both items of a pair."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pincvi.numerics.answers import Answers, runs, starts_of

MIN_TOGETHER = 10  # people, for a pair to be judged
_MAX_LINKS = 2**25  # pairs of one person's answers, over all people
_COLUMNS, _AT_ONCE = 16, 2**14  # columns, and links, that are summed together


class Pairs(ABC):
    """The pairs of items that enough people took together, in the order of their items."""

    first: Tensor  # (pair,): the item that comes first
    second: Tensor
    together: Tensor  # (pair,): how many people took both

    @abstractmethod
    def sums(self, values: Tensor, weights: Tensor) -> Iterator[Tensor]:
        """For each column of `values` (answer, column), and with `weights` for the people, a tensor (3, pair).

        It holds the sums of the first item's values, of the second's, and of their products.
        """


class FormPairs(Pairs):
    """Sums by matrix products."""

    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._given = self._table(answers.signs.abs())
        together = (self._given.T @ self._given).triu(1)
        self.first, self.second = (together >= MIN_TOGETHER).nonzero(as_tuple=True)
        self.together = together[self.first, self.second].long()

    def sums(self, values: Tensor, weights: Tensor) -> Iterator[Tensor]:
        complete, pairs = len(values) == self._given.numel(), (self.first, self.second)
        for table in map(self._table, values.T):
            weighted = table.T * weights
            own = (
                weighted.sum(1, keepdim=True).expand(-1, len(weighted))
                if complete
                else weighted @ self._given.to(table)
            )
            yield torch.stack([own[pairs], own.T[pairs], (weighted @ table)[pairs]])

    def _table(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self._answers), self._answers.items).put_(self._answers.cells, values)


class BankPairs(Pairs):
    """Sums over *links*, each of which joins two answers of one person.

    Where there would be too many, each answer is linked only with the person's next few, in the order of the items.
    """

    def __init__(self, answers: Answers) -> None:
        self._person, item = answers.person, answers.item
        following = torch.arange(1, len(item) + 1, device=item.device)
        later = answers.starts[1:][self._person] - following
        one, other = runs(following, later if later.sum() <= _MAX_LINKS else later.clamp(max=_MAX_LINKS // len(item)))
        codes, order = (item[one] * answers.items + item[other]).sort()
        codes, together = codes.unique_consecutive(return_counts=True)
        enough = together >= MIN_TOGETHER
        order = order[enough.repeat_interleave(together)]
        self.first, self.second = codes[enough] // answers.items, codes[enough] % answers.items
        self.together, self._ends = together[enough], (one[order].int(), other[order].int())

    def sums(self, values: Tensor, weights: Tensor) -> Iterator[Tensor]:
        starts, pair = starts_of(self.together)[:-1].int(), torch.repeat_interleave(self.together.int())
        for some in values.split(_COLUMNS, 1):
            plain = some.contiguous()
            weighted = plain * weights[self._person, None]
            own = [embedding_bag(end, weighted, starts, mode="sum") for end in self._ends]
            both = torch.zeros_like(own[0])
            for rows, one, other in zip(*(each.split(_AT_ONCE) for each in (pair, *self._ends)), strict=True):
                both.index_add_(0, rows.long(), weighted.index_select(0, one).mul_(plain.index_select(0, other)))
            yield from torch.stack([*own, both]).permute(2, 0, 1)
