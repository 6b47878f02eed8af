"""Several populations that take one test."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pincvi.models.parameters import Layout
from pincvi.models.populations.base import Population
from pincvi.models.program import Program


class Groups:
    """The global parameters are the items', then those of each population in turn. `held` is as in `Layout`."""

    def __init__(self, program: Program, populations: Sequence[Population], held: Tensor | None = None) -> None:
        # Nothing says which of a traced program's parameters a group might have for itself.
        self.members, self.layout = [program], program.layout
        if program.declared:
            self.members = [program.of(population) for population in populations]
            priors = {
                f"{name} {number}": prior
                for number, member in enumerate(self.members)
                for name, prior in member.population_priors().items()
            }
            self.layout = Layout(program.item_priors, program.q.new_ones(program.items), priors, held, program.corners)
        self.columns = [self.places([number]) for number in range(len(self.members))]  # of each member's parameters

    def places(self, numbers: Sequence[int], *, constrained: bool = True) -> Tensor:
        """Of the items' parameters, and then of those members' own, in a constrained or an unconstrained vector."""
        items = self.layout.shared if constrained else self.layout.free_shared
        sizes = [(each.layout.constrained_size if constrained else each.layout.size) - items for each in self.members]
        shared, *own = torch.arange(items + sum(sizes), device=self.layout.device).split([items, *sizes])
        return torch.cat([shared, *(own[number] for number in numbers)])

    def start(self, unconstrained: Tensor) -> Tensor:
        """Unconstrained values that give every member the population of one member's own values."""
        items, own = unconstrained.tensor_split([self.layout.free_shared])
        return torch.cat([items, own.repeat(len(self.members))])
