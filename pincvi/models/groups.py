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
        if not program.declared:  # nothing says which of its parameters a group might have for itself
            self.members, self.layout = [program], program.layout
            self.columns = [torch.arange(program.layout.constrained_size, device=program.device)]
            return
        self.members = [program.of(population) for population in populations]
        priors = {
            f"{name} {number}": prior
            for number, member in enumerate(self.members)
            for name, prior in member.population_priors().items()
        }
        self.layout = Layout(program.item_priors, program.q.new_ones(program.items), priors, held)
        sizes = [2 * program.items, *(each.layout.constrained_size - 2 * program.items for each in self.members)]
        items, *own = torch.arange(sum(sizes), device=program.device).split(sizes)
        self.columns = [torch.cat([items, each]) for each in own]  # of each member's constrained parameters

    def start(self, unconstrained: Tensor) -> Tensor:
        """Unconstrained values that give every member the population of one member's own values."""
        items, own = unconstrained.tensor_split([2 * self.layout.items])
        return torch.cat([items, own.repeat(len(self.members))])
