"""Plausible values of people, under the population that they themselves show."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pincvi.calibration import options, scoring
from pincvi.calibration.by_group import for_each_group
from pincvi.calibration.fitted import Fitted
from pincvi.calibration.model import require_declared
from pincvi.data.fingerprint import Fingerprint
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import as_text
from pincvi.data.responses.persons import Facts, Persons, evenly
from pincvi.data.signs import Signs, answering, size_of, without
from pincvi.data.spool import Spool
from pincvi.errors import FitWarning, InputError
from pincvi.numerics.precision import full_precision
from pincvi.statistics import held_items
from pincvi.statistics.plausible import plausible_values

MAX_GROUPS = 1000
_PIECE = 2**16  # people; with pieces of one size, a table gives the same values in any format
_BYTES_PER_FACT = 32


@dataclass(frozen=True)
class Piece:
    signs: Signs
    facts: Facts
    groups: NDArray[np.int64]  # numbers among `Imputer.groups`, or 0 for everyone


class Imputer:
    """Reads the responses, and estimates the population of each group of them, or of all, with the items held.

    It then draws `count` plausible values a person, each under its own draw of the items and of that population. The
    draws of the items follow the `seed` alone, so that the calibration's error cancels between two files. All other
    noise follows the table too, so that it is independent between files.
    """

    @full_precision()
    @torch.inference_mode(False)
    @torch.enable_grad()
    def __init__(
        self, fit: Fitted, responses: TableLike, persons: Persons, allow_subset: bool, count: int, seed: int
    ) -> None:
        contents, rng = fit._contents, options.generator(seed)
        require_declared(contents.calibration.scorer.program, "Estimating a population")
        if contents.measurement.unsuitable:  # its items have absorbed the misfit, and they are held
            warnings.warn(f"These estimates are biased. {contents.measurement.misfit}", FitWarning, stacklevel=2)
        self._held = held = held_items.HeldItems(contents.calibration)
        population = held.program.population
        self.names = (*contents.q.attributes, *(() if population.binary else population.traits))
        self.groups: dict[str, int] = {}
        self._pieces: list[Callable[[], Piece]] = []
        members, table = self._read(fit, responses, persons, allow_subset)
        self.rng = np.random.default_rng([seed, table])

        draws = contents.calibration.own[2].sample(2 * count, rng)  # neighbours may be antithetic, so one is skipped
        items = draws[2 * torch.arange(count, device=draws.device) % len(draws), : len(held.items)].double()
        self._estimates = {number: held.estimate(people, items, self.rng) for number, people in members.items()}
        self._draws = {}
        for number, each in self._estimates.items():
            noise = torch.as_tensor(self.rng.standard_normal(each.modes.shape), device=items.device)
            self._draws[number] = torch.cat([items, held.layout.constrained(each.modes + noise @ each.root.T)], 1)

    def pieces(self) -> Iterator[Piece]:
        return (piece() for piece in self._pieces)

    @full_precision()
    @torch.no_grad()
    def values(self, piece: Piece) -> NDArray[np.float32]:
        """(person, count, name)."""
        return self._by_group(
            piece, lambda number, signs: plausible_values(self._held, signs, self._draws[number], self.rng)
        )

    @full_precision()
    @torch.inference_mode(False)
    @torch.enable_grad()
    def influence(self, piece: Piece) -> NDArray[np.float64]:
        """(person, name), as in `Estimate.influence`."""
        return self._by_group(piece, lambda number, signs: self._estimates[number].influence(signs))

    def means_by_draw(self, piece: Piece) -> NDArray[np.float64]:
        """(person, count, name): the means of each person's population, were the items those of each draw."""
        means = [self._held.means(self._estimates[number].modes) for number in range(len(self._estimates))]
        return torch.stack(means).cpu().numpy()[piece.groups]

    def _by_group(self, piece: Piece, work: Callable[[int, Signs], torch.Tensor]) -> NDArray[Any]:
        return for_each_group(lambda *group: [work(*group).detach().cpu().numpy()], piece.signs, piece.groups)[0]

    def _read(
        self, fit: Fitted, responses: TableLike, persons: Persons, allow_subset: bool
    ) -> tuple[dict[int, held_items.People], int]:
        """Keeps the pieces. Returns each group's people, and a hash of the ids and the answers."""
        contents, spool, members = fit._contents, Spool(), defaultdict(list)
        # Credit is a ruling on scores and no evidence of a population, so a credited item counts as missing.
        credited = list(map(contents.q.items.index, contents.rulings.credited))
        fingerprint, answers, ids = Fingerprint(len(contents.q.items)), hashlib.sha256(), hashlib.sha256()
        for batch, facts in evenly(scoring.batches(fit, responses, persons, allow_subset), _PIECE):
            signs, weights = without(batch.signs, credited) if credited else batch.signs, facts.weights()
            groups = (
                facts.numbered("group", self.groups) if "group" in facts.by_role else np.zeros(len(weights), np.int64)
            )
            if len(self.groups) > MAX_GROUPS:
                raise InputError(f"There are over {MAX_GROUPS:,} groups, which is the limit. Check the column.")
            size = size_of(signs) + _BYTES_PER_FACT * len(weights) * (1 + len(facts.by_role))
            self._pieces.append(spool.put(Piece(signs, facts, groups), size))
            telling = answering(signs) & (weights > 0)
            for number in map(int, np.unique(groups[telling])):
                rows = np.flatnonzero(telling & (groups == number))
                members[number].append(spool.put((signs[rows], weights[rows]), size * len(rows) // len(weights)))
            answers.update(fingerprint.in_order(signs))
            ids.update("".join(as_text(batch.people) + "\n").encode(errors="replace"))
        for number, whom in enumerate([f" in group {label!r}" for label in self.groups] or [""]):
            if number not in members:
                raise InputError(
                    f"Nobody{whom} has both an answer and a weight above 0, so there is no population to estimate. "
                    "Check the data, or leave those people out."
                )
        people = {number: held_items.People(members[number]) for number in sorted(members)}
        return people, int.from_bytes(answers.digest() + ids.digest())
