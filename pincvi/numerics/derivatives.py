"""Jacobians by reverse mode alone. torch's forward mode takes over a second to set itself up."""

from collections.abc import Callable

import torch
from torch import Tensor


@torch.enable_grad()
def tall_jacobian(function: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """(output, input), in a pass for each input: it differentiates the pull-back, which is linear in the outputs."""
    at = at.detach().requires_grad_()
    outputs = function(at)
    weights = torch.zeros_like(outputs).requires_grad_()
    (pulled,) = torch.autograd.grad(outputs, at, weights, create_graph=True)
    identity = torch.eye(len(at), dtype=at.dtype, device=at.device)
    return torch.autograd.grad(pulled, weights, identity, is_grads_batched=True)[0].T
