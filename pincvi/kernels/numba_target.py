"""Running a kernel on the CPU: its machine code is kept in a file.

Numba's own cache would need Numba itself to be imported and set up in every process, which takes 0.8 s. Loading the
code by llvmlite, the library beneath Numba, takes 0.05 s.
"""

import hashlib
import os
import tempfile
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from pincvi.garbage import uncollected
from pincvi.kernels.arguments import Launch, Within
from pincvi.kernels.threads import run_team

_ENGINES: list[object] = []  # which own the code
_ENTRY = "team"
_CHECKSUM = 32  # bytes, at the start of a file


def is_ready(kernel: FunctionType, constants: dict[str, bool]) -> bool:
    """Whether it can run without being compiled."""
    return _read(_path(kernel, constants)) is not None


def compiled(kernel: FunctionType, constants: dict[str, bool]) -> Callable[[Launch], None]:
    if (code := _read(path := _path(kernel, constants))) is None:
        _write(path, code := _machine_code(kernel, constants))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(_ENTRY)

    def run(launch: Launch) -> None:
        values, scratch = array("q", [0]), launch.memory.data_ptr()
        for each in launch.arguments:
            kind: Any = type(each)
            values.append(each if kind is int else scratch + 4 * each[0] if kind is Within else each.data_ptr())  # type: ignore
        run_team(address, values.buffer_info()[0], launch.workers)

    _ENGINES.append(engine)
    return run


@uncollected()
def _machine_code(kernel: FunctionType, constants: dict[str, bool]) -> bytes:
    from pincvi.kernels.numba_source import module_of

    module = module_of(kernel, constants, _ENTRY)
    # A kernel's loops are short, so unrolling them slows it down.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_interleaving = options.loop_vectorization = False
    builder = llvm.create_pass_builder(_machine(), options)
    builder.getModulePassManager().run(module, builder)
    # Numba's wrapper would report an exception through Numba itself. A kernel raises none, so all that was dead code.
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
    """It changes with the processor, the compiler and the source, so machines and versions can share a folder."""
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
