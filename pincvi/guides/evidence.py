"""A guide for a normal population that needs no training."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pincvi.guides.messages import MessagePassing
from pincvi.guides.perceptron import BuiltIn
from pincvi.models.populations.families import TiltedNormal
from pincvi.models.populations.independent_beta import IndependentBeta
from pincvi.models.program import Program
from pincvi.numerics import beta, normals

_MIN_PRECISION = 1e-3


class Evidence(BuiltIn):
    """A network for `Encoder`, which says what the answers add to a `TiltedNormal`, sitting after sitting.

    Uniform mastery has standard normal probits. So the answers add what belief propagation finds under that population,
    less the standard normal. Each of the `sittings` is a program, and the constrained parameters of its items.
    """

    def __init__(self, sittings: Sequence[tuple[Program, Tensor]]) -> None:
        super().__init__()
        self._sittings = [MessagePassing(program.of(IndependentBeta()), items) for program, items in sittings]

    def forward(self, signs: Tensor) -> Tensor:
        parts = signs.split([each.program.items for each in self._sittings], 1)
        shapes = [each(part.contiguous()).exp().chunk(2, 1) for each, part in zip(self._sittings, parts, strict=True)]
        mean, sd = normals.of_probits(*beta.moments(*(torch.cat(each, 1) for each in zip(*shapes, strict=True))))
        precision = (sd.square().reciprocal() - 1).clamp(min=_MIN_PRECISION)
        return TiltedNormal.outputs(mean * (1 + precision), precision)
