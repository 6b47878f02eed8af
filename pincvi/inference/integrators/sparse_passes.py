"""One pass over a bank's people: the gradient of the log-likelihood, and what its curvature is built from."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import jacfwd
from torch.nn.functional import embedding_bag

from pincvi.guides.messages import MessagePassing
from pincvi.inference.integrators.grid import Grid
from pincvi.inference.sample import SparseBatch
from pincvi.numerics.answers import Answers, starts_of
from pincvi.numerics.nodes import chunk_length, normalise


class Sums(NamedTuple):
    gradient: Tensor  # (parameter,), constrained
    # (item, 2, 2): the observed information about each item's base and span. A person's likelihood is linear in
    # them, so it is the outer product of their scores.
    information: Tensor
    # For a population with a trait, the expected answers (node, item). For a binary one, the outer product
    # (parameter, parameter) of people's scores for its own parameters. Otherwise empty.
    population: Tensor


@dataclass(frozen=True)
class MessagePass:
    """Given the cavity means, an answer's score is that of a regression on their product."""

    network: MessagePassing
    sample: SparseBatch

    def __call__(self, constrained: Tensor) -> Sums:
        constrained = constrained.detach().requires_grad_()
        lines = self.network.lines(constrained)
        by_code = constrained.new_zeros(5, lines.shape[1])
        for people, graph in self.network.graphs(self.sample.answers):
            beliefs = self.network.propagate(graph, lines.detach())
            weights = self.sample.weights[people].repeat_interleave(self.sample.answers.counts[people])
            _add_scores(by_code, graph.codes, weights, 1 / beliefs.chance, beliefs.product / beliefs.chance)
        (gradient,) = torch.autograd.grad(lines, constrained, by_code[:2].float())
        return Sums(gradient, _by_item(by_code[2:, :-1]), constrained.new_zeros(0))


class GridPass:
    def __init__(self, grid: Grid, sample: SparseBatch) -> None:
        self._grid = grid
        length = 4 * chunk_length(grid.size, sample.answers.device)
        parts = (slice(start, start + length) for start in range(0, len(sample.answers), length))
        self._chunks = [(some := sample.answers[part], _by_code(some), sample.weights[part]) for part in parts]

    def __call__(self, constrained: Tensor) -> Sums:
        grid, program = self._grid, self._grid.program
        constrained = constrained.detach().requires_grad_()
        table = grid.table(constrained[None])
        log_chance, log_prior = table.log_chance.detach().T.float().contiguous(), table.log_prior.detach().float()
        product = products(grid, constrained.detach()).T.float().repeat(2, 1)
        ratios = torch.stack([(-log_chance).exp(), product / log_chance.exp()])
        scores = _share_scores(grid, constrained.detach()).float() if program.population.binary else None

        by_code, counts = constrained.new_zeros(5, len(log_chance)), constrained.new_zeros(log_chance.shape)
        people_counts, outer = constrained.new_zeros(grid.size), constrained.new_zeros(())
        for answers, takers, weights in self._chunks:
            posterior = normalise((answers.sums(log_chance) + log_prior).T)[0].T.contiguous()
            weighted = posterior * weights[:, None]
            counts += takers.sums(weighted)
            people_counts += weighted.sum(0)
            by_base, by_span = (_expected(answers, ratio, posterior) for ratio in ratios)
            _add_scores(by_code, answers.codes.long(), weights.repeat_interleave(answers.counts), by_base, by_span)
            if scores is not None:
                mean = posterior @ scores
                outer = outer + (mean.T * weights).double() @ mean.double()
        (gradient,) = torch.autograd.grad(
            (counts.T * table.log_chance).sum() + people_counts @ table.log_prior, constrained
        )
        given = counts.view(2, program.items, -1).sum(0).T
        return Sums(gradient, _by_item(by_code[2:]), given if scores is None else outer)


def products(grid: Grid, constrained: Tensor) -> Tensor:
    """Π factor^q at each node: (node, item)."""
    program = grid.program
    log_mastery = program.population.evaluate(grid.latent, program.layout.split(constrained).population)[0]
    return (program.rule.log_factors(log_mastery) @ program.q.T).exp()


def _by_code(answers: Answers) -> Answers:
    """The transpose: for each code, the people who gave that answer."""
    counts = answers.codes.bincount(minlength=2 * answers.items)
    return Answers(starts_of(counts), answers.person.int()[answers.codes.argsort(stable=True)], len(answers))


@torch.enable_grad()
def _expected(answers: Answers, table: Tensor, posterior: Tensor) -> Tensor:
    """For each answer, its row of `table` (code, node) averaged over its person's `posterior` (person, node).

    That is the derivative of a weighted `Answers.sums`, for which torch has a kernel.
    """
    ones = table.new_ones(len(answers.codes)).requires_grad_()
    sums = embedding_bag(answers.codes, table, answers.starts[:-1].int(), mode="sum", per_sample_weights=ones)
    return torch.autograd.grad(sums, ones, posterior)[0]


def _add_scores(by_code: Tensor, codes: Tensor, weights: Tensor, by_base: Tensor, by_span: Tensor) -> None:
    """Adds the two scores of each answer, and their three products."""
    first, second = weights * by_base, weights * by_span
    terms = torch.stack([first, second, first * by_base, first * by_span, second * by_span]).double()
    by_code.scatter_add_(1, codes.expand_as(terms), terms)


def _by_item(products: Tensor) -> Tensor:
    """(3, code) -> (item, 2, 2)."""
    return products.view(3, 2, -1).sum(1)[[0, 1, 1, 2]].T.unflatten(1, (2, 2))


def _share_scores(grid: Grid, constrained: Tensor) -> Tensor:
    """∇ log π of each profile: (node, population parameter)."""
    program = grid.program
    values = program.layout.split(constrained).population
    columns = jacfwd(lambda values: program.population.evaluate(grid.latent, values)[1])(values)
    return torch.cat(list(columns.values()), 1)
