"""The people that a likelihood is summed over: all of them or a weighted subsample, cut into blocks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pincvi.numerics.answers import Answers
from pincvi.numerics.nodes import chunk_length

_GROUP = 16  # people; a block is a whole number of groups, which suits vector instructions
_SCAN = 2**14  # people read at once when the whole table is scanned


def indicators(signs: Tensor, item_axis: int) -> Tensor:
    """Doubles the item axis: 1 where the answer is right, then 1 where it is wrong."""
    return torch.cat([signs, -signs], item_axis).clamp_(min=0)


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


@dataclass(frozen=True)
class Sample:
    signs: Tensor  # (person, item), int8: +1 right, −1 wrong, 0 missing
    weights: Tensor  # (person,): how many people each stands for
    tags: Tensor | None = None  # (person, 2): the numbers of their group and their cluster

    def __len__(self) -> int:
        return len(self.signs)

    def __getitem__(self, people: Tensor | slice) -> "Sample":
        return Sample(self.signs[people], self.weights[people], None if self.tags is None else self.tags[people])

    def of_group(self, number: int) -> "Sample":
        return self if self.tags is None else self[self.tags[:, 0] == number]

    def tally(self) -> Tensor:
        """Counts (2, item) of right and of wrong answers."""
        return torch.stack([(self.signs == sign).sum(0) for sign in (1, -1)])

    def scaled(self, factor: float) -> "Sample":
        return Sample(self.signs, self.weights * factor, self.tags)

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


@dataclass(frozen=True)
class SparseBatch:
    """A `Sample` from an item bank."""

    answers: Answers
    weights: Tensor  # (person,)
