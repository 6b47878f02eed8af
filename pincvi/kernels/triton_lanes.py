"""The language's functions in Triton's terms. `triton_target` compiles them."""

from typing import Any

import triton.language as tl

from pincvi.kernels.language import LANES

_HALF_ROOT = 0.5**0.5
_sum, _max = tl.sum, tl.max  # Triton functions themselves, which the interpreter needs in its own form


def this_worker(worker: Any) -> Any:
    return tl.program_id(0)


def lanes(value: Any) -> Any:
    return (tl.full([LANES], 0.0, tl.float32) + value).to(tl.float32)


def lane_numbers() -> Any:
    return tl.arange(0, LANES).to(tl.float32)


def load(rows: Any, row: Any) -> Any:
    return tl.load(rows + row * LANES + tl.arange(0, LANES))


def store(rows: Any, row: Any, value: Any) -> None:
    tl.store(rows + row * LANES + tl.arange(0, LANES), value)


def accumulate(rows: Any, row: Any, value: Any) -> None:
    tl.atomic_add(rows + row * LANES + tl.arange(0, LANES), value.to(tl.float64), sem="relaxed")


def gather(start: Any, stride: Any, count: Any) -> Any:
    return tl.load(start + tl.minimum(tl.arange(0, LANES), count - 1) * stride).to(tl.float32)


def integer(start: Any, place: Any) -> Any:
    return tl.load(start + place).to(tl.int32)


def number(start: Any, place: Any) -> Any:
    return tl.load(start + place)


def put(start: Any, place: Any, value: Any) -> None:
    tl.store(start + place, value)


def increase(start: Any, place: Any, value: Any) -> None:
    tl.atomic_add(start + place, value, sem="relaxed")


def rounded(value: Any) -> Any:
    return (tl.full([], 0.0, tl.float32) + value).to(tl.float32).to(tl.float64)


def synchronise() -> None:
    tl.debug_barrier()


def where(mask: Any, chosen: Any, otherwise: Any) -> Any:
    return tl.where(mask, chosen, otherwise)


def maximum(one: Any, other: Any) -> Any:
    return tl.where(one < other, other, one)


def minimum(one: Any, other: Any) -> Any:
    return tl.where(one > other, other, one)


def absolute(value: Any) -> Any:
    return tl.abs(value)


def sqrt(value: Any) -> Any:
    return tl.sqrt_rn(value)


def exp(value: Any) -> Any:
    return tl.exp(value)


def log(value: Any) -> Any:
    return tl.log(value)


def scalar_log(value: Any) -> Any:
    return tl.log(value)


def exponent(value: Any) -> Any:
    return ((value.to(tl.int32, bitcast=True) >> 23) - 127).to(tl.float32)


def mantissa(value: Any) -> Any:
    return ((value.to(tl.int32, bitcast=True) & 0x7FFFFF) | 0x3F800000).to(tl.float32, bitcast=True)


def normal_cdf(value: Any) -> Any:
    return 0.5 + 0.5 * tl.erf(value * _HALF_ROOT)


def total(value: Any) -> Any:
    return _sum(value, 0).to(tl.float64)


def greatest(value: Any) -> Any:
    return _max(value, 0).to(tl.float64)
