"""Numba types for `Lanes` and pointers, and the LLVM instructions that the language's operations become.

Lanes are an LLVM vector, which becomes the widest registers that the processor has. Numba's own vectoriser would give
up on most of these loops, and on every call of exp or log.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from scipy.special import erfcx

from pincvi.kernels import language
from pincvi.kernels.language import LANES

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
_FUSED = ("contract",)  # a product and a sum may become one instruction; nothing else is reordered


class _Vector(types.Type):
    def __init__(self, name: str, llvm: ir.Type) -> None:
        super().__init__(name)
        self.llvm = llvm


class _Pointer(types.CPointer):
    """A type of our own, so that adding to it changes nothing for other users of Numba."""


register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm))
register_model(_Pointer)(models.PointerModel)

_LANES, _MASK = _Vector("Lanes", _FLOATS), _Vector("Mask", ir.VectorType(ir.IntType(1), LANES))
TYPES = {
    int: types.int64,
    language.Bytes: _Pointer(types.int8),
    language.Ints: _Pointer(types.int32),
    language.Longs: _Pointer(types.int64),
    language.Floats: _Pointer(types.float32),
    language.Doubles: _Pointer(types.float64),
}


def _declare(function: Any, typer: Callable[..., Any]) -> None:
    """The `typer` gives the signature for some types of arguments, or None."""

    class Template(AbstractTemplate):
        def generic(self, given: tuple[Any, ...], keywords: object) -> Any:
            return typer(*map(types.unliteral, given))

    infer_global(function)(Template)


def _emits(function: Any, result: Any, *wanted: Any) -> Callable[[Any], Any]:
    """Registers a function that takes a builder and the arguments, cast to the `wanted` types; None keeps a type."""

    def register(emit: Callable[..., Any]) -> Any:
        def typer(*given: Any) -> Any:
            return result(*(kind or each for kind, each in zip(wanted, given, strict=True)))

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, *arguments) or context.get_dummy_value()

        _declare(function, typer)
        lower_builtin(function, types.VarArg(types.Any))(lower)
        return emit

    return register


def _spread(builder: Any, value: Any, kind: Any = _FLOATS) -> Any:
    """Lanes, from lanes, from a number that the kernel computes, or from a constant."""
    if isinstance(value, int | float):
        return ir.Constant(kind, LANES * [value])
    if isinstance(value.type, ir.VectorType):
        return value
    single = builder.sitofp(value, _FLOAT) if isinstance(value.type, ir.IntType) else builder.fptrunc(value, _FLOAT)
    first = builder.insert_element(ir.Constant(kind, None), single, _INT(0))
    return builder.shuffle_vector(first, first, ir.Constant(_INTS, None))


def _operator(functions: tuple[Any, ...], result: Any, emit: Callable[..., Any]) -> None:
    def typer(one: Any, other: Any) -> Any:
        return result(one, other) if _LANES in (one, other) else None

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *(_spread(builder, each) for each in arguments))

    for function in functions:
        _declare(function, typer)
        for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
            lower_builtin(function, *pair)(lower)


_operator((operator.add, operator.iadd), _LANES, lambda builder, *pair: builder.fadd(*pair, flags=_FUSED))
_operator((operator.sub, operator.isub), _LANES, lambda builder, *pair: builder.fsub(*pair, flags=_FUSED))
_operator((operator.mul, operator.imul), _LANES, lambda builder, *pair: builder.fmul(*pair, flags=_FUSED))
_operator((operator.truediv, operator.itruediv), _LANES, lambda builder, *pair: builder.fdiv(*pair))
_operator((operator.lt,), _MASK, lambda builder, *pair: builder.fcmp_ordered("<", *pair))
_operator((operator.gt,), _MASK, lambda builder, *pair: builder.fcmp_ordered(">", *pair))

_declare(operator.neg, lambda value: _LANES(value) if value == _LANES else None)
lower_builtin(operator.neg, _Vector)(lambda context, builder, signature, values: builder.fneg(values[0]))
_declare(operator.add, lambda start, _: start(start, types.int64) if isinstance(start, _Pointer) else None)
lower_builtin(operator.add, _Pointer, types.Integer)(lambda context, builder, _, at: builder.gep(at[0], at[1:]))


def _intrinsic(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


def _row(builder: Any, rows: Any, row: Any) -> Any:
    entry = builder.gep(rows, [builder.mul(row, _LONG(LANES))])
    return builder.bitcast(entry, ir.VectorType(rows.type.pointee, LANES).as_pointer())


_emits(language.this_worker, types.int64, types.int64)(lambda builder, worker: worker)
_emits(language.lanes, _LANES, None)(_spread)
_emits(language.lane_numbers, _LANES)(lambda builder: ir.Constant(_FLOATS, list(map(float, range(LANES)))))
_emits(language.synchronise, types.none)(lambda builder: None)


def _least(builder: Any, one: Any, other: Any) -> Any:
    return _intrinsic(builder, "smin.i64", _LONG, one, other)


def _most(builder: Any, one: Any, other: Any) -> Any:
    return _intrinsic(builder, "smax.i64", _LONG, one, other)


# Numba's own min and max would be compiled anew for each kind of argument.
BUILTINS = {"min": _least, "max": _most}
for _function in BUILTINS.values():
    _emits(_function, types.int64, types.int64, types.int64)(_function)


@_emits(language.load, _LANES, None, types.int64)
def _load(builder: Any, rows: Any, row: Any) -> Any:
    return builder.load(_row(builder, rows, row), align=4)


@_emits(language.store, types.none, None, types.int64, None)
def _store(builder: Any, rows: Any, row: Any, value: Any) -> None:
    builder.store(value, _row(builder, rows, row), align=4)


@_emits(language.accumulate, types.none, None, types.int64, None)
def _accumulate(builder: Any, rows: Any, row: Any, value: Any) -> None:
    before = _load(builder, rows, row)
    _store(builder, rows, row, builder.fadd(before, builder.fpext(value, before.type)))


@_emits(language.gather, _LANES, None, types.int64, types.int64)
def _gather(builder: Any, start: Any, stride: Any, count: Any) -> Any:
    entries = builder.bitcast(cgutils.alloca_once(builder, ir.VectorType(start.type.pointee, LANES)), start.type)
    with cgutils.for_range(builder, _LONG(LANES)) as loop:
        place = _least(builder, loop.index, builder.sub(count, _LONG(1)))
        builder.store(
            builder.load(builder.gep(start, [builder.mul(place, stride)])), builder.gep(entries, [loop.index])
        )
    values = builder.load(_row(builder, entries, _LONG(0)))
    return values if start.type.pointee == _FLOAT else builder.sitofp(values, _FLOATS)


@_emits(language.integer, types.int64, None, types.int64)
def _integer(builder: Any, start: Any, place: Any) -> Any:
    return builder.sext(builder.load(builder.gep(start, [place])), _LONG)


@_emits(language.number, types.float64, None, types.int64)
def _number(builder: Any, start: Any, place: Any) -> Any:
    return builder.fpext(builder.load(builder.gep(start, [place])), ir.DoubleType())


@_emits(language.put, types.none, None, types.int64, None)
def _put(builder: Any, start: Any, place: Any, value: Any) -> None:
    narrow = builder.trunc if isinstance(start.type.pointee, ir.IntType) else builder.fptrunc
    builder.store(narrow(value, start.type.pointee), builder.gep(start, [place]))


@_emits(language.increase, types.none, None, types.int64, types.float64)
def _increase(builder: Any, start: Any, place: Any, value: Any) -> None:
    _put(builder, start, place, builder.fadd(_number(builder, start, place), value))


@_emits(language.rounded, types.float64, types.float64)
def _rounded(builder: Any, value: Any) -> Any:
    return builder.fpext(builder.fptrunc(value, _FLOAT), ir.DoubleType())


@_emits(language.where, _LANES, None, None, None)
def _where(builder: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(mask, _spread(builder, chosen), _spread(builder, otherwise))


@_emits(language.maximum, _LANES, None, None)
def _maximum(builder: Any, one: Any, other: Any) -> Any:
    return _where(builder, builder.fcmp_ordered("<", one, other := _spread(builder, other)), other, one)


@_emits(language.minimum, _LANES, None, None)
def _minimum(builder: Any, one: Any, other: Any) -> Any:
    return _where(builder, builder.fcmp_ordered(">", one, other := _spread(builder, other)), other, one)


@_emits(language.absolute, _LANES, None)
def _absolute(builder: Any, value: Any) -> Any:
    return _intrinsic(builder, f"fabs.v{LANES}f32", _FLOATS, value)


@_emits(language.sqrt, _LANES, None)
def _sqrt(builder: Any, value: Any) -> Any:
    return _intrinsic(builder, f"sqrt.v{LANES}f32", _FLOATS, value)


@_emits(language.total, types.float64, None)
def _total(builder: Any, value: Any) -> Any:
    return _folded(builder, value, builder.fadd)


@_emits(language.greatest, types.float64, None)
def _greatest(builder: Any, value: Any) -> Any:
    return _folded(builder, value, lambda one, other: _maximum(builder, one, other))


def _folded(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Halves the lanes until one is left. The order is the same on every processor."""
    while half := value.type.count // 2:
        picks = (ir.Constant(ir.VectorType(_INT, half), list(range(at, at + half))) for at in (0, half))
        value = combine(*(builder.shuffle_vector(value, value, each) for each in picks))
    return builder.fpext(builder.extract_element(value, _INT(0)), ir.DoubleType())


