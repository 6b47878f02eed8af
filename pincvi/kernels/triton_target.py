"""Compiling a kernel for a GPU by Triton. Each worker is a program of one warp, whose threads are the lanes.

A thread loads only the entries of a row that it stored itself, so rows need no barrier. On CPU tensors the same kernel
runs under Triton's interpreter, which is for tests.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from pincvi.kernels import triton_lanes
from pincvi.kernels.arguments import Launch, Within
from pincvi.kernels.language import PRIMITIVES, is_helper, rebuilt

# Triton evaluates the names in annotations, and its interpreter looks for its own language among the globals.
_ANNOTATIONS = "Any", "Bytes", "Doubles", "Floats", "Ints", "Lanes", "Longs", "bool", "tuple"
_GLOBALS = {"tl": tl, "core": tl.core} | dict.fromkeys(_ANNOTATIONS, tl.constexpr(0))
OPTIONS = {"num_warps": 1, "num_stages": 1, "enable_fp_fusion": True}


def compiled(kernel: FunctionType, constants: dict[str, bool]) -> Callable[[Launch], None]:
    translate = cache(lambda interpret: translated(kernel, constants, interpret))

    def run(launch: Launch) -> None:
        memory = launch.memory
        assert all(each.numel() < 2**31 for each in launch.arguments if isinstance(each, Tensor))  # offsets are int32
        values = (
            memory[each.start :].view(each.dtype) if isinstance(each, Within) else each for each in launch.arguments
        )
        with torch.cuda.device(memory.get_device()):  # which is −1, and changes nothing, for the CPU
            translate(memory.is_cpu)[(launch.workers,)](0, *values, **OPTIONS)

    return run


def translated(kernel: FunctionType, constants: dict[str, bool], interpret: bool = False) -> Any:
    """The kernel as a Triton function."""

    @cache
    def function(source: FunctionType) -> Any:
        copy = rebuilt(source, meaning, _GLOBALS)
        if interpret:
            return InterpretedFunction(copy) if source is kernel else _plain(copy)
        # Triton would otherwise compile again whenever a number became 1, or it or an address a multiple of 16.
        every = list(inspect.signature(copy).parameters)
        return JITFunction(copy, do_not_specialize=every, do_not_specialize_on_alignment=every)

    def meaning(name: str, value: Any) -> object:
        if isinstance(value, JITFunction) and interpret:
            return _plain(value.fn)
        if is_helper(value):
            return function(value)
        if any(value is each for each in PRIMITIVES):
            return function(getattr(triton_lanes, name))
        return tl.constexpr(constants.get(name, value)) if isinstance(value, int | float) else value

    return function(kernel)


def _plain(helper: Any) -> Any:
    """For the interpreter, which would otherwise patch Triton anew at every call, and never undo that."""
    return InterpretedFunction(helper).rewrite()
