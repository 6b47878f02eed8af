"""People's posteriors by importance sampling from the encoder's guide."""

from collections.abc import Callable, Sequence

from torch import Tensor

from pincvi.guides.encoder import Encoder
from pincvi.inference.backends.choosing import particle_likelihood
from pincvi.inference.backends.closed_form import Particles
from pincvi.inference.backends.particles import ParticleLikelihood
from pincvi.inference.sample import Sample, booklet_order, is_complete
from pincvi.kernels.language import LANES
from pincvi.models.program import Program
from pincvi.numerics.particles import BasePoints


class SampledPosterior:
    """People's posteriors, averaged over `draws` (draw, parameter) of the constrained parameters.

    With one set of `points`, everyone shares it and a person's result depends on their responses alone.
    """

    def __init__(self, program: Program, encoder: Encoder, draws: Tensor, points: BasePoints) -> None:
        self._program, self._encoder, self._draws, self._points = program, encoder, draws, points

    def __call__(self, signs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Means and SDs (person, quantity) of each mastery and trait, and log p(responses) (person,)."""
        mean, sd, log_marginal = self._in_order(lambda some: some.moments(self._draws), signs)
        return mean, sd, log_marginal

    def each(
        self, work: Callable[[Particles], tuple[Tensor, ...]], signs: Tensor, proposal: tuple[Tensor, Tensor]
    ) -> Sequence[Tensor]:
        """The results (person, ...) of `work` on people's weighted particles, given the encoder's `proposal`."""
        return self._in_order(lambda some: some.each(work, self._draws), signs, proposal)

    def _in_order(
        self,
        work: Callable[[ParticleLikelihood], Sequence[Tensor]],
        signs: Tensor,
        proposal: tuple[Tensor, Tensor] | None = None,
    ) -> Sequence[Tensor]:
        """People are put in order of booklet for the `work`, unless they are few or have answered everything."""
        first, second = proposal or self._encoder.proposal(signs)
        order = None if len(signs) <= LANES or is_complete(signs) else booklet_order(signs)
        if order is not None:
            signs, first, second = signs[order], first[order], second[order]
        sample = Sample(signs, first.new_ones(len(signs)))
        results = work(particle_likelihood(self._program, self._encoder.family, sample, (first, second), self._points))
        if order is None:
            return results
        back = order.argsort()
        return [each[back] for each in results]
