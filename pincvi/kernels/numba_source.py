"""From a kernel to an LLVM module, by Numba. It is slow to import, so that waits until something must be compiled."""

import inspect
from functools import cache
from types import FunctionType
from typing import Any
from unittest import mock

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from pincvi.kernels.language import is_helper, rebuilt
from pincvi.kernels.numba_lanes import BUILTINS, TYPES

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}  # no exceptions, and no memory of its own


def module_of(kernel: FunctionType, constants: dict[str, bool], entry: str) -> Any:
    """An LLVM module, not yet optimised, whose only public function is the `_team` that is named `entry`."""
    types = [TYPES[each.annotation] for each in inspect.signature(kernel).parameters.values()]
    # The caller optimises it, and would not want the loops unrolled first.
    with global_compiler_lock, mock.patch.object(config, "OPT", config._OptLevel(0)):
        code = numba.cfunc(numba.void(*types), **_OPTIONS)(_for_numba(kernel, constants))
    module = llvm.parse_assembly(code.inspect_llvm())
    team = _team(entry, code.native_name, [cpu_target.target_context.get_value_type(each) for each in types])
    team.triple, team.data_layout = module.triple, module.data_layout
    module.link_in(llvm.parse_assembly(str(team)))
    for value in (*module.functions, *module.global_variables):
        if value.name != entry and not value.is_declaration:
            value.linkage = "internal"
    return module


def _team(entry: str, kernel: str, types: list[Any]) -> Any:
    """A function of an array of the kernel's arguments, which each thread calls.

    The array's first entry counts the workers that have been claimed, and the thread runs one after another.
    """
    module, long = ir.Module(), ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [long.as_pointer()]), entry)
    start, claim, work, end = (function.append_basic_block() for _ in range(4))
    builder, (array,) = ir.IRBuilder(start), function.args
    values = [builder.load(builder.gep(array, [long(place)])) for place in range(1, len(types))]
    values = [
        each if kind == long else builder.inttoptr(each, kind) for each, kind in zip(values, types[1:], strict=True)
    ]
    builder.branch(claim)
    builder.position_at_end(claim)
    worker = builder.atomic_rmw("add", array, long(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", worker, values[0]), work, end)
    builder.position_at_end(work)
    builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), types), kernel), [worker, *values])
    builder.branch(claim)
    builder.position_at_end(end)
    builder.ret_void()
    return module


def _for_numba(function: FunctionType, constants: dict[str, bool]) -> FunctionType:
    def meaning(name: str, value: Any) -> object:
        return _helper(value, *constants.items()) if is_helper(value) else constants.get(name, value)

    return rebuilt(function, meaning, BUILTINS)


@cache
def _helper(function: FunctionType, *constants: tuple[str, bool]) -> FunctionType:
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(_for_numba(function, dict(constants)))
