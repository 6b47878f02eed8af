"""Each program's backend."""

from torch import Tensor

from pincvi.inference.backends.closed_form import Gradient, Kernel
from pincvi.inference.backends.trace import TraceGradient, TraceKernel
from pincvi.models.program import Program
from pincvi.models.traced import TracedProgram


def kernel_for(program: Program, draws: Tensor) -> Kernel | TraceKernel:
    return TraceKernel(program, draws) if isinstance(program, TracedProgram) else Kernel(program, draws)


def gradient_for(program: Program, constrained: Tensor) -> Gradient | TraceGradient:
    return TraceGradient(program, constrained) if isinstance(program, TracedProgram) else Gradient(program, constrained)
