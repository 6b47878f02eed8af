"""The people that a likelihood is summed over: all of them or a weighted subsample, cut into blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from pincvi.data.signs import tally
from pincvi.kernels.language import LANES
from pincvi.numerics.answers import Answers
from pincvi.numerics.nodes import chunk_length

_GROUP = LANES  # people; a block is a whole number of groups, which suits vector instructions
_SCAN = 2**14  # people read at once when the whole table is scanned

Responses = TypeVar("Responses", Tensor, Answers)


def indicators(signs: Tensor, item_axis: int) -> Tensor:
    """Doubles the item axis: 1 where the answer is right, then 1 where it is wrong."""
    return torch.cat([signs, -signs], item_axis).clamp_(min=0)


def is_complete(signs: Tensor) -> bool:
    """Whether no answer is missing. It is several times quicker than `signs.all()`."""
    return not signs.numel() or bool(signs.abs().amin())


def count_answers(signs: Tensor) -> Tensor:
    """(person,), as int32. On a CPU a sum over a short axis of bytes is quicker as one of floats."""
    if len(signs) > _GROUP and is_complete(signs):
        return signs.new_full(signs.shape[:1], signs.shape[1], dtype=torch.int32)
    return signs.abs().sum(1, dtype=torch.float32).int()


def booklet_order(signs: Tensor) -> Tensor:
    """An order of people that puts each booklet together, so that its blocks leave out the other items."""
    # The key is a person's first and last answered item, which a few omissions seldom change.
    keys = []
    for part in signs.split(_SCAN):
        seen = part.ne(0).byte()
        keys.append(seen.argmax(1) * signs.shape[1] - seen.flip(1).argmax(1))
    return torch.cat(keys).argsort(stable=True)


@dataclass(frozen=True)
class Block:
    """Some people's responses to the items that any of them answered."""

    people: slice  # rows of the sample
    items: Tensor | slice
    signs: Tensor  # (item, person), int8: +1 right, −1 wrong, 0 missing
    weights: Tensor  # (person,)

    @cached_property
    def complete(self) -> bool:
        return is_complete(self.signs)


@dataclass(frozen=True)
class Batch(Generic[Responses]):
    """People's responses, as a table in a `Sample` or as lists of answers in a `SparseBatch`."""

    signs: Responses
    weights: Tensor  # (person,): how many people each stands for
    tags: Tensor | None = None  # (person, 2): the numbers of their group and their cluster
    covariates: Tensor | None = None  # (person, term)
    shifts: Tensor | None = None  # (person, attribute): what those add to the population's `location`

    def __len__(self) -> int:
        return len(self.signs)

    def __getitem__(self, people: Tensor | slice) -> Self:
        rest = (None if each is None else each[people] for each in (self.tags, self.covariates, self.shifts))
        return type(self)(self.signs[people], self.weights[people], *rest)

    def shifted(self, values: Mapping[str, Tensor], people: slice) -> dict[str, Tensor]:
        """A population's `values` (..., 1 or person, entry), as they are for those `people`."""
        return dict(values) | ({} if self.shifts is None else {"location": values["location"] + self.shifts[people]})

    def of_group(self, number: int) -> Self:
        return self if self.tags is None else self[(self.tags[:, 0] == number).nonzero()[:, 0]]

    def scaled(self, factor: float) -> Self:
        return replace(self, weights=self.weights * factor)


class SparseBatch(Batch[Answers]):
    def without(self, items: Tensor) -> Self:
        """With those `items` missing for everyone."""
        return type(self)(self.signs.without(items), self.weights, self.tags)


class Sample(Batch[Tensor]):
    """Its signs are (person, item), int8: +1 right, −1 wrong, 0 missing."""

    @cached_property
    def complete(self) -> bool:
        return is_complete(self.signs)

    def without(self, items: Tensor) -> Self:
        return type(self)(self.signs.index_fill(1, items, 0), self.weights, self.tags)

    def tally(self) -> Tensor:
        """Counts (2, item) of right and of wrong answers."""
        return torch.as_tensor(tally(self.signs.cpu().numpy()), device=self.signs.device)

    def patterns(self) -> "Sample":
        """One weighted row for each pattern of responses, if the test is so short that many people share theirs."""
        people, items = self.signs.shape
        if 2**items > 4 * people:
            return self
        digits = 3 ** torch.arange(items, device=self.signs.device)
        codes, pattern = ((self.signs + 1) * digits).sum(1).unique(return_inverse=True)
        signs = self.signs.new_empty(len(codes), items).index_copy_(0, pattern, self.signs)
        return Sample(signs, self.weights.new_zeros(len(codes)).index_add_(0, pattern, self.weights))

    def halves(self) -> tuple["Sample", "Sample"]:
        return self[::2], self[1::2]

    def blocks(self, width: int, per_item: int) -> list[Block]:
        """Cache-sized blocks, when a person needs `width` numbers and `per_item` more for each item.

        A block also ends where going on, into another booklet, would waste more than a new block costs.
        """
        device = self.signs.device
        groups = -(-len(self) // _GROUP)
        padded = torch.nn.functional.pad(self.signs, (0, 0, 0, groups * _GROUP - len(self)))
        seen = padded.unflatten(0, (groups, _GROUP)).ne(0).any(1).cpu().numpy()
        overhead = chunk_length(8 * _GROUP * per_item, device)  # of a block, in groups × items
        blocks, first = [], 0
        while first < groups:
            most = max(chunk_length(width + per_item * int(seen[first].sum()), device) // _GROUP, 1)
            used = np.logical_or.accumulate(seen[first : first + most])
            needed = seen[first : first + most].sum(1).cumsum()
            taken = int((used.sum(1) * np.arange(1, len(used) + 1) - needed <= overhead).sum())
            people = slice(first * _GROUP, (first + taken) * _GROUP)
            answered = used[taken - 1]
            items = slice(None) if answered.all() else torch.as_tensor(answered.nonzero()[0], device=device)
            blocks.append(Block(people, items, self.signs[people].T[items].contiguous(), self.weights[people]))
            first += taken
        return blocks
