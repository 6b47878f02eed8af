"""Explicit randomness: for code that can only draw from torch's global generator, and for people's sort keys."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

_RIVALS = 16


def for_sort_keys(rng: np.random.Generator) -> np.random.Generator:
    """A stream apart. Under a simulation's own seed, people's keys would be the numbers that made their mastery."""
    return rng.spawn(1)[0]


def bernoulli(chance: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    return torch.as_tensor(rng.random(chance.shape, np.float32), device=chance.device) < chance


class Reservoir:
    """A reservoir sample: the people with the lowest keys, who are the same however the batches are cut.

    It keeps at `most` so many of them, and no more than have sizes that add up to the `budget`.
    """

    def __init__(self, most: int, budget: float = np.inf) -> None:
        self._most, self._budget = most, budget
        self._keys, self._sizes, self._bar = np.empty(0), np.empty(0), np.inf  # the bar is the lowest key refused

    def enter(self, keys: NDArray[np.float64], sizes: ArrayLike = 0) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The places of those who are kept, among the earlier ones and among these. An infinite key is never kept."""
        # Most of a large batch have no chance, which a first part of it shows.
        rivals = np.concatenate([self._keys, keys[: _RIVALS * self._most]])
        hopeful = np.flatnonzero(
            keys <= (np.partition(rivals, self._most)[self._most] if len(rivals) > self._most else np.inf)
        )
        held, pooled = len(self._keys), np.concatenate([self._keys, keys[hopeful]])
        sizes = np.concatenate([self._sizes, np.broadcast_to(sizes, len(keys))[hopeful]])
        lowest = pooled.argpartition(min(self._most, len(pooled) - 1))[: self._most]
        lowest = lowest[pooled[lowest].argsort()]
        self._bar = pooled[lowest[sizes[lowest].cumsum() > self._budget]].min(initial=self._bar)
        chosen = np.sort(lowest[pooled[lowest] < self._bar])
        self._keys, self._sizes = pooled[chosen], sizes[chosen]
        return chosen[chosen < held], hopeful[chosen[chosen >= held] - held]


@contextmanager
def seeded(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seeds the generators of the CPU and of `device` from `rng`, and restores them afterwards."""
    seed = int(rng.integers(2**63))
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
