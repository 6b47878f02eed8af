"""Running a C function on several threads at once.

They are torch's own OpenMP threads where those can be reached. After each of torch's operations they spin for some
milliseconds, and any other thread would have to share a core with one of them: on two cores that halves the speed.
"""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import torch

_Function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # ctypes lets go of the interpreter's lock during a call
_PROCESS = os.getpid()


def run_team(function: int, data: int, threads: int) -> None:
    """Both are addresses. The function must finish all the work, however few threads call it."""
    if threads == 1:
        _Function(function)(data)
    elif (parallel := _openmp()) and os.getpid() == _PROCESS:  # OpenMP's threads do not survive a fork
        parallel(function, data, torch.get_num_threads(), 0)  # a team of another size would be started afresh
    else:
        others = [_pool(os.getpid()).submit(_Function(function), data) for _ in range(1, threads)]
        try:
            _Function(function)(data)
        finally:
            wait(others)  # even after an interrupt, since they are writing to the caller's tensors


@cache
def _openmp() -> Any:
    """What GCC makes of `#pragma omp parallel`. LLVM's OpenMP has it too, but Windows has no way to it."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes, parallel.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "pincvi")
