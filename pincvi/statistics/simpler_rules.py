"""Whether a simpler rule would do for an item's table, by the two-step likelihood-ratio test (Sorrel et al., 2017).

Given a person's other answers, their chance on an item is linear in its corners. So with the other items held, each
rule is a regression on the posterior means of the corners' weights.
"""

from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from pincvi.inference.curvature.quadratic import Quadratic, laplace_scale, maximise
from pincvi.models.items.curves import MIN_CHANCE, answer_chance
from pincvi.models.items.priors import ItemPriors
from pincvi.models.items.rules import Tabled
from pincvi.models.items.tables import LINKS, AdditiveTable, SaturatedTable, Table
from pincvi.models.populations.independent_beta import IndependentBeta
from pincvi.models.program import Program
from pincvi.numerics.derivatives import pull_back
from pincvi.statistics.nodes import Nodes

RULES = ("conjunctive", "disjunctive", *(f"additive, {link}" for link in LINKS))
_STEPS, _TOLERANCE = 100, 0.02
_PRIOR_WEIGHTS = 1.0, 0.01  # the second search is all but for the greatest likelihood


def tested_items(program: Program) -> Tensor:
    return program.corners.item[: program.corners.size].unique()


def predictors(nodes: Nodes, program: Program) -> Tensor:
    """(person, corner): those means, for each corner that has a height, and then for each tested item's highest."""
    if not (size := program.corners.size):
        return nodes.weights[:, :0]
    items, without = tested_items(program), nodes.left_out()
    weights = (
        program.corners.weights(nodes.log_mastery)[..., :size],
        program.rule.product(nodes.log_mastery, program.q[items]),
    )
    owners = torch.cat([program.corners.item[:size], items])
    return (without[..., owners] * torch.cat(weights, -1)).sum(1) / without.sum(1)[:, owners]


def losses(
    program: Program, constrained: Tensor, every: Tensor, signs: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """How far each rule's log-likelihood falls below a saturated table's, and how many parameters it has.

    Both are (tested item, rule), with the saturated table first and then the `RULES`. The `signs` (person, item) and
    the `weights` are those of the people whose `predictors` these are.
    """
    items, found, counts = tested_items(program), [], []
    tables = [program.corners.tables[item] for item in items.tolist()]
    allowed = [
        program.population.allows(own, program.q[item].nonzero()[:, 0].tolist()) for item, own in program.corners.listed
    ]
    regression = _Regression(program, every, signs[:, items].float(), weights, allowed)
    ends = constrained[torch.cat([items, items + program.items])]
    for rule in ("saturated", *RULES):
        own = tuple(
            _table(rule, table, regression.possible(item)) for item, table in zip(items.tolist(), tables, strict=True)
        )
        candidate = Program(IndependentBeta(), Tabled(rule, own), program.q[items], ItemPriors())
        found.append(regression.greatest(candidate, ends))
        counts.append(candidate.layout.free_owners.bincount())
    likelihoods = torch.stack(found, 1)
    return likelihoods.amax(1, keepdim=True) - likelihoods, torch.stack(counts, 1)


def _table(rule: str, table: Table, possible: list[bool]) -> Table | None:
    if rule.startswith("additive"):
        every = tuple(each for length in range(1, table.size) for each in combinations(range(table.size), length))
        return AdditiveTable(table.size, every, rule.split()[-1])
    corners = tuple(corner for corner, allowed in zip(table.corners, possible, strict=True) if allowed)
    return {"saturated": SaturatedTable(table.size, corners), "disjunctive": Table(table.size, corners)}.get(rule)


@dataclass(frozen=True)
class _Regression:
    program: Program
    every: Tensor
    signs: Tensor  # (person, tested item)
    weights: Tensor
    allowed: list[bool]  # for each of the program's corners, whether anyone can be at it

    def possible(self, item: int) -> list[bool]:
        return [each for each, (own, _) in zip(self.allowed, self.program.corners.listed, strict=True) if own == item]

    def greatest(self, candidate: Program, ends: Tensor) -> Tensor:
        """Each item's log-likelihood under the `candidate`, from a start at the `ends`, which are slip and guess."""
        layout, corners, items = candidate.layout, candidate.corners, tested_items(self.program).tolist()
        places = {corner: place for place, corner in enumerate(self.program.corners.listed)}
        columns = [places.get((items[item], own), -1) for item, own in corners.listed]
        known = corners.item.new_tensor(columns)
        between, highest = self.every[:, known] * (known >= 0), self.every[:, -len(items) :]

        def by_answer(constrained: Tensor) -> Tensor:
            """Of parameters (1 or person, parameter)."""
            own = layout.split(constrained.float())
            product = highest.index_add(1, corners.item, between * corners.all_heights(own.heights))
            right = candidate.rule.curves(own.slip, own.guess).at(product)
            return answer_chance(self.signs, right).clamp(min=MIN_CHANCE).log()

        def likelihood(constrained: Tensor) -> tuple[float, Tensor]:
            terms = by_answer((constrained := constrained.detach().requires_grad_())[None])
            return float(self.weights.double() @ terms.detach().sum(1).double()), pull_back(
                terms, self.weights[:, None], constrained
            )

        slip, guess = ends.chunk(2)
        at = torch.cat([slip, guess / (1 - slip), corners.even_shares]).clamp(0.01, 0.99).logit()
        for prior_weight in _PRIOR_WEIGHTS:
            copies = (constrained := layout.constrained(at)).float().repeat(len(self.weights), 1).requires_grad_()
            gradients = torch.autograd.grad(by_answer(copies).sum(), copies)[0]
            information = ((gradients.T * self.weights) @ gradients).double() * (
                layout.owners[:, None] == layout.owners
            )
            scale = laplace_scale(layout, Quadratic(constrained, 0 * constrained, information), at)
            at = maximise(layout, likelihood, at, scale, _STEPS, _TOLERANCE, prior_weight)
        return self.weights.double() @ by_answer(layout.constrained(at)[None]).double()
