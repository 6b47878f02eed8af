"""Each person's own gradient of the log-likelihood. Their outer products give curvature, sandwiches and item tests."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.func import jacfwd

from pincvi.inference.backends.closed_form import Kernel
from pincvi.inference.backends.trace import gradients_by_person
from pincvi.inference.integrators.likelihood import GridLikelihood, ParticleLikelihood
from pincvi.inference.sample import Block, indicators
from pincvi.models.traced import TracedProgram

# A block; its people's gradients in base and span (2, item, person); and in the population (parameter, person).
_Parts = Iterator[tuple[Block, Tensor, Tensor]]


def person_gradients(
    likelihood: GridLikelihood | ParticleLikelihood, constrained: Tensor
) -> Iterator[tuple[Block, Tensor, Tensor]]:
    """Blocks, the numbers of the parameters that bear on each, and unweighted gradients (parameter, person)."""
    if isinstance(likelihood, ParticleLikelihood) and isinstance(traced := likelihood.program, TracedProgram):
        every = torch.arange(len(constrained), device=constrained.device)
        for block, *placed in likelihood.placed({}):
            yield block, every, gradients_by_person(traced, constrained, block, *placed)
        return
    if isinstance(likelihood, GridLikelihood):
        program, parts = likelihood.grid.program, _on_grid(likelihood, constrained.detach())
    else:
        program, parts = likelihood.program, _on_particles(likelihood, constrained.detach())
    numbers = torch.arange(len(constrained), device=constrained.device)
    items, own = numbers[: 2 * program.items].view(2, -1), numbers[2 * program.items :]
    slopes = program.rule.slopes(constrained).float()
    for block, by_line, by_population in parts:
        by_item = (slopes.T @ by_line.flatten(1)).view(-1, by_line.shape[2])
        yield block, torch.cat([items[:, block.items].flatten(), own]), torch.cat([by_item, by_population])


def _on_particles(likelihood: ParticleLikelihood, constrained: Tensor) -> _Parts:
    kernel = Kernel(likelihood.program, constrained[None])
    shared = kernel.values
    for block in likelihood.blocks:
        # Everyone gets a copy of the population's values, so that autograd keeps their gradients apart.
        people = len(block.weights)
        kernel.values = {name: value.repeat(1, 1, people, 1).requires_grad_() for name, value in shared.items()}
        unweighted = replace(block, weights=torch.ones_like(block.weights))
        _, by_line, linear = kernel.differentiate(unweighted, *likelihood.place(block, kernel.values))
        own = () if linear is None else torch.autograd.grad(linear, list(kernel.values.values()))
        yield block, by_line, torch.cat([by_line.new_empty(0, people), *(each[0, 0].T for each in own)])


def _on_grid(likelihood: GridLikelihood, constrained: Tensor) -> _Parts:
    grid, program = likelihood.grid, likelihood.grid.program
    items, own = constrained.tensor_split([2 * program.items])
    moves_mastery = program.estimates_population and not program.population.binary

    def nodes(own: Tensor) -> tuple[Tensor, Tensor]:
        log_mastery, log_prior = grid.nodes(torch.cat([items, own])[None])
        return program.rule.log_factors(log_mastery[0]), log_prior[0]

    table = grid.table(constrained[None]).to(torch.float32)
    by_prior = (jacfwd(lambda own: nodes(own)[1])(own) if len(own) else table.log_prior[:, None][:, :0]).float()
    by_factor = jacfwd(lambda own: nodes(own)[0])(own).flatten(0, 1).float() if moves_mastery else None
    slopes = grid.slopes(constrained).float().unflatten(2, (2, -1))
    levers = (program.q * program.curves(constrained).span[:, None]).float()

    for block in likelihood.blocks:
        answers, some = indicators(block.signs, 0).float(), slopes[..., block.items].flatten(2)
        weights = table.of_items(block.items).posterior(block.signs.T).weights
        by_line = (some.mT @ weights * answers).unflatten(1, (2, -1)).sum(1)
        by_population = by_prior.T @ weights
        if by_factor is not None:
            pulls = (some[1][:, None] * levers[block.items].repeat(2, 1).T) @ answers  # (node, attribute, person)
            by_population += by_factor.T @ (pulls * weights[:, None]).flatten(0, 1)
        yield block, by_line, by_population
