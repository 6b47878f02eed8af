"""The log-likelihood of several groups, each integrated over its own population."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pincvi.inference.integrators.likelihood import Integrator, ManyLikelihoods
from pincvi.inference.integrators.person_gradients import person_gradients
from pincvi.inference.sample import Sample
from pincvi.models.groups import Groups
from pincvi.models.parameters import Layout


@dataclass(frozen=True)
class GroupedLikelihood:
    parts: list[tuple[Tensor, ManyLikelihoods]]  # each with its columns of the constrained parameters

    def __call__(self, constrained: Tensor) -> tuple[float, Tensor]:
        value, gradient = self.at(constrained[None])
        return value.item(), gradient[0]

    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        values, gradients = draws.new_zeros(len(draws)), torch.zeros_like(draws)
        for columns, likelihood in self.parts:
            value, gradient = likelihood.at(draws[:, columns])
            values += value
            gradients[:, columns] += gradient
        return values, gradients


@dataclass(frozen=True)
class Grouped:
    """An `Integrator` for `groups`, or for one population that is given no curvature."""

    groups: Groups
    members: Sequence[Integrator]
    left_out: Sequence[int] = ()  # items that count as missing for everyone

    @classmethod
    def single(cls, integrator: Integrator) -> "Grouped":
        return cls(Groups(integrator.program, [integrator.program.population]), [integrator])

    @property
    def layout(self) -> Layout:
        return self.groups.layout

    def split(self, sample: Sample) -> Iterator[tuple[int, Tensor, Integrator, Sample]]:
        """For each group that has someone in `sample`: its number, columns, integrator and people."""
        if self.left_out:
            items = torch.tensor(self.left_out, device=sample.signs.device)
            sample = replace(sample, signs=sample.signs.index_fill(1, items, 0))
        for number, (columns, member) in enumerate(zip(self.groups.columns, self.members, strict=True)):
            if len(own := sample.of_group(number) if len(self.members) > 1 else sample):
                yield number, columns, member, own

    def likelihood(self, sample: Sample) -> GroupedLikelihood:
        return GroupedLikelihood([(columns, each.likelihood(own)) for _, columns, each, own in self.split(sample)])

    def information(self, sample: Sample, constrained: Tensor) -> Tensor:
        """The outer product of people's gradients. It is the curvature only for many people under a true model."""
        total = constrained.new_zeros(len(constrained), len(constrained))
        for _, columns, member, own in self.split(sample):
            for block, used, gradients in person_gradients(member.likelihood(own), constrained[columns]):
                total[columns[used, None], columns[used]] += (gradients * block.weights) @ gradients.T
        return total
