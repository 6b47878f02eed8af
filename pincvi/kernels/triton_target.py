"""Compiling a kernel for a GPU by Triton. Each worker is a program of one warp, whose threads are the lanes.

A thread loads only the entries of a row that it stored itself, so rows need no barrier. On CPU tensors the same kernel
runs under Triton's interpreter, which is for tests.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import torch
import triton.language as tl
from torch import Tensor
from triton.runtime.jit import JITFunction

from pincvi.kernels import triton_lanes
from pincvi.kernels.language import PRIMITIVES, is_helper, rebuilt

# Triton would otherwise compile again whenever a number became 1, or a number or an address a multiple of 16.
_GENERAL = ("do_not_specialize", "do_not_specialize_on_alignment")


def compiled(kernel: FunctionType, constants: dict[str, bool]) -> Callable[[int, Sequence[Tensor | int]], None]:
    """A function of the number of workers, and of the kernel's arguments after the first."""
    translate = cache(lambda interpret: translated(kernel, constants, interpret))

    def run(workers: int, arguments: Sequence[Tensor | int]) -> None:
        device = next(each.device for each in arguments if isinstance(each, Tensor))
        with torch.cuda.device(device if device.type == "cuda" else -1):
            translate(device.type == "cpu")[(workers,)](0, *arguments, num_warps=1, num_stages=1)

    return run


def translated(kernel: FunctionType, constants: dict[str, bool], interpret: bool = False) -> Any:
    """The kernel as a Triton function."""

    @cache
    def function(source: FunctionType) -> Any:
        copy = rebuilt(source, meaning, source.__name__)
        # Triton evaluates the annotations, and its interpreter wants to find the language in a function's globals.
        kinds = (each.annotation for each in inspect.signature(source).parameters.values())
        copy.__globals__.update({each.__name__: each for each in kinds if each is not int}, tl=tl)
        if interpret:
            from triton.runtime.interpreter import InterpretedFunction

            return InterpretedFunction(copy)
        return JITFunction(copy, **dict.fromkeys(_GENERAL, list(inspect.signature(copy).parameters)))

    def meaning(name: str, value: Any) -> object:
        if is_helper(value):
            return function(value)
        if any(value is each for each in PRIMITIVES):
            return function(getattr(triton_lanes, name))
        return tl.constexpr(constants.get(name, value)) if isinstance(value, int | float) else value

    return function(kernel)
