"""Belief propagation by the fused kernel."""

import torch
from torch import Tensor

from pincvi.kernels.language import LANES
from pincvi.kernels.launching import workers_for
from pincvi.kernels.messages import PASS_MESSAGES, scratch_rows
from pincvi.models.program import Program
from pincvi.numerics.answers import Answers

_LONGEST = 2  # coefficients of an item


class FusedMessages:
    """`rule` stacks the tensors of a `GaussRule`."""

    def __init__(self, program: Program, constrained: Tensor, rule: Tensor, rounds: int, step: float) -> None:
        polynomials, rule = program.polynomials, rule.mT.expand(-1, program.attributes, -1)
        self._program, self._nodes = program, rule.shape[2]
        self._model: dict[str, Tensor | int] = {
            "items": program.items,
            "attributes": program.attributes,
            "parents": polynomials.parents,
            "factors": polynomials.factors,
            "starts": polynomials.starts,
            "columns": polynomials.columns,
            "coefficients": program.coefficients(constrained).float(),
            "edge_starts": program.edges.starts.int(),
            "edge_attributes": program.edges.attribute.int(),
            "rule": rule.float().contiguous(),
            "prior_means": (rule[1] * rule[2].exp()).sum(1).float(),
            "nodes": self._nodes,
            "rounds": rounds,
            "step": constrained.new_tensor([step]).float(),
            "longest": _LONGEST,
        }

    def moments(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        """Means and SDs (person, attribute) of mastery."""
        mean, sd = self._run(signs, None)[0][..., : len(signs)].mT
        return mean, sd

    def gradients(self, answers: Answers, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Weighted sums of people's gradients.

        The first is (coefficient, 1 + the item's coefficients): the gradient, and then its outer product. The second is
        in the rule, (factor or log prior, attribute, node), and is 0 where the population is fixed.
        """
        _, by_item, by_rule = self._run(answers, weights.float().contiguous())
        return by_item.sum(0), by_rule.sum((0, 4))

    def _run(self, signs: Tensor | Answers, weights: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        program, edges, tiles = self._program, self._program.edges, -(-len(signs) // LANES)
        if isinstance(signs, Answers):
            responses = {"signs": None, "answer_starts": signs.starts, "codes": signs.codes}
            slots = min(program.items, int(signs.starts[::LANES].diff(append=signs.starts[-1:]).max()))
        else:
            responses = {"signs": signs.to(torch.int8).contiguous(), "answer_starts": None, "codes": None}
            slots = program.items
        most = min(len(edges.item), slots * edges.most)
        scratch = scratch_rows(program.items, slots, most, program.attributes, self._nodes, _LONGEST)
        sums = program.items * _LONGEST * (1 + _LONGEST)
        workers = workers_for(signs.device, tiles, 32 * tiles * most * self._nodes, sum(scratch.values()), sums)
        copies, like = 0 if weights is None else workers.copies, program.q
        moments = like.new_empty(2, program.attributes * (weights is None), tiles * LANES, dtype=torch.float32)
        by_item = like.new_zeros(copies, program.items * _LONGEST, 1 + _LONGEST)
        by_rule = like.new_zeros(copies, 2, program.attributes, self._nodes, LANES)
        PASS_MESSAGES(
            workers,
            scratch,
            **responses,
            **self._model,
            listed=isinstance(signs, Answers),
            people=len(signs),
            moments=moments,
            copies=copies,
            weights=weights,
            by_item=by_item,
            moves=bool(copies) and program.estimates_population,
            by_rule=by_rule,
        )
        return moments, by_item, by_rule
