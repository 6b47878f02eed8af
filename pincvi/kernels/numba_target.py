"""Running a kernel on the CPU: its machine code is kept in a file, and its workers are threads.

Numba's own cache would need Numba itself to be imported and set up in every process, which takes 0.8 s. Loading the
code by llvmlite, the library beneath Numba, takes 0.05 s.
"""

import ctypes
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs
from torch import Tensor

_ENTRY = "kernel"
_CHECKSUM = 32  # bytes, at the start of a file


def is_ready(kernel: FunctionType, constants: dict[str, bool]) -> bool:
    """Whether it can run without being compiled."""
    return _read(_path(kernel, constants)) is not None


def compiled(kernel: FunctionType, constants: dict[str, bool]) -> Callable[[int, Sequence[Tensor | int]], None]:
    """A function of the number of workers, and of the kernel's arguments after the first."""
    if (code := _read(path := _path(kernel, constants))) is None:
        _write(path, code := _machine_code(kernel, constants))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    # ctypes lets go of the interpreter's lock during a call. Addresses and numbers alike have 64 bits.
    signature = ctypes.CFUNCTYPE(None, *kernel.__code__.co_argcount * [ctypes.c_int64])
    call: Any = signature(engine.get_function_address(_ENTRY))
    call.engine = engine  # which owns the code

    def run(workers: int, arguments: Sequence[Tensor | int]) -> None:
        values = [each if isinstance(each, int) else each.data_ptr() for each in arguments]
        others = [_pool(os.getpid()).submit(call, worker, *values) for worker in range(1, workers)]
        try:
            call(0, *values)
        finally:
            if others:
                wait(others)  # even after an interrupt, since they are writing to the caller's tensors

    return run


def _machine_code(kernel: FunctionType, constants: dict[str, bool]) -> bytes:
    from pincvi.kernels.numba_source import llvm_of

    text, name = llvm_of(kernel, constants)
    module = llvm.parse_assembly(text)
    module.get_function(name).name = _ENTRY
    for value in (*module.functions, *module.global_variables):
        if value.name != _ENTRY and not value.is_declaration:
            value.linkage = "internal"
    # Numba's wrapper would report an exception through Numba itself. A kernel raises none, so all that is dead code.
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options()))
    assert all(each.name.startswith("llvm.") for each in module.functions if each.is_declaration)
    return _machine().emit_object(module)


@cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _machine() -> Any:
    triple, name, features = _processor()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, codemodel="jitdefault", jit=True)


def _path(kernel: FunctionType, constants: dict[str, bool]) -> Path:
    folder = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("pincvi")
    return Path(folder, "kernels", "-".join([kernel.__name__, *filter(constants.get, constants), f"{_key()}.bin"]))


@cache
def _key() -> str:
    """It changes with the processor, the compiler and any kernel's source, so machines and versions can share a folder."""
    sources = (each.read_bytes() for each in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(repr((_processor(), llvmlite.__version__, *sources)).encode()).hexdigest()[:16]


def _read(path: Path) -> bytes | None:
    try:
        kept = path.read_bytes()
    except OSError:
        return None
    return kept[_CHECKSUM:] if hashlib.sha256(kept[_CHECKSUM:]).digest() == kept[:_CHECKSUM] else None


def _write(path: Path, code: bytes) -> None:
    """Where it cannot be kept, the next process compiles it again."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (partial := Path(folder, path.name)).write_bytes(hashlib.sha256(code).digest() + code)
            partial.replace(path)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each `process`, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "pincvi")
