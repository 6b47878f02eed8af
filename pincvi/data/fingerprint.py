"""Recognising a table of responses again, whatever the order of its people."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from pincvi.data.signs import Signs

_CHUNK = 2**16


class Fingerprint:
    """The sum, modulo 2⁶⁴, of a hash of each row that holds an answer. It guards against mistakes, not forgery.

    A row is hashed as words of eight signs, and words of zeros count for nothing, so sparse rows are as quick.
    """

    def __init__(self, items: int) -> None:
        self._keys = np.frombuffer(hashlib.shake_128(b"pincvi").digest(8 * -(-items // 8)), "<u8") | np.uint64(1)
        self._total = 0

    def __str__(self) -> str:
        return f"{self._total % 2**64:016x}"

    def add(self, signs: Signs) -> "Fingerprint":
        for start in range(0, signs.shape[0], _CHUNK):
            self._total += int(_mix(self._row_sums(signs[start : start + _CHUNK])).sum())
        return self

    def in_order(self, signs: Signs) -> bytes:
        """The hashes of the rows that hold an answer, one after another."""
        sums = np.concatenate(
            [self._row_sums(signs[start : start + _CHUNK]) for start in range(0, signs.shape[0], _CHUNK)]
        )
        return sums[sums > 0].astype("<u8").tobytes()

    def _row_sums(self, signs: Signs) -> NDArray[np.uint64]:
        if isinstance(signs, np.ndarray):
            padded = np.zeros((len(signs), 8 * len(self._keys)), np.int8)
            padded[:, : signs.shape[1]] = signs
            return _mix(padded.view("<u8") * self._keys).sum(1)
        rows = np.repeat(np.arange(signs.shape[0]), np.diff(signs.indptr))
        word, place = np.divmod(signs.indices, 8)
        firsts = _run_starts(rows * len(self._keys) + word)
        words = np.add.reduceat(signs.data.view(np.uint8) << (8 * place).astype(np.uint64), firsts)
        return np.add.reduceat(_mix(words * self._keys[word[firsts]]), _run_starts(rows[firsts]))


def _run_starts(ordered: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.flatnonzero(np.diff(ordered, prepend=-1))


def _mix(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Spreads every bit over the word, and leaves zero as zero."""
    words = (words ^ (words >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> np.uint64(29))
