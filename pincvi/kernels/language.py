"""What a kernel may say: arithmetic on `Lanes`, the functions here, `if`, `while`, and `for` over a `range`.

A kernel runs as several *workers*, each a thread on a CPU or a warp on a GPU. A worker computes on `LANES` numbers at
once, usually one for each of that many people, and keeps its intermediate results in *rows* of that length.

Both compilers must accept the source. So there is no `break`, `continue`, early `return` or `range` with a step. A
variable keeps one type, and one that is set inside a loop is read only there, unless it was also set before.

The functions here have no Python bodies. `numba_lanes` and `triton_lanes` each give them their meaning.
"""

import dis
import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, Protocol, Self, TypeAlias, TypeVar

LANES = 32

Function = TypeVar("Function", bound=Callable[..., Any])


class Mask(Protocol):
    """A truth value in each lane."""


class Lanes(Protocol):
    """A float32 in each lane. A plain number on either side of an operator stands for itself in every lane."""

    def __add__(self, other: "Operand") -> "Lanes": ...
    def __radd__(self, other: float) -> "Lanes": ...
    def __sub__(self, other: "Operand") -> "Lanes": ...
    def __rsub__(self, other: float) -> "Lanes": ...
    def __mul__(self, other: "Operand") -> "Lanes": ...
    def __rmul__(self, other: float) -> "Lanes": ...
    def __truediv__(self, other: "Operand") -> "Lanes": ...
    def __rtruediv__(self, other: float) -> "Lanes": ...
    def __neg__(self) -> "Lanes": ...
    def __lt__(self, other: "Operand") -> Mask: ...
    def __gt__(self, other: "Operand") -> Mask: ...


Operand: TypeAlias = Lanes | float


class Pointer(Protocol):
    """An address in a contiguous tensor. Adding a number moves it by that many entries."""

    def __add__(self, entries: int) -> Self: ...


class Bytes(Pointer, Protocol):
    """Into int8."""


class Ints(Pointer, Protocol):
    """Into int32."""


class Longs(Pointer, Protocol):
    """Into int64."""


class Floats(Pointer, Protocol):
    """Into float32."""


class Doubles(Pointer, Protocol):
    """Into float64."""


PRIMITIVES: list[FunctionType] = []


def primitive(declaration: Function) -> Function:
    @functools.wraps(declaration)
    def refuse(*arguments: object) -> None:
        raise TypeError(f"`{declaration.__name__}` works only inside a compiled kernel.")

    PRIMITIVES.append(refuse)  # type: ignore[arg-type]
    return refuse  # type: ignore[return-value]


def rebuilt(function: FunctionType, meaning: Callable[[str, object], object], more: dict[str, Any]) -> FunctionType:
    """A copy of a kernel or helper, in which each global that it mentions has that `meaning`, and there are `more`."""
    known = function.__globals__
    mentioned = {each.argval for each in dis.get_instructions(function) if each.opname == "LOAD_GLOBAL"}
    scope = {each: meaning(each, known[each]) for each in mentioned & known.keys()}
    return FunctionType(function.__code__, scope | more | {"__name__": function.__module__})


def is_helper(value: object) -> bool:
    """Whether a global that a kernel mentions is a function that is compiled with it."""
    return inspect.isfunction(value) and value not in PRIMITIVES


# mypy: disable-error-code="empty-body"


@primitive
def this_worker(worker: int) -> int:
    """The worker's number, from the kernel's first argument."""


@primitive
def lanes(value: float) -> Lanes:
    """The `value` in every lane."""


@primitive
def lane_numbers() -> Lanes:
    """0, 1, 2 and so on."""


@primitive
def load(rows: Floats, row: int) -> Lanes:
    """One row."""


@primitive
def store(rows: Floats, row: int, value: Lanes) -> None:
    """Overwrites one row."""


@primitive
def accumulate(rows: Doubles, row: int, value: Lanes) -> None:
    """Adds to one row of sums, which on a GPU other workers may share."""


@primitive
def gather(start: Bytes | Floats, stride: int, count: int) -> Lanes:
    """`count` entries that lie `stride` apart. Any further lanes repeat the last of them."""


@primitive
def integer(start: Bytes | Ints | Longs, place: int) -> int:
    """One entry."""


@primitive
def number(start: Floats | Doubles, place: int) -> float:
    """One entry."""


@primitive
def put(start: Ints | Floats | Doubles, place: int, value: float) -> None:
    """Overwrites one entry."""


@primitive
def increase(start: Doubles, place: int, value: float) -> None:
    """Adds to one sum, which on a GPU other workers may share."""


@primitive
def rounded(value: float) -> float:
    """The nearest float32, as a float64."""


@primitive
def synchronise() -> None:
    """Must come between `put` or `store` and any reading of the same memory, unless `load` reads what `store` wrote."""


@primitive
def where(mask: Mask, chosen: Operand, otherwise: Operand) -> Lanes:
    """Lane by lane."""


@primitive
def maximum(one: Lanes, other: Operand) -> Lanes:
    """Lane by lane."""


@primitive
def minimum(one: Lanes, other: Operand) -> Lanes:
    """Lane by lane."""


@primitive
def absolute(value: Lanes) -> Lanes:
    """Lane by lane."""


@primitive
def sqrt(value: Lanes) -> Lanes:
    """Lane by lane."""


@primitive
def exp(value: Lanes) -> Lanes:
    """For values from −87 to 88."""


@primitive
def log(value: Lanes) -> Lanes:
    """For values from 1e-37 on."""


@primitive
def scalar_log(value: float) -> float:
    """The same for one number, as a float64."""


@primitive
def exponent(value: Lanes) -> Lanes:
    """The whole part of log₂, for values from 1e-37 on."""


@primitive
def mantissa(value: Lanes) -> Lanes:
    """The value over 2 to its `exponent`."""


@primitive
def normal_cdf(value: Lanes) -> Lanes:
    """Φ, for values from −8 to 8."""


@primitive
def total(value: Lanes) -> float:
    """The sum over lanes, as a float64."""


@primitive
def greatest(value: Lanes) -> float:
    """The maximum over lanes."""
