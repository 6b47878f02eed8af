"""Plausible values of people, under the population that they themselves show."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray

from pincvi.calibration import options
from pincvi.calibration.by_group import for_each_group
from pincvi.calibration.examinees import Examinees, Piece, estimating
from pincvi.calibration.fitted import Fitted
from pincvi.data.fingerprint import Fingerprint
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import as_text
from pincvi.data.responses.covariates import Covariates
from pincvi.data.responses.persons import Persons
from pincvi.numerics.precision import full_precision
from pincvi.statistics.populations.held_items import item_draws
from pincvi.statistics.populations.plausible import plausible_values


class Imputer:
    """Reads the responses, and estimates the population of each group of them, or of all, with the items held.

    It then draws `count` plausible values a person, each under its own draw of the items and of that population. The
    draws of the items follow the `seed` alone, so that the calibration's error cancels between two files. All other
    noise follows the table too, so that it is independent between files.
    """

    @estimating
    def __init__(
        self,
        fit: Fitted,
        responses: TableLike,
        persons: Persons,
        covariates: Covariates,
        allow_subset: bool,
        count: int,
        seed: int,
    ) -> None:
        contents, rng = fit._contents, options.generator(seed)
        self.examinees = Examinees.read(fit, responses, persons, covariates, allow_subset)
        self.rng = np.random.default_rng([seed, _digest(self.examinees, len(contents.q.items))])
        held, items = self.examinees.held(contents.calibration), item_draws(contents.calibration, count, rng)
        self.estimates = self.examinees.by_group(held, items, self.rng)
        self._draws = [
            each.draws(torch.as_tensor(self.rng.standard_normal((count, len(each.mode))), device=items.device))
            for each in self.estimates[: 1 if self.examinees.design else None]
        ]

    @full_precision()
    @torch.no_grad()
    def values(self, piece: Piece) -> NDArray[np.float32]:
        """(person, count, quantity)."""
        rows, held = self.examinees.rows(piece), self.estimates[0].held

        def of(number: int, people: NDArray[np.intp]) -> list[NDArray[np.float32]]:
            return [plausible_values(held, rows.of(people), self._draws[number], self.rng).cpu().numpy()]

        return for_each_group(of, piece.groups % len(self._draws))[0]


def quantities(fit: Fitted) -> tuple[str, ...]:
    """The names of what a population is described by: each attribute, and then any continuous trait."""
    population = fit._contents.model.population
    return *fit._contents.q.attributes, *(() if population.binary else population.traits)


def _digest(examinees: Examinees, items: int) -> int:
    """Of the ids and the answers."""
    fingerprint, given, ids = Fingerprint(items), hashlib.sha256(), hashlib.sha256()
    for piece in examinees.pieces():
        given.update(fingerprint.in_order(piece.signs))
        ids.update("".join(as_text(piece.facts.people) + "\n").encode(errors="replace"))
    return int.from_bytes(given.digest() + ids.digest())
