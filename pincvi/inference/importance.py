"""People's posteriors by importance sampling from the encoder's guide."""

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.kernel import Kernel
from pincvi.inference.sample import Sample, booklet_order
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints


class SampledPosterior:
    """People's posteriors, averaged over `draws` (draw, parameter) of the natural parameters.

    With one set of `points`, everyone shares it and a person's result depends on their responses alone.
    """

    def __init__(self, program: Program, encoder: Encoder, draws: Tensor, points: BasePoints) -> None:
        self._program = program
        self._encoder = encoder
        self._points = points
        self._kernel = Kernel(program, draws)

    def __call__(self, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Means and SDs (person, quantity) of each mastery and trait, and log p(responses) (person,)."""
        program = self._program
        order = booklet_order(signs)
        sample = Sample(signs[order], torch.ones_like(order))
        centres, widths = self._encoder.proposal(sample.signs)
        parts = []
        for block in sample.blocks(self._points.count * program.attributes, self._points.count):
            points = self._points.window(block.people.start, len(block.weights))
            placed = points.place(centres[block.people], widths[block.people])
            particles = self._kernel.weigh(block.signs.float(), block.items, *placed)
            scored = program.scored(particles.latent, particles.log_mastery)
            parts.append((*particles.nodes.moments(scored), particles.nodes.log_marginal))
        back = order.argsort()
        mean, sd, log_marginal = (torch.cat(part)[back] for part in zip(*parts, strict=True))
        return mean, sd, log_marginal