def _multiply_add(builder: Any, one: Any, other: Any, more: Any) -> Any:
    one, other, more = (_spread(builder, each) for each in (one, other, more))
    return builder.fadd(builder.fmul(one, other, flags=_FUSED), more, flags=_FUSED)


def _interpolated(builder: Any, x: Any, function: Callable[[Any], Any], degree: int, low: float, high: float) -> Any:
    """The Chebyshev interpolant of a `function`. Estrin's scheme waits for fewer results than Horner's."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    constant, *terms = series.convert(kind=np.polynomial.Polynomial).coef.tolist()
    power = x
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [
            *(_multiply_add(builder, upper, power, lower) for lower, upper in pairs),
            *terms[len(terms) // 2 * 2 :],
        ]
        power = builder.fmul(power, power)
    return _multiply_add(builder, terms[0], x, constant)


@_emits(language.exp, _LANES, None)
def _exp(builder: Any, value: Any) -> Any:
    """2ⁿ eʳ, with |r| at most half of log 2. Adding `magic` rounds to n, and leaves n + 127 in the lowest bits."""
    magic, coarse = 1.5 * 2**23 + 127, round(math.log(2) * 2**12) / 2**12
    shifted = _multiply_add(builder, value, 1 / math.log(2), magic)
    whole = builder.fsub(shifted, _spread(builder, magic))
    rest = _multiply_add(builder, whole, coarse - math.log(2), _multiply_add(builder, whole, -coarse, value))
    power = builder.bitcast(builder.shl(builder.bitcast(shifted, _INTS), _spread(builder, 23, _INTS)), _FLOATS)
    return builder.fmul(_interpolated(builder, rest, np.exp, 6, -0.35, 0.35), power)


@_emits(language.exponent, _LANES, None)
def _exponent(builder: Any, value: Any) -> Any:
    biased = builder.lshr(builder.bitcast(value, _INTS), _spread(builder, 23, _INTS))
    return builder.sitofp(builder.sub(biased, _spread(builder, 127, _INTS)), _FLOATS)


@_emits(language.mantissa, _LANES, None)
def _mantissa(builder: Any, value: Any) -> Any:
    fraction = builder.and_(builder.bitcast(value, _INTS), _spread(builder, 2**23 - 1, _INTS))
    return builder.bitcast(builder.or_(fraction, _spread(builder, 127 << 23, _INTS)), _FLOATS)


@_emits(language.log, _LANES, None)
def _log(builder: Any, value: Any) -> Any:
    centred = builder.fsub(_mantissa(builder, value), _spread(builder, 1.5))
    rest = _interpolated(builder, centred, lambda x: np.log(x + 1.5), 8, -0.5, 0.5)
    return _multiply_add(builder, _exponent(builder, value), math.log(2), rest)


@_emits(language.scalar_log, types.float64, None)
def _scalar_log(builder: Any, value: Any) -> Any:
    return builder.fpext(builder.extract_element(_log(builder, _spread(builder, value)), _INT(0)), ir.DoubleType())


@_emits(language.normal_cdf, _LANES, None)
def _normal_cdf(builder: Any, value: Any) -> Any:
    """The tail beyond x is exp(−x² / 2) times a smooth function of t = 1 / (1 + x / 4) − 2 / 3."""
    t = builder.fdiv(_spread(builder, 1.0), _multiply_add(builder, _absolute(builder, value), 0.25, 1.0))
    t = builder.fsub(t, _spread(builder, 2 / 3))
    smooth = _interpolated(builder, t, lambda t: erfcx(8**0.5 * (1 / (t + 2 / 3) - 1)) / 2, 8, -1 / 3, 1 / 3)
    tail = builder.fmul(smooth, _exp(builder, builder.fmul(builder.fmul(value, value), _spread(builder, -0.5))))
    positive = builder.fcmp_ordered(">", value, _spread(builder, 0.0))
    return _where(builder, positive, builder.fsub(_spread(builder, 1.0), tail), tail)
