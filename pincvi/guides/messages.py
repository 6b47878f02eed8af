"""An encoder that needs no training: belief propagation between a person's answers and their attributes.

It serves populations whose attributes are independent. An answer's chance is linear in each attribute's factor f, so
its message to that attribute is a line, 1 + pull × f, in which the item's other attributes stand at their *cavity*
means: what the remaining answers say of them. Beliefs live on Gauss nodes. The result is exact unless items link
attributes in a loop, and the cost follows the answers given.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pincvi.guides.encoder import BuiltIn
from pincvi.models.program import Program
from pincvi.numerics import beta
from pincvi.numerics.answers import Answers, runs, starts_of
from pincvi.numerics.nodes import chunk_length

ROUNDS = 3
# Gauss nodes, and the most answers about one attribute that they resolve to about 0.001.
_NODES = {6: 14, 12: 56, 24: 224, 48: 2**31}
_SMALL_PRODUCT = 2**14  # entries; adding up by so small a matrix beats indexing
_MIN_CHANCE = 1e-6
_MIN_LOG_BELIEF = -50.0  # keeps clear of slow subnormal floats


@dataclass(frozen=True)
class Graph:
    """Edges between answers and attributes.

    Either all people share them, and tensors end in a person axis; or each person has their own, and *slots*
    are (person, attribute) pairs.
    """

    codes: Tensor  # (answer, ...): as in `Answers`, and 2 × items for none
    answer: Tensor  # (edge,)
    slot: Tensor  # (edge,)
    slots: int
    nodes: int

    def by_answer(self, edges: Tensor) -> Tensor:
        """Sums (edge, ...) -> (answer, ...)."""
        return _add_up(edges[None], self.answer, len(self.codes))[0]

    def by_slot(self, edges: Tensor) -> Tensor:
        """Sums (node, edge, ...) -> (node, slot, ...)."""
        return _add_up(edges, self.slot, self.slots)

    def at_edges(self, slots: Tensor) -> Tensor:
        """(node, slot, ...) -> (node, edge, ...)."""
        return slots.index_select(1, self.slot) if slots.ndim > 2 else slots.gather(1, self.slot.expand(len(slots), -1))


def _add_up(values: Tensor, index: Tensor, size: int) -> Tensor:
    if values.ndim > 2 and size * len(index) <= _SMALL_PRODUCT:
        return (index == torch.arange(size, device=index.device)[:, None]).to(values.dtype) @ values
    index = index.view(-1, *(values.ndim - 2) * [1]).expand_as(values)
    return values.new_zeros(len(values), size, *values.shape[2:]).scatter_add_(1, index, values)


@dataclass(frozen=True)
class Beliefs:
    graph: Graph
    mastery: Tensor  # (node,)
    log_prior: Tensor  # (node,)
    weights: Tensor  # (node, slot, ...), summing to one over nodes
    product: Tensor  # (answer, ...), of its cavity means
    chance: Tensor  # (answer, ...): its probability, given the other answers

    def moments(self) -> tuple[Tensor, Tensor]:
        """Mean and SD (slot, ...) of mastery."""
        mean, square = torch.tensordot(torch.stack([self.mastery, self.mastery.square()]), self.weights, 1)
        return mean, (square - mean.square()).clamp(min=0).sqrt()


class MessagePassing(BuiltIn):
    """A network for `Encoder`. Its only state is the `constrained` parameters that it reads the items from."""

    constrained: Tensor

    def __init__(self, program: Program, constrained: Tensor) -> None:
        super().__init__()
        self.program = program
        self.register_buffer("constrained", constrained.detach().clone())
        self._item, self._attribute = program.q.nonzero(as_tuple=True)
        needs = program.q.sum(1).long()
        self._first, self._needs = starts_of(needs)[:-1].repeat(2), needs.repeat(2)  # by code
        self._shared_nodes = next(nodes for nodes, most in _NODES.items() if program.q.sum(0).max() <= most)
        self._rules = {nodes: self._rule(nodes) for nodes in _NODES}
        self._lines = self.lines(self.constrained)

    def forward(self, signs: Tensor | Answers) -> Tensor:
        lines = self._lines
        if isinstance(signs, Answers):
            mean, sd = lines.new_empty(2, len(signs), self.program.attributes)
            for people, graph in self.graphs(signs):
                moments = self.propagate(graph, lines).moments()
                mean[people], sd[people] = (each.view(len(people), -1) for each in moments)
        else:
            blocks = [signs] if torch.compiler.is_exporting() else signs.split(self.block(signs))
            parts = [self.propagate(self.shared(block), lines).moments() for block in blocks]
            mean, sd = (torch.cat(part, 1).T for part in zip(*parts, strict=True))
        return torch.cat(beta.from_moments(*beta.feasible(mean, sd)), 1).log()

    def lines(self, constrained: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """By code, an answer's chance as constant + slope × Π factor: (2, 2 × item + 1)."""
        parameters = self.program.layout.split(constrained)
        base, span = self.program.rule.line(parameters.slip, parameters.guess)
        low, high = (end.clamp(_MIN_CHANCE, 1 - _MIN_CHANCE) for end in (base, base + span))
        none = low.new_zeros(1)
        return torch.stack([torch.cat([low, 1 - low, 1 + none]), torch.cat([high - low, low - high, none])]).to(dtype)

    def block(self, signs: Tensor) -> int:
        """How many people to put in one shared graph."""
        return chunk_length(4 * self._shared_nodes * len(self._item), signs.device)

    def shared(self, signs: Tensor) -> Graph:
        """One graph for the people of `signs` (person, item)."""
        items, signs = self.program.items, signs.T.contiguous()
        number = torch.arange(items, device=signs.device)[:, None]
        codes = torch.where(signs == 0, 2 * items, torch.where(signs < 0, number + items, number))
        return Graph(codes, self._item, self._attribute, self.program.attributes, self._shared_nodes)

    def graphs(self, answers: Answers, width: int = 32) -> Iterator[tuple[Tensor, Graph]]:
        """People's numbers, and their own graphs, in pieces that fit a cache if an answer needs `width` numbers.

        How many nodes someone gets depends on their answers alone.
        """
        attributes, device = self.program.attributes, answers.device
        for chunk in answers.chunks(chunk_length(width, device), attributes // 4 + 1):
            some = answers[chunk]
            people, graph = torch.arange(chunk.start, chunk.stop, device=device), self._graph(some, min(_NODES))
            depth = graph.slot.bincount(minlength=graph.slots).view(len(some), -1).amax(1)
            level = torch.bucketize(depth, depth.new_tensor(list(_NODES.values())))
            if not level.any():
                yield people, graph
                continue
            for each in level.unique().tolist():
                rows = (level == each).nonzero()[:, 0]
                yield people[rows], self._graph(some[rows], list(_NODES)[each])

    def propagate(self, graph: Graph, lines: Tensor) -> Beliefs:
        mastery, factor, log_prior = (each.to(lines.dtype) for each in self._rules[graph.nodes])
        by_node = (-1,) + graph.codes.ndim * (1,)
        powers = torch.stack([torch.ones_like(factor), factor])
        constant, slope = (line.index_select(0, graph.codes.flatten()).view_as(graph.codes) for line in lines)
        ratio = (slope / constant).index_select(0, graph.answer)
        cavity = (factor @ log_prior.exp()).expand_as(ratio)
        product = graph.by_answer(cavity.log()).exp_()
        for _ in range(ROUNDS):
            pull = ratio * product.index_select(0, graph.answer) / cavity
            messages = (factor.view(by_node) * pull).add_(1)
            weights = graph.by_slot(messages.log()).add_(log_prior.view(by_node))
            weights.sub_(weights.amax(0)).clamp_(min=_MIN_LOG_BELIEF).exp_()
            mass, first_moment = torch.tensordot(powers, graph.at_edges(weights).div_(messages), 1)
            cavity = first_moment / mass
            product = graph.by_answer(cavity.log()).exp_()
        chance = torch.addcmul(constant, slope, product)
        return Beliefs(graph, mastery, log_prior, weights / weights.sum(0), product, chance)

    def _graph(self, answers: Answers, nodes: int) -> Graph:
        codes, attributes = answers.codes.long(), self.program.attributes
        answer, entry = runs(self._first.index_select(0, codes), self._needs.index_select(0, codes))
        slot = (answers.person * attributes).index_select(0, answer) + self._attribute.index_select(0, entry)
        return Graph(codes, answer, slot, len(answers) * attributes, nodes)

    def _rule(self, nodes: int) -> tuple[Tensor, Tensor, Tensor]:
        """One attribute's mastery, factor and log prior weight, each (node,)."""
        population = self.program.population
        latent, log_volume = population.grid((nodes,), self.program.device)
        log_mastery, log_density = population.evaluate(latent, {})
        return log_mastery[:, 0].exp(), self.program.rule.log_factors(log_mastery)[:, 0].exp(), log_density + log_volume
