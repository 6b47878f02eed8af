import inspect

import pytest

from pincvi.kernels import language
from pincvi.kernels.grid import SUM_OVER_GRID
from pincvi.kernels.messages import PASS_MESSAGES
from pincvi.kernels.particles import SAMPLE_PEOPLE
from pincvi.kernels.perceptron import ENCODE_PEOPLE

KERNELS = {
    "grid": SUM_OVER_GRID,
    "messages": PASS_MESSAGES,
    "perceptron": ENCODE_PEOPLE,
    "betas": SAMPLE_PEOPLE[False],
    "tilted": SAMPLE_PEOPLE[True],
}
TRITON_TYPES = {
    int: "i32",
    language.Bytes: "*i8",
    language.Ints: "*i32",
    language.Longs: "*i64",
    language.Floats: "*fp32",
    language.Doubles: "*fp64",
}


@pytest.mark.parametrize("target", ["triton"], indirect=True)
@pytest.mark.parametrize("name", KERNELS)
def test_triton_compiles_it_for_an_h100(target, name, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from pincvi.kernels.triton_target import OPTIONS, translated

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = KERNELS[name]
    types = {
        each.name: TRITON_TYPES[each.annotation] for each in inspect.signature(kernel.function).parameters.values()
    }
    source = triton.compiler.ASTSource(translated(kernel.function, kernel.constants), types)
    built = triton.compile(source, GPUTarget("cuda", 90, 32), OPTIONS)
    assert built.asm["cubin"].startswith(b"\x7fELF")
    assert ".target sm_90" in built.asm["ptx"]
    # A row needs no barrier only as long as each lane stays with one thread.
    assert "convert_layout" not in built.asm["ttgir"]
    assert "sizePerThread = [1]" in built.asm["ttgir"]
    assert "#blocked1" not in built.asm["ttgir"]
