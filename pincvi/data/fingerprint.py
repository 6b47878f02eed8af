"""Recognising a table of responses again, whatever the order of its people."""

import hashlib

import numpy as np
from numpy.typing import NDArray

_CHUNK = 2**16


def fingerprint(signs: NDArray[np.int8]) -> str:
    """The sum, modulo 2⁶⁴, of a hash of each row that holds an answer. It guards against mistakes, not forgery."""
    words = -(-signs.shape[1] // 8)
    keys = np.frombuffer(hashlib.shake_128(b"pincvi").digest(8 * words), "<u8") | np.uint64(1)
    total = 0
    for start in range(0, len(signs), _CHUNK):
        part = signs[start : start + _CHUNK]
        padded = np.zeros((len(part), 8 * words), np.int8)
        padded[:, : part.shape[1]] = part
        total += int(_mix(_mix(padded.view("<u8") * keys).sum(1)).sum())
    return f"{total % 2**64:016x}"


def _mix(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Spreads every bit over the word, and leaves zero as zero."""
    words = (words ^ (words >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> np.uint64(29))
