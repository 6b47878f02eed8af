"""Correcting passed messages by importance sampling, at a cost that follows the answers given.

Particles are drawn from the beliefs themselves, node by node. Their weights then vary only as far as a person's
attributes depend on each other, however many attributes there are.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pincvi.guides.messages import Beliefs, MessagePassing
from pincvi.inference.sample import SparseBatch
from pincvi.numerics.answers import Answers, starts_of
from pincvi.numerics.particles import BasePoints


class _Particles(NamedTuple):
    node: Tensor  # (slot, particle)
    product: Tensor  # (answer, particle): Π factor
    chance: Tensor  # (answer, particle)
    weights: Tensor  # (person, particle), summing to one


def _draw(network: MessagePassing, beliefs: Beliefs, lines: Tensor, counts: Tensor, uniform: Tensor) -> _Particles:
    """`uniform` (slot, particle) lies in the unit interval, and `counts` are of each person's answers."""
    graph = beliefs.graph
    node = torch.searchsorted(beliefs.weights.cumsum(0)[:-1].T.contiguous(), uniform)
    log_factor = network.program.rule.log_factors(beliefs.mastery.log()[:, None])[:, 0].float()
    edges = starts_of(graph.answer.bincount(minlength=len(graph.codes)))[:-1]
    product = embedding_bag(graph.slot, log_factor.take(node), edges, mode="sum").exp_()
    constant, slope = lines.float()[:, graph.codes, None]
    chance = torch.addcmul(constant, slope, product)
    every = torch.arange(len(graph.codes), device=node.device)
    log_ratio = (beliefs.log_prior[:, None] - beliefs.weights.log()).T.contiguous()  # (slot, node)
    log_weights = log_ratio.gather(1, node).view(len(counts), -1, node.shape[1]).sum(1)
    log_weights += embedding_bag(every, chance.log(), starts_of(counts)[:-1], mode="sum")
    return _Particles(node, product, chance, log_weights.softmax(1))


@dataclass(frozen=True)
class Corrected:
    network: MessagePassing
    points: BasePoints  # one set, which everyone shares
    trust: float  # the share of the correction that is applied; the rest would be sampling noise

    def __call__(self, answers: Answers) -> tuple[Tensor, Tensor]:
        """Means and SDs (person, attribute) of mastery."""
        network, count, uniform = self.network, self.points.count, self.points.uniform()[:, :, 0]
        # A particle jumps from node to node, so in float32 a score would depend on the machine's rounding.
        lines = network.lines(network.constrained, torch.float64)
        mean, square = lines.new_empty(2, len(answers), network.program.attributes)
        for people, graph in network.graphs(answers, count):
            beliefs = network.propagate(graph, lines)
            particles = _draw(network, beliefs, lines, answers.counts[people], uniform.repeat(len(people), 1))
            # Equal weights would give back the beliefs, so only the departure from them needs sampling.
            departure = self.trust * (particles.weights - 1 / count)[..., None]
            mastery = beliefs.mastery.take(particles.node).view(len(people), -1, count)
            rough, sd = (each.view(len(people), -1) for each in beliefs.moments())
            mean[people] = rough + (mastery @ departure)[..., 0]
            square[people] = sd.square() + rough.square() + (mastery.square() @ departure)[..., 0]
        return mean, (square - mean.square()).clamp(min=0).sqrt()


@dataclass(frozen=True)
class BiasCorrection:
    """What the gradient from messages lacks, (parameter,).

    Loops bias it by a fixed amount a person, which in standard errors grows as √takers. That amount hardly changes
    near the mode, so it is measured once.
    """

    network: MessagePassing
    points: BasePoints  # one set, which each person shifts at random
    seed: int
    sample: SparseBatch

    def __call__(self, constrained: Tensor) -> tuple[Tensor, ...]:
        network, answers, count = self.network, self.sample.answers, self.points.count
        constrained = constrained.detach().requires_grad_()
        lines, uniform = network.lines(constrained), self.points.uniform()[:, :, 0].float()
        generator = torch.Generator(constrained.device).manual_seed(self.seed)
        by_code = constrained.new_zeros(lines.shape)
        for people, graph in network.graphs(answers, count // 2):
            beliefs, counts = network.propagate(graph, lines.detach()), answers.counts[people]
            shifts = torch.rand(len(people), len(uniform), 1, generator=generator, device=constrained.device)
            particles = _draw(network, beliefs, lines.detach(), counts, (uniform + shifts).frac_().flatten(0, 1))
            person = torch.repeat_interleave(counts, output_size=len(graph.codes))
            terms = particles.weights.index_select(0, person).div_(particles.chance)
            sampled = torch.stack([terms.sum(1), terms.mul_(particles.product).sum(1)])
            passed = torch.stack([1 / beliefs.chance, beliefs.product / beliefs.chance])
            by_code.index_add_(1, graph.codes, ((sampled - passed) * self.sample.weights[people][person]).double())
        return torch.autograd.grad(lines, constrained, by_code.float())
