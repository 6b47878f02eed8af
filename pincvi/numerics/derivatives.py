"""Jacobians and Hessians of functions that take a batch (copy, input), by two backward passes over copies of the input.

torch's own functions for these import its compiler and SymPy, which takes a third as long as a small fit. So does
`torch.autograd.grad` when it is given the outputs' gradients, for which `pull_back` stands in.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def pull_back(outputs: Tensor, gradient: Tensor, inputs: Tensor) -> Tensor:
    """The gradient in the `inputs`, given that in the `outputs`."""
    return torch.autograd.grad((outputs * gradient).sum(), inputs)[0]


@torch.enable_grad()
def jacobian(function: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """(output, input). It differentiates the pull-back, so it needs a copy for each input and not for each output."""
    copies = _copies(at)
    outputs = function(copies)
    weights = torch.zeros_like(outputs).requires_grad_()
    return _differentiated((outputs * weights).sum(), copies, weights).T


@torch.enable_grad()
def with_gradients(function: Callable[[Tensor], Tensor], at: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs and the Jacobian of a function of one vector, for one too costly to take a copy for each input."""
    outputs = function(at := at.detach().requires_grad_())
    return outputs.detach(), torch.stack([torch.autograd.grad(each, at, retain_graph=True)[0] for each in outputs])


@torch.enable_grad()
def hessian(function: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """(input, input), of a function with one output (copy,)."""
    copies = _copies(at)
    return _differentiated(function(copies).sum(), copies, copies)


def _copies(at: Tensor) -> Tensor:
    return at.detach().repeat(len(at), 1).requires_grad_()


def _differentiated(total: Tensor, copies: Tensor, inputs: Tensor) -> Tensor:
    """The gradient in `inputs` of each copy's derivative in its own entry."""
    (gradients,) = torch.autograd.grad(total, copies, create_graph=True)
    return torch.autograd.grad(gradients.trace(), inputs)[0]
