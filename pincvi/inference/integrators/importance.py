"""People's posteriors by importance sampling from the encoder's guide."""

from collections.abc import Callable

import torch
from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.backends.choosing import kernel_for
from pincvi.inference.backends.closed_form import Particles
from pincvi.inference.sample import Sample, booklet_order
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints


class SampledPosterior:
    """People's posteriors, averaged over `draws` (draw, parameter) of the constrained parameters.

    With one set of `points`, everyone shares it and a person's result depends on their responses alone.
    """

    def __init__(self, program: Program, encoder: Encoder, draws: Tensor, points: BasePoints) -> None:
        self._program = program
        self._encoder = encoder
        self._points = points
        self._kernel = kernel_for(program, draws)

    def __call__(self, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Means and SDs (person, quantity) of each mastery and trait, and log p(responses) (person,)."""

        def summarise(particles: Particles) -> tuple[Tensor, ...]:
            scored = self._program.scored(particles.latent, particles.log_mastery)
            return *particles.nodes.moments(scored), particles.nodes.log_marginal

        mean, sd, log_marginal = self.each(summarise, signs, self._encoder.proposal(signs))
        return mean, sd, log_marginal

    def each(
        self, work: Callable[[Particles], tuple[Tensor, ...]], signs: Tensor, proposal: tuple[Tensor, Tensor]
    ) -> list[Tensor]:
        """The results (person, ...) of `work` on people's weighted particles, given the encoder's `proposal`."""
        program, order = self._program, booklet_order(signs)
        sample, first, second = Sample(signs[order], torch.ones_like(order)), proposal[0][order], proposal[1][order]
        parts = []
        nodes = program.nodes(self._points.count, self._kernel.draws)
        for block in sample.blocks(nodes * program.attributes, nodes):
            points, summary = (
                self._points.window(block.people.start, len(block.weights)),
                (first[block.people], second[block.people]),
            )
            placed = self._encoder.family.place(points, summary, self._kernel.values)
            parts.append(work(self._kernel.weigh(block.signs.float(), block.items, *placed)))
        back = order.argsort()
        return [torch.cat(part)[back] for part in zip(*parts, strict=True)]
