"""The deviance conditional on mastery, and the conditional predictive ordinates, with mastery integrated exactly.

MCMC on the joint model estimates these from draws of every person's mastery. Given the global parameters they are
sums of expectations over each person's weighted nodes, so only the globals need draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pincvi.inference.backends.closed_form import Kernel
from pincvi.inference.backends.trace import TraceKernel, kernel_for
from pincvi.inference.integrators.grid_likelihood import GridLikelihood
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.inference.sample import Block, Sample, indicators

# A block; each person's mean and variance of log p(responses | mastery); and E[1 / p(answer | mastery)].
Terms = tuple[Block, Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class Deviance:
    mean: float  # of −2 log p(responses | mastery, parameters), over the posterior
    variance: float
    by_item: Tensor  # (item,): −2 Σ log CPO of the item's responses


def conditional_deviance(integrator: Integrator, signs: Tensor, draws: Tensor) -> Deviance:
    """`draws` (draw, parameter) are constrained parameters, and `signs` the responses that they were fitted to."""
    totals = draws.new_zeros(len(draws))  # E[log-likelihood | draw]
    within = draws.new_zeros(())
    by_item = draws.new_zeros(signs.shape[1])
    for part in signs.split(max(2**24 // signs.shape[1], 1)):
        sample = Sample(part, torch.ones(len(part), device=part.device))
        likelihood = integrator.likelihood(sample)
        inverse = draws.new_zeros(part.shape[::-1])
        for index, constrained in enumerate(draws):
            if isinstance(likelihood, GridLikelihood):
                terms = _on_grid(likelihood, constrained)
            else:
                kernel = kernel_for(integrator.program, constrained[None])
                terms = _on_particles(kernel, likelihood.placed(kernel.values))
            for block, mean, variance, inverses in terms:
                totals[index] += mean.double().sum()
                within += variance.double().sum() / len(draws)
                inverse[block.items, block.people] += inverses / len(draws)
        by_item += 2 * inverse.where(part.T != 0, 1).log().sum(1)
    return Deviance(-2 * float(totals.mean()), 4 * float(within + totals.var(correction=0)), by_item)


def _on_grid(likelihood: GridLikelihood, constrained: Tensor) -> Iterator[Terms]:
    table = likelihood.grid.table(constrained[None]).to(torch.float32)
    for block, weights in likelihood.posteriors(constrained):
        own, answers = table.of_items(block.items), indicators(block.signs, 0).float()
        right, wrong = ((-own.log_chance).exp().T @ weights * answers).chunk(2)
        yield block, *_moments(weights, own.log_chance @ answers), right + wrong


def _on_particles(kernel: Kernel | TraceKernel, placed: Iterator[tuple[Block, Tensor, Tensor]]) -> Iterator[Terms]:
    for block, latent, log_volume in placed:
        particles = kernel.weigh(block.signs.float(), block.items, latent, log_volume)
        weights = particles.nodes.weights
        yield block, *_moments(weights, particles.likelihood.log().sum(0)), (weights / particles.likelihood).sum(1)


def _moments(weights: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    mean = (weights * values).sum(0)
    return mean, values.sub_(mean).square_().mul_(weights).sum(0)
