"""The likelihood of people's nodes and its derivatives for any program, by running it and by autograd."""

import math
from functools import partial

import torch
from torch import Tensor

from pincvi.inference.backends.closed_form import Gradient, Kernel, Particles
from pincvi.inference.sample import Block
from pincvi.models.evaluation import as_responses
from pincvi.models.items.curves import MIN_CHANCE, answer_chance
from pincvi.models.program import Program
from pincvi.models.traced import Terms, TracedProgram
from pincvi.numerics.nodes import WeightedNodes, normalise


class TraceKernel:
    """As `Kernel`, but each particle becomes a run of nodes: one for each value of the person's discrete sites.

    The `product` of its particles is P(right) itself.
    """

    def __init__(self, program: TracedProgram, draws: Tensor) -> None:
        self.program, self.draws, self._constrained = program, len(draws), draws
        self.values: dict[str, Tensor] = {}  # no proposal depends on them

    def weigh(self, signs: Tensor, items: Tensor | slice, latent: Tensor, log_volume: Tensor) -> Particles:
        with torch.no_grad():
            return self.particles(signs, items, latent, log_volume)[0]

    def particles(
        self, signs: Tensor, items: Tensor | slice, latent: Tensor, log_volume: Tensor
    ) -> tuple[Particles, Terms]:
        """The particles, and the terms that they were weighed by, which autograd can follow to the parameters."""
        program, rows = self.program, signs.T
        latent, log_volume = _nodes(program, latent, log_volume + math.log(self.draws), self.draws)
        run = partial(_terms, program, responses=_responses(program, rows, items))
        if self.draws == 1:
            terms = run(self._constrained[0], latent)
        else:
            parts = torch.vmap(run)(self._constrained, latent.unflatten(0, (self.draws, -1)))
            terms = Terms(*(each.flatten(0, 1) for each in parts))
        with torch.no_grad():
            chance = terms.chance[..., items]
            likelihood = _likelihood(rows, chance)
            log_weights = likelihood.log().sum(-1).add_(terms.log_density).add_(log_volume)
            nodes = WeightedNodes(*normalise(log_weights.nan_to_num_(-math.inf), self.draws))
            by_item = chance.permute(2, 0, 1), likelihood.permute(2, 0, 1)
            return Particles(nodes, latent, terms.mastery.log(), terms.log_density.detach(), *by_item), terms


class TraceGradient:
    """As `Gradient`: by Fisher's identity, the weighted mean over nodes of the complete-data gradient."""

    def __init__(self, program: TracedProgram, constrained: Tensor) -> None:
        self._constrained = constrained.detach().requires_grad_()
        self.kernel = TraceKernel(program, self._constrained[None])
        self._value, self._gradient = constrained.new_zeros(()), torch.zeros_like(constrained)

    def add(self, block: Block, latent: Tensor, log_volume: Tensor) -> Particles:
        signs = block.signs.float()
        particles, terms = self.kernel.particles(signs, block.items, latent, log_volume)
        weights = particles.nodes.weights * block.weights
        by_chance = (weights[..., None] / particles.likelihood.permute(1, 2, 0)).mul_(signs.T)
        pairs = (terms.chance[..., block.items], by_chance), (terms.log_density, weights)
        outputs, slopes = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        self._gradient += torch.autograd.grad(outputs, self._constrained, slopes, retain_graph=True)[0]
        self._value += particles.nodes.log_marginal.double() @ block.weights.double()
        return particles

    def total(self) -> tuple[Tensor, Tensor]:
        return self._value, self._gradient


def kernel_for(program: Program, draws: Tensor) -> Kernel | TraceKernel:
    return TraceKernel(program, draws) if isinstance(program, TracedProgram) else Kernel(program, draws)


def gradient_for(program: Program, constrained: Tensor) -> Gradient | TraceGradient:
    return TraceGradient(program, constrained) if isinstance(program, TracedProgram) else Gradient(program, constrained)


def gradients_by_person(
    program: TracedProgram, constrained: Tensor, block: Block, latent: Tensor, log_volume: Tensor
) -> Tensor:
    """(parameter, person): the program is mapped over the people, each of whom it takes for a batch of one."""

    def log_marginal(constrained: Tensor, signs: Tensor, responses: Tensor, latent: Tensor, volume: Tensor) -> Tensor:
        terms = _terms(program, constrained, latent[:, None], responses[None])
        log_likelihood = _likelihood(signs, terms.chance[:, 0, block.items]).log().sum(-1)
        return (log_likelihood + terms.log_density[:, 0] + volume).logsumexp(0)

    rows, (latent, log_volume) = block.signs.T.float(), _nodes(program, latent, log_volume, 1)
    people = rows, _responses(program, rows, block.items), latent, log_volume.expand(-1, len(rows))
    return torch.vmap(torch.func.grad(log_marginal), (None, 0, 0, 1, 1))(constrained.detach(), *people).T.float()


def _nodes(program: TracedProgram, latent: Tensor, log_volume: Tensor, draws: int) -> tuple[Tensor, Tensor]:
    """The particles, and the log volume of each node. With no continuous site, one particle for each draw is exact."""
    if not program.latent_size:
        return latent[:draws], log_volume.new_zeros(draws * program.enumerated, 1)
    return latent, log_volume.repeat_interleave(program.enumerated, 0)


def _terms(program: TracedProgram, constrained: Tensor, latent: Tensor, responses: Tensor) -> Terms:
    return program.terms(program.layout.split(constrained).population, responses, latent.contiguous())


def _responses(program: TracedProgram, signs: Tensor, items: Tensor | slice) -> Tensor:
    """As a program takes them, (person, item) of 1, 0 and NaN, from the `signs` (person, item) of some `items`."""
    responses = signs.new_full((len(signs), program.items), torch.nan)
    responses[:, items] = as_responses(signs)
    return responses


def _likelihood(signs: Tensor, chance: Tensor) -> Tensor:
    return answer_chance(signs, chance).clamp(min=MIN_CHANCE)
