"""Exact sums over the profiles of several sittings, by the forward algorithm of a hidden Markov model."""

from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor

from pincvi.inference.backends.closed_form import in_parameters
from pincvi.inference.backends.likelihoods import ManyLikelihoods
from pincvi.inference.integrators.grid import Grid, Table
from pincvi.inference.integrators.grid_likelihood import in_heights
from pincvi.inference.sample import Block, Sample, indicators
from pincvi.models.populations.base import Values
from pincvi.models.populations.higher_order_binary import HigherOrderBinary
from pincvi.models.populations.latent_transitions import LatentTransitions
from pincvi.models.program import Program

_MIN_LOG_LIKELIHOOD = -50.0  # beside a person's likeliest profile; it keeps clear of slow subnormal floats


class ForwardLikelihood(ManyLikelihoods):
    """For a program whose population is `LatentTransitions`, and whose every item belongs to one sitting."""

    def __init__(self, program: Program, sample: Sample) -> None:
        assert isinstance(program.population, LatentTransitions)
        self._program, self._population, self._sample = program, program.population, sample
        needs = program.q.unflatten(1, (program.population.sittings, -1))
        self._sittings = needs.amax(2).T.float()  # (sitting, item)
        # One sitting's profiles, for their items' chances. Its population goes unused.
        single = Program(HigherOrderBinary(), program.rule, needs.sum(1), program.item_priors)
        self._grid = Grid(single, needs.shape[2] * (2,))
        self._blocks = sample.blocks(self._grid.size * program.attributes, 4)

    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        values, gradients = draws.new_zeros(len(draws)), torch.zeros_like(draws)
        for draw, constrained in enumerate(draws):
            for log_marginal, (block, numbers, each) in self._differentiated(constrained):
                values[draw] += log_marginal.double() @ block.weights.double()
                gradients[draw, numbers] += each @ block.weights
        return values, gradients

    def by_person(self, constrained: Tensor) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """Blocks, the numbers of the parameters that bear on each, and unweighted gradients (parameter, person)."""
        return (gradients for _, gradients in self._differentiated(constrained))

    def weighted(self, draws: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """As `ParticleLikelihood.weighted`, for the last sitting and one draw."""
        for _, values, likelihoods, _ in self._prepared(draws[0]):
            weights = self._population.forward(values, likelihoods)[0]
            yield weights, self._grid.latent.float()[:, None].expand(*weights.shape, -1)

    def changes(self, constrained: Tensor) -> Tensor:
        """The probabilities (gain or loss, person, attribute) of each change from the first sitting to the last."""
        parts, last = [], self._population.sittings - 1
        for _, values, likelihoods, _ in self._prepared(constrained):
            *ends, both = (self._population.mastered(values, likelihoods, each) for each in ([last], [0], [0, last]))
            parts.append((torch.stack(ends) - both).clamp(0, 1).mT)
        return torch.cat(parts, 1)

    def _differentiated(self, constrained: Tensor) -> Iterator[tuple[Tensor, tuple[Block, Tensor, Tensor]]]:
        slopes = self._grid.slopes(self._single(constrained)).float().unflatten(2, (2, -1))
        owned = self._sittings[:, self._program.corners.item[: self._program.corners.size]]
        levers = (self._grid.height_slopes(self._single(constrained)).float() * owned[:, None, None]).flatten(2).mT
        for block, shared, likelihoods, peaks in self._prepared(constrained):
            with torch.enable_grad():
                # Everyone gets a copy of the population's values, so that autograd keeps their gradients apart.
                values = {name: each.expand(len(peaks), -1).requires_grad_() for name, each in shared.items()}
                inputs = [*(each.requires_grad_() for each in likelihoods), *values.values()]
                log_marginal = self._population.forward(values, likelihoods)[1]
                found = torch.autograd.grad(log_marginal.sum(), inputs)
            posteriors = [each.detach() * gradient for each, gradient in zip(likelihoods, found, strict=False)]
            by_answer = sum(
                (slopes[..., block.items] * own).flatten(2).mT @ posterior
                for own, posterior in zip(self._sittings[:, block.items], posteriors, strict=True)
            )
            by_height = reduce(torch.add, map(torch.matmul, levers, posteriors))
            by_height = in_heights(self._program, self._sample.signs[block.people], by_height)
            by_line = (indicators(block.signs, 0).float() * by_answer).unflatten(1, (2, -1)).sum(1)
            by_population = torch.cat(found[len(likelihoods) :], 1).T
            yield log_marginal.detach() + peaks, in_parameters(self._program, block, by_line, by_height, by_population)

    def _prepared(self, constrained: Tensor) -> Iterator[tuple[Block, Values, list[Tensor], Tensor]]:
        """Blocks, their values, each sitting's likelihoods (profile, person), and the logarithm (person,) they lack."""
        table: Table = self._grid.table(self._single(constrained)[None]).to(torch.float32)
        values = self._program.layout.split(constrained.detach().float()[None]).population
        for block in self._blocks:
            log_chance, answers = table.of_items(block.items).log_chance, indicators(block.signs, 0).float()
            logs = [(log_chance * own.repeat(2)) @ answers for own in self._sittings[:, block.items]]
            peaks = [each.amax(0) for each in logs]
            likelihoods = [
                each.sub_(peak).clamp_(min=_MIN_LOG_LIKELIHOOD).exp_() for each, peak in zip(logs, peaks, strict=True)
            ]
            yield block, self._sample.shifted(values, block.people), likelihoods, torch.stack(peaks).sum(0)

    def _single(self, constrained: Tensor) -> Tensor:
        """The items' parameters, in the layout of the grid's program."""
        items = constrained.detach()[: self._program.layout.shared]
        return torch.cat([items, items.new_ones(self._grid.program.layout.constrained_size - len(items))])
