"""The people whose population is estimated. There may be more of them than memory holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pincvi.data.signs import Signs, as_dense, stack
from pincvi.inference.sample import Sample

_CELLS = 2**22  # of responses written out in full at once


class Rows(NamedTuple):
    signs: Signs
    weights: NDArray[np.float64]
    covariates: NDArray[np.float32]  # (person, term); there may be no terms

    def of(self, people: NDArray[np.intp] | slice) -> "Rows":
        return Rows(self.signs[people], self.weights[people], self.covariates[people])

    def sample(self, device: torch.device) -> Sample:
        signs, covariates = (torch.as_tensor(each, device=device) for each in (as_dense(self.signs), self.covariates))
        weights = torch.as_tensor(self.weights.astype(np.float32), device=device)
        return Sample(signs, weights, covariates=covariates if covariates.shape[1] else None)

    def samples(self, device: torch.device) -> Iterator[Sample]:
        length = max(_CELLS // self.signs.shape[1], 1)
        return (self.of(slice(start, start + length)).sample(device) for start in range(0, len(self.weights), length))


@dataclass(frozen=True)
class People:
    pieces: Sequence[Callable[[], Rows]]

    @cached_property
    def _sums(self) -> NDArray[np.float64]:
        weights = (piece().weights for piece in self.pieces)
        return np.array([(len(each), each.sum(), each @ each) for each in weights]).sum(0)

    def __len__(self) -> int:
        return int(self._sums[0])

    @property
    def unit(self) -> float:
        """The weight that counts as one person, so that all count as Kish's effective number."""
        return float(self._sums[2] / self._sums[1]) if self._sums[1] else 1.0

    @property
    def effective(self) -> float:
        return float(self._sums[1]) / self.unit

    def samples(self, device: torch.device) -> Iterator[Sample]:
        return (each.scaled(1 / self.unit) for piece in self.pieces for each in piece().samples(device))

    def some(self, most: int, rng: np.random.Generator, device: torch.device) -> Sample:
        """A random `most` of them, weighted to stand for all."""
        chosen, parts, done = np.sort(rng.choice(len(self), min(most, len(self)), replace=False)), [], 0
        for rows in (piece() for piece in self.pieces):
            own, done = chosen[(chosen >= done) & (chosen < done + len(rows.weights))] - done, done + len(rows.weights)
            parts.append(rows.of(own))
        signs, weights, covariates = zip(*parts, strict=True)
        scaled = np.concatenate(weights) * (len(self) / len(chosen) / self.unit)
        return Rows(stack(signs), scaled, np.concatenate(covariates)).sample(device)
