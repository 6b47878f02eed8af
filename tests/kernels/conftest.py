import importlib.util
import os

import pytest
import torch


@pytest.fixture(params=["numba", "triton", pytest.param("cuda", marks=pytest.mark.cuda)])
def target(request):
    """A backend and a device. Triton's kernels run under its interpreter on the CPU, and compiled on a GPU."""
    if request.param != "numba" and not importlib.util.find_spec("triton"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("triton is not installed")
    if request.param == "triton" and torch.cuda.is_available():
        pytest.skip("the interpreter leaves Triton unable to compile for the GPU")
    return "numba" if request.param == "numba" else "triton", torch.device(
        "cuda:0" if request.param == "cuda" else "cpu"
    )
