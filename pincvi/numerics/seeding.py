"""Explicit randomness: for code that can only draw from torch's global generator, and for people's lots."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def for_lots(rng: np.random.Generator) -> np.random.Generator:
    """A stream apart. Under a simulation's own seed, people's lots would be the numbers that made their mastery."""
    return rng.spawn(1)[0]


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
