"""Sums over people's particles, by torch or by a program's trace."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pincvi.inference.backends.closed_form import Kernel, Particles, in_parameters
from pincvi.inference.backends.likelihoods import ManyLikelihoods
from pincvi.inference.backends.trace import gradient_for, gradients_by_person, kernel_for
from pincvi.inference.sample import Block, Sample
from pincvi.models.populations.families import Family, Values
from pincvi.models.program import Program
from pincvi.models.traced import TracedProgram
from pincvi.numerics.particles import BasePoints


class Wake(NamedTuple):
    """What one step of reweighted wake-sleep needs."""

    loss: Tensor  # its gradient in the guide's a and b is that of KL(posterior ‖ guide), per person and coordinate
    log_marginal: Tensor  # (person,)
    mean_log_weight: Tensor  # (person,): the ELBO
    gradient: Tensor | None  # of the log-likelihood


@dataclass(frozen=True)
class ParticleLikelihood(ManyLikelihoods):
    """Importance sampling from each person's guide, with their base points fixed.

    Given constrained parameters as its `origin`, the guide is carried along with the population's departure from them.
    A sample with `shifts` needs a tilted guide, and has only `by_person`, `each` and `weighted`.
    """

    program: Program
    family: Family
    sample: Sample
    summary: tuple[Tensor, Tensor]  # the family's, of each person's guide
    points: BasePoints
    origin: Tensor | None = None
    first_set: int = 0  # of the points, which the first person takes; a multiple of `LANES`
    by_draw: bool = False  # whether each draw has its own run of every set, in `at` and `log_marginals`

    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        totals = []
        for constrained, own in zip(draws, self._for_each(len(draws)), strict=True):
            gradient = gradient_for(self.program, constrained)
            for block, latent, log_volume in own.placed(gradient.kernel.values):
                gradient.add(block, latent, log_volume)
            totals.append(gradient.total())
        values, gradients = map(torch.stack, zip(*totals, strict=True))
        return values, gradients

    def log_marginals(self, draws: Tensor) -> Tensor:
        """log p(responses) (draw, person)."""
        pairs = zip(draws, self._for_each(len(draws)), strict=True)
        return torch.stack([own.each(lambda some: (some.nodes.log_marginal,), draw[None])[0] for draw, own in pairs])

    def _for_each(self, draws: int) -> list["ParticleLikelihood"]:
        if not self.by_draw:
            return draws * [self]
        return [replace(self, points=points, by_draw=False) for points in self.points.runs(draws)]

    def moments(self, draws: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Means and SDs (person, quantity) of each mastery and trait, and log p(responses) (person,).

        They are averaged over the `draws`, each of which takes an equal run of the particles.
        """

        def summarise(particles: Particles) -> tuple[Tensor, ...]:
            scored = self.program.scored(particles.latent, particles.log_mastery)
            return *particles.nodes.moments(scored), particles.nodes.log_marginal

        mean, sd, log_marginal = self.each(summarise, draws)
        return mean, sd, log_marginal

    def each(self, work: Callable[[Particles], tuple[Tensor, ...]], draws: Tensor) -> list[Tensor]:
        """The results (person, ...) of `work` on people's weighted particles."""
        return [torch.cat(part) for part in zip(*map(work, self._particles(draws)), strict=True)]

    def weighted(self, draws: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Particles' weights (node, person) and mastery (node, person, attribute), for successive people."""
        return ((each.nodes.weights, each.log_mastery.exp()) for each in self._particles(draws))

    def _particles(self, draws: Tensor) -> Iterator[Particles]:
        kernel, nodes = kernel_for(self.program, draws), self.program.nodes(self.points.count, len(draws))
        shared = kernel.values
        for block in self.sample.blocks(nodes * self.program.attributes, nodes):
            kernel.values = self.sample.shifted(shared, block.people)
            yield kernel.weigh(block.signs.float(), block.items, *self._place(block, kernel.values))

    def wake(self, constrained: Tensor, a: Tensor, b: Tensor, *, differentiate: bool) -> Wake:
        """For a minibatch, whose summary is that of `a` and `b`. The host does not wait for any of it."""
        program, sample = self.program, self.sample
        block = Block(slice(0, len(sample)), slice(None), sample.signs.T.contiguous(), sample.weights)
        gradient = gradient_for(program, constrained) if differentiate else None
        kernel = gradient.kernel if gradient else kernel_for(program, constrained.detach()[None])
        latent, log_volume = self._place(block, kernel.values)
        if gradient:
            nodes = gradient.add(block, latent, log_volume).nodes
        else:
            nodes = kernel.weigh(block.signs.float(), block.items, latent, log_volume).nodes
        merged, loss = nodes.merged(len(latent) if program.latent_size else 1), nodes.weights.new_zeros(())
        if program.latent_size:
            fixed = {name: value.detach() for name, value in kernel.values.items()}
            loss = self.family.cross_entropy(merged, latent.detach(), a, b, fixed)
        mean_log_weight = nodes.log_marginal + (len(merged.weights) * merged.weights).log().mean(0)
        return Wake(loss, nodes.log_marginal, mean_log_weight, gradient.total()[1] if gradient else None)

    def by_person(self, constrained: Tensor) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """Blocks, the numbers of the parameters that bear on each, and unweighted gradients (parameter, person)."""
        if isinstance(self.program, TracedProgram):
            every = torch.arange(len(constrained), device=constrained.device)
            for block, *placed in self.placed({}):
                yield block, every, gradients_by_person(self.program, constrained, block, *placed)
            return
        kernel = Kernel(self.program, constrained.detach()[None])
        shared, heights = kernel.values, kernel.heights
        for block in self.blocks:
            # Everyone gets a copy of the population's values, so that autograd keeps their gradients apart.
            people = len(block.weights)
            copies = {name: value.repeat(1, 1, people, 1) for name, value in shared.items()}
            kernel.values = {
                name: each.requires_grad_() for name, each in self.sample.shifted(copies, block.people).items()
            }
            kernel.heights = heights.repeat(1, 1, people, 1).requires_grad_()
            copied = [kernel.heights] * bool(heights.numel()) + [*kernel.values.values()]
            unweighted = replace(block, weights=torch.ones_like(block.weights))
            _, by_line, linear = kernel.differentiate(unweighted, *self._place(block, kernel.values))
            own = () if linear is None else torch.autograd.grad(linear, copied)
            by_population = torch.cat([by_line.new_empty(0, people), *(each[0, 0].T for each in own)])
            yield in_parameters(self.program, block, by_line, by_population)

    def second_moments(self, constrained: Tensor) -> Tensor:
        """The weighted sum of E[s sᵀ], where s is the complete-data score in the lines of two different items.

        It is (item, base or span, item, base or span).
        """
        kernel = Kernel(self.program, constrained.detach()[None])
        numbers = torch.arange(2 * self.program.items, device=constrained.device).view(-1, 2)
        second = constrained.new_zeros(numbers.numel(), numbers.numel())
        for block, *placed in self.placed(kernel.values):
            particles, used = kernel.weigh(block.signs.float(), block.items, *placed), numbers[block.items].flatten()
            by_base = (particles.nodes.weights * block.weights).sqrt() / particles.likelihood * block.signs[:, None]
            scores = torch.stack([by_base, by_base * particles.product], 1).flatten(0, 1).flatten(1)
            second[used[:, None], used] += scores @ scores.T
        return second.view(*numbers.shape, *numbers.shape)

    @cached_property
    def blocks(self) -> list[Block]:
        nodes = self.program.nodes(self.points.count)
        return self.sample.blocks(nodes * self.program.attributes, nodes)

    def placed(self, values: Values) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """Blocks, with their particles and log volumes."""
        return ((block, *self._place(block, values)) for block in self.blocks)

    def carriage(self, values: Values) -> tuple[Tensor, Tensor] | None:
        """As in `Population.carriage`, from the origin."""
        if self.origin is None or not values:
            return None
        return self.program.population.carriage(self.program.layout.split(self.origin.detach()).population, values)

    def _place(self, block: Block, values: Values) -> tuple[Tensor, Tensor]:
        points = self.points.window(self.first_set + block.people.start, len(block.weights))
        first, second = (each[block.people] for each in self.summary)
        if carriage := self.carriage({name: each[0, 0] for name, each in values.items()}):
            first, second = self.family.carried((first, second), *(each.float() for each in carriage))
        return self.family.place(points, (first, second), values)
