"""The built-in network from responses to Betas."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from pincvi.kernels.language import LANES
from pincvi.kernels.launching import workers_for
from pincvi.kernels.perceptron import ENCODE_PEOPLE, ERRORS, MOMENTS, OUTPUTS, scratch_rows
from pincvi.models.program import Program

_LAYERS = "first", "second", "last", "first_bias", "second_bias", "last_bias"


class BuiltIn(nn.Module):
    """A network that a saved model can rebuild, unlike a user's own."""


class Perceptron(BuiltIn):
    """The trained network: two hidden layers, over each answer's sign and whether it is there."""

    def __init__(self, program: Program, rng: np.random.Generator, width: int | None = None, betas: int = 0) -> None:
        """By default it gives a Beta for each quantity that is scored."""
        super().__init__()
        width = width or min(16 * max(program.latent_size // 2 + 1, program.items // 64, 3), 256)
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
        for inputs, outputs in pairwise([2 * program.items, width, width, 2 * (betas or program.scored_size)]):
            start = rng.standard_normal((inputs, outputs), np.float32) / math.sqrt(inputs)
            self.weights.append(torch.as_tensor(start, device=program.device))
            self.biases.append(torch.zeros(outputs, dtype=torch.float32, device=program.device))
        with torch.no_grad():
            self.weights[0].mul_(0.3)
            self.weights[-1].zero_()  # every guide starts as Beta(1, 1)

    def forward(self, signs: Tensor) -> Tensor:
        if self.fuses(signs):
            return self._run(signs, OUTPUTS).T
        signs = signs.float()
        (first, second, last), (first_bias, second_bias, last_bias) = self.weights, self.biases
        by_sign, by_presence = first.chunk(2)
        hidden = torch.addmm(first_bias, signs, by_sign).addmm_(signs.abs(), by_presence)
        hidden = torch.addmm(second_bias, silu(hidden, inplace=True), second)
        # The output has people as its fastest axis, so that arithmetic on its few columns vectorises.
        return torch.addmm(last_bias[:, None], last.T, silu(hidden, inplace=True).T).T

    def fuses(self, signs: Tensor) -> bool:
        """Whether the fused kernel serves, which autograd cannot follow."""
        learning = torch.is_grad_enabled() and self._tensors[0].requires_grad
        return not learning and signs.dtype == torch.int8 and ENCODE_PEOPLE.serves(signs.device)

    def moments(self, signs: Tensor, attributes: int) -> tuple[Tensor, Tensor]:
        """As `Encoder.moments`, by the fused kernel."""
        mean, sd = self._run(signs, MOMENTS, attributes).T.chunk(2, 1)
        return mean, sd

    @torch.no_grad()
    def regress(self, signs: Tensor, attributes: int, targets: Tensor, emphasis: Tensor) -> None:
        """Sets the gradients of the squared errors of `moments`, by the fused kernel.

        The errors are from the `targets` (person, 2 × Beta), and each Beta's count by its `emphasis`.
        """
        weights, rows = self._tensors[:3], self._run(signs, ERRORS, attributes, targets, emphasis)
        inputs, outputs = zip(*(each.shape for each in weights), strict=True)
        given, slopes = rows.tensor_split([sum(inputs)])
        parts = zip(given.split(inputs), slopes.split(outputs), strict=True)
        gradients = [*(one @ other.T for one, other in parts), *slopes.sum(1).split(outputs)]
        for tensor, gradient in zip(self._tensors, gradients, strict=True):
            tensor.grad = gradient

    @property
    def _tensors(self) -> list[Tensor]:
        """The weights, and then the biases. Going through a `ParameterList` would take as long as scoring someone."""
        return [each for part in self._modules.values() for each in part._parameters.values()]  # type: ignore

    def _run(
        self,
        signs: Tensor,
        wanted: int,
        attributes: int = 0,
        targets: Tensor | None = None,
        emphasis: Tensor | None = None,
    ) -> Tensor:
        """(row, person)."""
        tensors, (people, items) = self._tensors, signs.shape
        (width, outputs), tiles = tensors[2].shape, -(-people // LANES)
        scratch, work = scratch_rows(items, width, outputs // 2), tiles * width * (2 * items + width + outputs)
        workers = workers_for(signs.device, tiles, work / 2, sum(scratch.values()))
        found = tensors[0].new_empty(scratch["layers"] if wanted == ERRORS else outputs, tiles * LANES)
        ENCODE_PEOPLE(
            workers,
            scratch,
            signs=signs.contiguous(),
            people=people,
            items=items,
            **dict(zip(_LAYERS, tensors, strict=True)),
            width=width,
            betas=outputs // 2,
            attributes=attributes,
            wanted=wanted,
            targets=targets,
            emphasis=emphasis,
            found=found,
        )
        return found[:, :people]
