"""Compiling a kernel for the CPU by Numba, and running its workers on threads."""

import ctypes
import hashlib
import inspect
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.extending import register_jitable
from torch import Tensor

from pincvi.kernels.language import is_helper, rebuilt
from pincvi.kernels.numba_lanes import TYPES

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def compiled(kernel: FunctionType, constants: dict[str, bool]) -> Callable[[int, Sequence[Tensor | int]], None]:
    """A function of the number of workers, and of the kernel's arguments after the first."""

    def meaning(name: str, value: Any) -> object:
        return _helper(value) if is_helper(value) else constants.get(name, value)

    # Numba finds cached code by this name, and by itself would notice a change only in the kernel's own file.
    name = "_".join([kernel.__name__, *filter(constants.get, constants), _digest()])
    function = rebuilt(kernel, meaning, name)
    signature = numba.void(*(TYPES[each.annotation] for each in inspect.signature(kernel).parameters.values()))
    try:
        code = numba.cfunc(signature, cache=True, **_OPTIONS)(function)
    except (RuntimeError, OSError):  # there is nowhere to keep it, or the disk is full
        code = numba.cfunc(signature, **_OPTIONS)(function)
    # ctypes lets go of the interpreter's lock during a call.
    call = ctypes.CFUNCTYPE(None, *len(signature.args) * [ctypes.c_int64])(code.address)
    call.code = code  # type: ignore[attr-defined]  # which must outlive it

    def run(workers: int, arguments: Sequence[Tensor | int]) -> None:
        values = [each if type(each) is int else each.data_ptr() for each in arguments]  # type: ignore[union-attr]
        others = [_pool(os.getpid()).submit(call, worker, *values) for worker in range(1, workers)]
        try:
            call(0, *values)
        finally:
            wait(others)  # even after an interrupt, since they are writing to the caller's tensors

    return run


@cache
def _helper(function: FunctionType) -> FunctionType:
    copy = rebuilt(function, lambda _, value: _helper(value) if is_helper(value) else value, function.__name__)
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(copy)


@cache
def _digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(each.read_bytes() for each in sources)).hexdigest()[:8]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each `process`, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "pincvi")
