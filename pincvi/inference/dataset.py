"""All the people of a calibration, in bounded memory: random subsamples of them, and sums over them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pincvi.data.signs import Signs, as_dense, as_sparse, rarest, recut, size_of, stack, tally
from pincvi.data.spool import Spool
from pincvi.inference.process_group import ProcessGroup
from pincvi.inference.sample import Sample, SparseBatch, booklet_order
from pincvi.numerics.answers import Answers
from pincvi.numerics.nodes import free_bytes

_MAX_DENSE_ITEMS = 128  # wider tables are kept sparse
_PART = 2**23  # cells worked on at once
_RESIDENT = {"cpu": 2**25, "cuda": 2**31}  # the most cells that stay ready on the device between passes
_BYTES_PER_CELL = 16  # a cell takes up to 4, which leaves three quarters of a GPU's free memory to work in
_GROUP_SHARE = 4  # a subsample takes of each group at least its size over this

# (person, 1): how many people each stands for. Or (person, 3): that, and the numbers of their group and cluster.
Marks: TypeAlias = NDArray[np.float32]
Drawn: TypeAlias = tuple[Signs, Marks]
Summand: TypeAlias = Callable[..., tuple[Any, ...]]


class DataSet:
    """Each person gets a random sort key, which makes subsamples nested and independent of the order of the file.

    Each of the `processes` reads all the `batches`, and keeps its own share.
    """

    def __init__(
        self, batches: Iterable[tuple[Signs, Marks | None]], rng: np.random.Generator, processes: ProcessGroup
    ) -> None:
        self.device, self._processes = processes.device, processes
        self.people, self.shard = 0, Shard(processes.device)
        self.tally = np.zeros((2, 1), np.int64)  # of right and of wrong answers, by item
        for part, marks in _parts(batches):
            self.people += part.shape[0]
            self.tally = self.tally + tally(part)
            own = processes.share(part.shape[0])
            self.shard.add(
                part[own], rng.random((part.shape[0],), np.float32)[own], None if marks is None else marks[own]
            )
        by_item = self.tally.sum(0)
        self.takers = int(by_item.max())  # of the most widely taken item
        self._complete = int(by_item.min()) == self.people
        self.shard.close(None if self._complete else by_item, self.people)
        self._prepared: object = None

    @classmethod
    def of(cls, signs: Tensor, rng: np.random.Generator) -> "DataSet":
        return cls([(signs.cpu().numpy(), None)], rng, ProcessGroup(signs.device))

    def lead(self, work: Callable[[], Any]) -> Any:
        """Runs `work`, which may use this data set, in the first process. All return its result."""
        return self._processes.lead(work, self.shard)

    def sample(self, takers: int) -> Sample:
        """About `takers` people for every item, weighted to stand for all; everyone if there are no more.

        A person's chance of being drawn follows the rarest item they answered, so that an item given to few
        people is never left out.
        """
        return _sample(self.drawn(takers), self.device, self._complete)

    def listed(self, takers: int) -> SparseBatch:
        """The same people, as lists of answers."""
        return _listed(self.drawn(takers), self.device)

    def summed(self, make: Callable[[Any], Summand], takers: int, *, listed: bool = False) -> Summand:
        """`make(self.sample(takers))`, for a `make` whose results add up over people, without holding them all.

        The people count for themselves alone, not for all, so that a prior keeps its due weight.
        """
        recipe = make, takers, min(takers / self.takers, 1), listed

        def total(*arguments: object) -> tuple[Any, ...]:
            if self._prepared is not recipe:
                self._processes.ask(self.shard, "prepare", *recipe)
                self._prepared = recipe
            return _add(self._processes.ask(self.shard, "evaluate", *arguments))

        return total

    def drawn(self, takers: int) -> Drawn:
        """The people of `sample`, as they were read."""
        return _join([part for parts in self._processes.ask(self.shard, "draw", takers) for part in parts])


class Shard:
    """One process's share of the people."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._spool = device, Spool()
        self._parts: list[Callable[[], tuple[Signs, NDArray[np.float32], Marks | None]]] = []  # with sort keys
        self._unit, self._numbers, self._sizes = 1.0, np.zeros(1, np.int64), np.full(1, np.inf)
        self._rarest: list[Callable[[], NDArray[np.float32]]] = []
        self._ready: list[Summand] = []
        self._rest: Callable[[], Iterator[Summand]] = lambda: iter(())

    def add(self, signs: Signs, keys: NDArray[np.float32], marks: Marks | None) -> None:
        size = size_of(signs) + keys.nbytes + (0 if marks is None else marks.nbytes)
        self._parts.append(self._spool.put((signs, keys, marks), size))

    def restate(self, unit: float, numbers: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        """What is known once everyone is read: the weight that counts as one person, and each group's final number.

        `sizes` are the groups', by the numbers that they came with.
        """
        self._unit, self._numbers, self._sizes = unit, numbers, _GROUP_SHARE * sizes.astype(float)

    def close(self, takers: NDArray[np.int64] | None, people: int) -> None:
        """`takers` (item,) are those of the whole data set, or None if all its `people` answered every item."""
        self._complete = takers is None
        for part in self._parts:
            least = np.full(1, people, np.float32) if takers is None else rarest(part()[0], takers)
            self._rarest.append(self._spool.put(least, least.nbytes))

    def draw(self, takers: int) -> list[Drawn]:
        return list(self._draw(takers))

    def prepare(self, make: Callable[[Any], Summand], takers: int, weight: float, listed: bool) -> None:
        def build(drawn: Drawn) -> Summand:
            drawn[1][:, 0] *= weight
            return make(_listed(drawn, self._device) if listed else _sample(drawn, self._device, self._complete))

        self._ready, self._rest, cells = [], lambda: iter(()), 0
        room = _resident_cells(self._device)
        for drawn in self._merged(takers, listed):
            if (cells := cells + _cells(drawn[0], listed)) > room:
                self._rest = lambda: map(
                    build, _prefetched(itertools.islice(self._merged(takers, listed), len(self._ready), None))
                )
                break
            self._ready.append(build(drawn))

    def evaluate(self, *arguments: object) -> tuple[Any, ...]:
        return _add(summand(*arguments) for summand in itertools.chain(self._ready, self._rest()))

    def _draw(self, takers: int) -> Iterator[Drawn]:
        for part, least in zip(self._parts, self._rarest, strict=True):
            signs, keys, marks = part()
            fewest = least() if marks is None else np.minimum(least(), self._sizes[marks[:, 1].astype(int)])
            chance = np.broadcast_to(np.minimum(np.float32(takers) / fewest, 1), keys.shape)
            rows = np.flatnonzero(keys < chance)
            drawn = 1 / chance[rows, None]
            if marks is not None:
                weight, group, cluster = marks[rows].T
                drawn = np.stack([drawn[:, 0] * weight / self._unit, self._numbers[group.astype(int)], cluster], 1)
            yield signs if len(rows) == len(keys) else signs[rows], drawn.astype(np.float32, copy=False)

    def _merged(self, takers: int, listed: bool) -> Iterator[Drawn]:
        """The people drawn, in as few pieces as their size allows."""
        waiting: list[Drawn] = []
        for drawn in self._draw(takers):
            waiting += [drawn] * bool(len(drawn[1]))
            if 4 * sum(_cells(signs, listed) for signs, _ in waiting) >= _PART:
                yield _join(waiting)
                waiting = []
        if waiting:
            yield _join(waiting)


def _parts(batches: Iterable[tuple[Signs, Marks | None]]) -> Iterator[tuple[Signs, Marks | None]]:
    """The same people in parts of one size."""
    waiting: list[Marks] = []

    def signs() -> Iterator[Signs]:
        for each, marks in batches:
            waiting.extend([] if marks is None else [marks])
            yield as_dense(each) if each.shape[1] <= _MAX_DENSE_ITEMS else as_sparse(each)

    for part in recut(signs(), _PART):
        if not waiting:
            yield part, None
            continue
        marks, rest = np.split(waiting[0] if len(waiting) == 1 else np.concatenate(waiting), [part.shape[0]])
        waiting[:] = [rest]
        yield part, marks


def _prefetched(parts: Iterator[Drawn]) -> Iterator[Drawn]:
    """Another thread reads each part while the one before is worked on."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = reader.submit(next, parts, None)
            yield part


def _resident_cells(device: torch.device) -> int:
    most = _RESIDENT[device.type]
    return most if device.type == "cpu" else min(most, free_bytes(device) // _BYTES_PER_CELL)


def _cells(signs: Signs, listed: bool) -> int:
    return int(signs.size) if listed else signs.shape[0] * signs.shape[1]


def _join(parts: list[Drawn]) -> Drawn:
    return stack([signs for signs, _ in parts]), np.concatenate([marks for _, marks in parts])


def _add(results: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Term by term. A process that has nobody gives an empty tuple."""
    total: tuple[Any, ...] = ()
    for terms in filter(None, results):
        total = tuple(one + other for one, other in zip(total, terms, strict=True)) if total else terms
    return total


def _sample(drawn: Drawn, device: torch.device, complete: bool) -> Sample:
    signs = torch.as_tensor(as_dense(drawn[0]), device=device)
    return Sample(signs, *_marks(drawn[1], device))[slice(None) if complete else booklet_order(signs)]


def _listed(drawn: Drawn, device: torch.device) -> SparseBatch:
    return SparseBatch(Answers.from_csr(as_sparse(drawn[0]), device), *_marks(drawn[1], device))


def _marks(marks: Marks, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """The weights and the tags of a batch."""
    columns = torch.as_tensor(marks, device=device)
    return columns[:, 0], columns[:, 1:].long() if marks.shape[1] > 1 else None
