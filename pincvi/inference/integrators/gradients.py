"""People's own gradients, from a table or from lists of answers, behind the sums that are taken of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pincvi.numerics.answers import starts_of


@dataclass(frozen=True)
class Gradients(ABC):
    """They are unweighted, and in the constrained parameters of the items and of one population."""

    people: Tensor | slice  # rows of their batch
    items: int
    item: Tensor  # the numbers of the items that were answered
    signs: Tensor  # (answers...), float
    by_item: Tensor  # (slip or guess, answers...)
    by_population: Tensor  # (parameter, person)

    @abstractmethod
    def per_answer(self, values: Tensor) -> Tensor:
        """(person,) -> (answers...), or a shape that broadcasts to that."""

    @abstractmethod
    def item_sums(self, values: Tensor) -> Tensor:
        """(..., answers...) -> (..., item), in float64."""

    @abstractmethod
    def items_times(self, table: Tensor) -> Tensor:
        """Each person's gradient in the items times `table` (slip or guess, item, column): (person, column)."""

    @abstractmethod
    def times_people(self, table: Tensor) -> Tensor:
        """The transpose of that product: (person, column) -> (slip or guess, item, column)."""

    @abstractmethod
    def by_cluster(
        self,
        weights: Tensor,
        cluster: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Terms of the weighted totals: their cluster and item (2, term), and their values (term, slip or guess)."""

    def total(self, weights: Tensor) -> Tensor:
        """(parameter,)."""
        by_item = self.item_sums(self.by_item * self.per_answer(weights))
        return torch.cat([by_item.flatten(), (self.by_population * weights).sum(1, dtype=torch.float64)])

    def blocks(self, weights: Tensor) -> Tensor:
        """Each item's outer product (item, 2, 2), with `weights` for the answers."""
        (slip, guess), weighted = self.by_item, self.by_item * weights
        products = self.item_sums(torch.stack([weighted[0] * slip, weighted[0] * guess, weighted[1] * guess]))
        return products[[0, 1, 1, 2]].T.unflatten(1, (2, 2))

    def along(self, directions: Tensor) -> Tensor:
        """The derivatives (person, direction) along float32 `directions` (parameter, direction)."""
        by_item, by_population = directions.tensor_split([2 * self.items])
        result, moving = self.by_population.T @ by_population, by_item.any(0).nonzero()[:, 0]
        if len(moving):
            result[:, moving] += self.items_times(by_item[:, moving].unflatten(0, (2, -1)))
        return result


class TableGradients(Gradients):
    """Its answers are (item, person), with zeros where there is none."""

    def per_answer(self, values: Tensor) -> Tensor:
        return values

    def item_sums(self, values: Tensor) -> Tensor:
        sums = values.sum(-1).double()
        return sums.new_zeros(*sums.shape[:-1], self.items).index_copy_(-1, self.item, sums)

    def items_times(self, table: Tensor) -> Tensor:
        return self.by_item.flatten(0, 1).T @ table[:, self.item].flatten(0, 1)

    def times_people(self, table: Tensor) -> Tensor:
        return table.new_zeros(2, self.items, table.shape[1]).index_copy_(1, self.item, self.by_item @ table)

    def by_cluster(self, weights: Tensor, cluster: Tensor) -> tuple[Tensor, Tensor]:
        present, number = cluster.unique(return_inverse=True)
        totals = weights.new_zeros(len(present), len(self.item), 2)
        totals.index_add_(0, number, (self.by_item * weights).permute(2, 1, 0))
        return torch.cartesian_prod(present, self.item).T, totals.flatten(0, 1)


@dataclass(frozen=True)
class ListedGradients(Gradients):
    """Its answers are (answer,), person after person."""

    person: Tensor  # whose each answer is

    def per_answer(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.person)

    def item_sums(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(*values.shape[:-1], self.items, dtype=torch.float64)
        return sums.scatter_add_(-1, self.item.expand_as(values), values.double())

    def items_times(self, table: Tensor) -> Tensor:
        starts = starts_of(self.person.bincount(minlength=self.by_population.shape[1]))[:-1]
        slip, guess = (
            embedding_bag(self.item, rows, starts, mode="sum", per_sample_weights=values.contiguous())
            for rows, values in zip(table, self.by_item, strict=True)
        )
        return slip + guess

    def times_people(self, table: Tensor) -> Tensor:
        order, starts = self._by_item_order
        return torch.stack(
            [
                embedding_bag(self.person[order], table, starts, mode="sum", per_sample_weights=values[order])
                for values in self.by_item
            ]
        )

    def by_cluster(self, weights: Tensor, cluster: Tensor) -> tuple[Tensor, Tensor]:
        return torch.stack([self.per_answer(cluster), self.item]), (self.by_item * self.per_answer(weights)).T

    @cached_property
    def _by_item_order(self) -> tuple[Tensor, Tensor]:
        return self.item.argsort(stable=True), starts_of(self.item.bincount(minlength=self.items))[:-1]
