"""Explicit randomness: for code that can only draw from torch's global generator, and for people's sort keys."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray


def for_sort_keys(rng: np.random.Generator) -> np.random.Generator:
    """A stream apart. Under a simulation's own seed, people's keys would be the numbers that made their mastery."""
    return rng.spawn(1)[0]


class Reservoir:
    """A reservoir sample: the `most` people with the lowest keys, who are the same however the batches are cut."""

    def __init__(self, most: int) -> None:
        self._most, self._keys = most, np.empty(0)

    def enter(self, keys: NDArray[np.float64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The places of those who are kept, among the earlier ones and among these. An infinite key is never kept."""
        held, pooled = len(self._keys), np.concatenate([self._keys, keys])
        chosen = np.sort(pooled.argpartition(min(self._most, len(pooled) - 1))[: self._most])
        chosen = chosen[np.isfinite(pooled[chosen])]
        self._keys = pooled[chosen]
        return chosen[chosen < held], chosen[chosen >= held] - held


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
