"""Running a kernel on the device of its tensors."""

import importlib.util
import inspect
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from pincvi.errors import InputError
from pincvi.kernels import language
from pincvi.kernels.arguments import Launch, Within
from pincvi.kernels.language import LANES

NUMBA, TRITON, TORCH = "numba", "triton", "torch"

_TYPES = {
    language.Bytes: torch.int8,
    language.Ints: torch.int32,
    language.Longs: torch.int64,
    language.Floats: torch.float32,
    language.Doubles: torch.float64,
}
_THREAD_WORK = 2**14  # operations on lanes, which take about as long as waking a thread
_WARPS = 32  # that one multiprocessor of a GPU holds at once
_GPU_SCRATCH = 2**28  # entries
_GPU_COPIES, _GPU_SUMS = 64, 2**25  # the most copies of a kernel's sums, and the most entries in them all

_chosen: ContextVar[str | None] = ContextVar("backend", default=None)
_impatient = ContextVar("impatient", default=False)
_MISSING = object()
_compiling = threading.Lock()


def backend_on(device: torch.device) -> str:
    """The one in `using`, or else the device's compiler. PINCVI_BACKEND=torch turns the compilers off."""
    if chosen := _chosen.get():
        return chosen
    return _default(device)


@cache
def _default(device: torch.device) -> str:
    if (asked := os.environ.get("PINCVI_BACKEND") or "auto") not in ("auto", TORCH):
        raise InputError(f"PINCVI_BACKEND is {asked!r}. Set it to 'torch' or 'auto', or leave it unset.")
    if asked == TORCH:
        return TORCH
    return NUMBA if device.type == "cpu" else TRITON if importlib.util.find_spec("triton") else TORCH


@contextmanager
def without_compiling(small: bool) -> Iterator[None]:
    """For a `small` job, a kernel that would first have to be compiled is left to torch.

    That is for scores alone, which agree on every backend. A fit would depend on what happened to be in the cache.
    """
    token = _impatient.set(small)
    try:
        yield
    finally:
        _impatient.reset(token)


@contextmanager
def using(backend: str) -> Iterator[None]:
    """Every kernel runs on that backend, whatever the device and the size of the job."""
    token = _chosen.set(backend)
    try:
        yield
    finally:
        _chosen.reset(token)


@dataclass(slots=True)
class Workers:
    """How a launch is shared out. Worker w takes tasks w, w + count and so on, and adds to copy w % copies of a sum."""

    device: torch.device
    count: int
    copies: int


def workers_for(device: torch.device, tasks: int, work: float, scratch: int, sums: int = 0) -> Workers:
    """For `tasks` that take about `work` operations on lanes in all, with `scratch` rows each, and `sums` entries."""
    if device.type == "cpu":
        count = max(min(torch.get_num_threads(), tasks, int(work / _THREAD_WORK)), 1)
        return Workers(device, count, count)
    most = _WARPS * torch.cuda.get_device_properties(device).multi_processor_count
    count = max(min(most, tasks, _GPU_SCRATCH // (LANES * scratch + 1)), 1)
    return Workers(device, count, max(min(count, _GPU_COPIES, _GPU_SUMS // (sums + 1)), 1))


class Kernel:
    """A function in the kernel language, with values for those of its module's constants that choose its branches.

    Its first arguments are `worker`, `workers` and `slab`. A worker's own scratch rows lie `worker × slab` entries
    beyond each pointer that it is given to them.
    """

    def __init__(self, function: Any, **constants: bool) -> None:
        self.function: FunctionType = function
        self.constants = constants
        parameters = list(inspect.signature(function).parameters.values())[3:]
        self._types = [(each.name, _TYPES.get(each.annotation)) for each in parameters]
        self._compiled: dict[str, Callable[[Launch], None]] = {}

    def serves(self, device: torch.device) -> bool:
        """Whether to run it there, in place of torch."""
        if torch.compiler.is_exporting() or (backend := backend_on(device)) == TORCH:
            return False
        if backend in self._compiled or _chosen.get() or not _impatient.get():
            return True
        return backend == NUMBA and _target(NUMBA).is_ready(self.function, self.constants)

    def __call__(self, workers: Workers, scratch: Mapping[str, int], **arguments: Tensor | int | None) -> None:
        """`scratch` gives the number of rows of each argument that is scratch. None stands for an unused pointer."""
        slab, start = LANES * (sum(scratch.values()) + 1), 0
        memory = torch.empty(workers.count * slab, dtype=torch.float32, device=workers.device)
        values: list[Tensor | int | Within] = [workers.count, slab]
        for name, dtype in self._types:
            value: Any = arguments.get(name, _MISSING)
            if dtype is None:
                value = int(value)
            elif value is None or value is _MISSING:
                value, start = Within(start, dtype), start + LANES * (value is _MISSING and scratch[name])
            else:  # a kernel checks nothing itself
                assert value.dtype is dtype and value.is_contiguous() and value.is_cpu == memory.is_cpu, name  # noqa: PT018
            values.append(value)
        self.compiled(backend_on(workers.device))(Launch(workers.count, memory, values))

    def compiled(self, backend: str) -> Callable[[Launch], None]:
        if backend not in self._compiled:
            with _compiling:
                if backend not in self._compiled:
                    self._compiled[backend] = _target(backend).compiled(self.function, self.constants)
        return self._compiled[backend]


def _target(backend: str) -> Any:
    return importlib.import_module(f"pincvi.kernels.{backend}_target")
