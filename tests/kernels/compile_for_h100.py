"""Compiles every kernel for sm_90, which needs no GPU. It has its own process, which no interpreter has patched."""

import inspect

import triton
from triton.backends.compiler import GPUTarget

from pincvi.kernels import language
from pincvi.kernels.catalogue import KERNELS
from pincvi.kernels.triton_target import OPTIONS, translated

TYPES = {
    int: "i32",
    language.Bytes: "*i8",
    language.Ints: "*i32",
    language.Longs: "*i64",
    language.Floats: "*fp32",
    language.Doubles: "*fp64",
}

for kernel in KERNELS:
    types = {each.name: TYPES[each.annotation] for each in inspect.signature(kernel.function).parameters.values()}
    source = triton.compiler.ASTSource(translated(kernel.function, kernel.constants), types)
    built = triton.compile(source, GPUTarget("cuda", 90, 32), OPTIONS).asm
    assert built["cubin"].startswith(b"\x7fELF")
    assert ".target sm_90" in built["ptx"]
    # A row needs no barrier only as long as each lane stays with one thread.
    assert built["ttgir"].count("#ttg.blocked<") == 1
    assert "sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [1]" in built["ttgir"]
    print(kernel.function.__name__)
