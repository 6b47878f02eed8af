"""Correcting passed messages by importance sampling, at a cost that follows the answers given.

Particles are drawn from the beliefs themselves, node by node. Their weights then vary only as far as a person's
attributes depend on each other, however many attributes there are.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pincvi.guides.messages import Beliefs, MessagePassing
from pincvi.numerics.answers import Answers, starts_of
from pincvi.numerics.particles import BasePoints


@dataclass(frozen=True)
class Corrected:
    network: MessagePassing
    points: BasePoints  # one set, which everyone shares
    trust: float  # the share of the correction that is applied; the rest would be sampling noise

    def __call__(self, answers: Answers) -> tuple[Tensor, Tensor]:
        """Means and SDs (person, attribute) of mastery."""
        network = self.network
        # A particle jumps from node to node, so in float32 a score would depend on the machine's rounding.
        lines = network.lines(network.natural, torch.float64)
        mean, square = lines.new_empty(2, len(answers), network.program.attributes)
        for people, graph in network.graphs(answers, self.points.count):
            beliefs = network.propagate(graph, lines)
            mean[people], square[people] = self._moments(beliefs, lines, answers.counts[people])
        return mean, (square - mean.square()).clamp(min=0).sqrt()

    def _moments(self, beliefs: Beliefs, lines: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        graph, people = beliefs.graph, len(counts)
        cumulative = beliefs.weights.cumsum(0)[:-1].T.contiguous()
        uniform = self.points.uniform()[:, :, 0].repeat(people, 1)
        node = torch.searchsorted(cumulative, uniform)  # (slot, particle)
        log_factor = self.network.program.rule.log_factors(beliefs.mastery.log()[:, None])[:, 0].float()
        edges = starts_of(graph.answer.bincount(minlength=len(graph.codes)))[:-1]
        product = embedding_bag(graph.slot, log_factor[node], edges, mode="sum").exp_()
        constant, slope = lines.float()[:, graph.codes, None]
        log_chance = product.mul_(slope).add_(constant).log_()
        every = torch.arange(len(graph.codes), device=node.device)
        log_weights = embedding_bag(every, log_chance, starts_of(counts)[:-1], mode="sum").double()
        log_ratio = (beliefs.log_prior[:, None] - beliefs.weights.log()).T  # (slot, node)
        log_weights += log_ratio.gather(1, node).view(people, -1, node.shape[1]).sum(1)

        # Equal weights would give back the beliefs, so only the departure from them needs sampling.
        departure = self.trust * (log_weights.softmax(1) - 1 / node.shape[1])[..., None]
        mastery = beliefs.mastery[node].view(people, -1, node.shape[1])
        mean, sd = (each.view(people, -1) for each in beliefs.moments())
        return mean + (mastery @ departure)[..., 0], sd.square() + mean.square() + (mastery.square() @ departure)[
            ..., 0
        ]
