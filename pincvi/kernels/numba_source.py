"""From a kernel to machine code, by Numba. Importing this takes longer than a small fit, so it waits until it is needed."""

import inspect
from functools import cache
from types import FunctionType
from typing import Any

import numba
from numba.extending import register_jitable

from pincvi.kernels.language import is_helper, rebuilt
from pincvi.kernels.numba_lanes import BUILTINS, TYPES

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}  # no exceptions, and no memory of its own


def llvm_of(kernel: FunctionType, constants: dict[str, bool]) -> tuple[str, str]:
    """The optimised LLVM module of a C function that takes the kernel's arguments, and that function's name."""
    function = _for_numba(kernel, constants)
    signature = numba.void(*(TYPES[each.annotation] for each in inspect.signature(kernel).parameters.values()))
    code = numba.cfunc(signature, **_OPTIONS)(function)
    return code.inspect_llvm(), code.native_name


def _for_numba(function: FunctionType, constants: dict[str, bool]) -> FunctionType:
    def meaning(name: str, value: Any) -> object:
        return _helper(value, *constants.items()) if is_helper(value) else constants.get(name, value)

    return rebuilt(function, meaning, BUILTINS)


@cache
def _helper(function: FunctionType, *constants: tuple[str, bool]) -> FunctionType:
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(_for_numba(function, dict(constants)))
