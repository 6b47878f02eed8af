import subprocess
import sys

import torch

from pincvi.numerics.derivatives import hessian, jacobian

AT = torch.tensor([0.3, -1.2, 2.0], dtype=torch.float64)


def outputs(x):
    return torch.cat([x.softmax(-1), x.prod(-1, keepdim=True), 3 * x[..., :1]], -1)


def test_they_equal_torchs_own():
    torch.testing.assert_close(jacobian(outputs, AT), torch.autograd.functional.jacobian(outputs, AT))
    torch.testing.assert_close(
        hessian(lambda x: outputs(x).square().sum(-1), AT),
        torch.autograd.functional.hessian(lambda x: outputs(x).square().sum(), AT),
    )


def test_a_fit_with_a_warm_cache_imports_no_compiler(fitted):
    fitted("pinc")  # compiles its kernels, unless that is done
    script = (
        "import sys, pincvi; q = 4 * [[1, 0], [0, 1], [1, 1]]; "
        "pincvi.fit(pincvi.simulate(q, model='pinc', n=2000).responses, q, model='pinc', device='cpu'); "
        "print(*{'numba', 'sympy', 'torch._dynamo'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
