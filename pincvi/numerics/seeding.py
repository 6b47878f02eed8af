"""Explicit randomness: for code that can only draw from torch's global generator, and for people's lots."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray


def for_sort_keys(rng: np.random.Generator) -> np.random.Generator:
    """A stream apart. Under a simulation's own seed, people's lots would be the numbers that made their mastery."""
    return rng.spawn(1)[0]


class Reservoir:
    """Keeps the `most` people with the lowest lots, who are the same however the batches are cut."""

    def __init__(self, most: int) -> None:
        self._most, self._lots = most, np.empty(0)

    def enter(self, lots: NDArray[np.float64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The places of the winners among those kept so far, and among these. An infinite lot never wins."""
        held, pooled = len(self._lots), np.concatenate([self._lots, lots])
        chosen = np.sort(pooled.argpartition(min(self._most, len(pooled) - 1))[: self._most])
        chosen = chosen[np.isfinite(pooled[chosen])]
        self._lots = pooled[chosen]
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
