"""The terms of a regression on people's covariates."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from pincvi.data.responses.covariates import Covariates
from pincvi.errors import InputError

_COLLINEAR = 1e-6  # the share of a term's variance that the earlier ones leave
_STEP = 0.01  # of a central difference, in SDs


@dataclass(frozen=True)
class Term:
    name: str
    column: int  # among the covariates
    level: int | None = None  # the number of the label that it stands for


class DesignMatrix:
    """A term for each numeric covariate, and one for each level but the first of a categorical one.

    Calling it gives the terms centred, with the numeric ones whitened. A prior on their effects then depends neither on
    their units nor on how they correlate, and a rare level's is no wider than a common one's.
    """

    def __init__(self, covariates: Covariates, pieces: Iterable[NDArray[np.float32]]) -> None:
        """The `pieces` are as `Covariates.read` gave them, for the people who bear on the estimates."""
        self.terms = [
            Term(name, column) if level is None else Term(f"{name}[{level}]", column, covariates.levels[role][level])
            for column, (role, name) in enumerate(covariates.names.items())
            for level in (covariates.in_order(role) if role in covariates.levels else [None])
        ]
        products, lows, highs = np.zeros(2 * (len(self.terms) + 1,)), [], []
        for values in map(self._expanded, filter(len, pieces)):
            with_ones = np.concatenate([np.ones((len(values), 1)), values], 1)
            products += with_ones.T @ with_ones
            lows.append(values.min(0))
            highs.append(values.max(0))
        mean, low, high = products[0, 1:] / products[0, 0], np.min(lows, 0), np.max(highs, 0)
        covariance = products[1:, 1:] / products[0, 0] - np.outer(mean, mean)
        kept = self._independent(list(covariates.names), covariance, low < high)
        self.terms, covariance = [self.terms[each] for each in kept], covariance[np.ix_(kept, kept)]
        self._mean, self._low, self._high, self._sd = mean[kept], low[kept], high[kept], np.sqrt(covariance.diagonal())
        # Only a term that has two values reaches this variance.
        self._steps = np.isclose(self._sd**2, (self._high - self._mean) * (self._mean - self._low), 1e-6, 0)
        self._scaling, smooth = np.diag(1 / (self._high - self._low)), np.ix_(~self._steps, ~self._steps)
        self._scaling[smooth] = np.linalg.inv(np.linalg.cholesky(covariance[smooth])).T

    def __call__(self, covariates: NDArray[np.float32]) -> NDArray[np.float32]:
        """(person, covariate) -> (person, term)."""
        return self.centred(covariates) @ self._scaling.astype(np.float32)

    def centred(self, covariates: NDArray[np.float32]) -> NDArray[np.float32]:
        """The terms in their own units."""
        return self._expanded(covariates) - self._mean.astype(np.float32)

    def contrast(self, number: int, terms: NDArray[np.float32]) -> tuple[NDArray[np.float64], float]:
        """People's `terms` with one of them lower and then higher (2, person, term), and the distance between those.

        A level is set against the reference, a covariate that has two values goes from one to the other, and any other
        takes a small step to each side.
        """
        term, own = self.terms[number], np.linalg.solve(self._scaling.T, terms.T).T + self._mean
        both = np.stack([own, own])
        if self._steps[number]:
            both[..., [each.column == term.column for each in self.terms]] = 0
            both[..., number] = [[self._low[number]], [self._high[number]]]
        else:
            both[..., number] += _STEP * self._sd[number] * np.array([[-1], [1]])
        return (both - self._mean) @ self._scaling, float(both[1, 0, number] - both[0, 0, number])

    def _expanded(self, covariates: NDArray[np.float32]) -> NDArray[np.float32]:
        if all(term.level is None for term in self.terms):
            return covariates[:, : len(self.terms)]
        values = covariates[:, [term.column for term in self.terms]]
        levels = np.array([np.nan if term.level is None else term.level for term in self.terms], np.float32)
        return np.where(np.isnan(levels), values, values == levels)

    def _independent(self, roles: list[str], covariance: NDArray[np.float64], varies: NDArray[np.bool_]) -> list[int]:
        """The numbers of the terms to keep, by a Cholesky factorisation that takes one term at a time."""
        kept, root = list[int](), np.zeros_like(covariance)
        for column, role in enumerate(roles):
            own = [number for number, term in enumerate(self.terms) if term.column == column and varies[number]]
            if not own and role != "group":
                raise InputError(f"The {role} is the same for everyone who has an answer and any weight. Leave it out.")
            for number in own if own and self.terms[own[0]].level is None else own[1:]:
                lower = root[: len(kept), : len(kept)]
                line = solve_triangular(lower, covariance[kept, number], lower=True)
                if (left := covariance[number, number] - line @ line) > _COLLINEAR * covariance[number, number]:
                    root[len(kept), : len(kept) + 1] = [*line, np.sqrt(left)]
                    kept.append(number)
                elif role != "group":
                    slopes = solve_triangular(lower.T, line) * np.sqrt(
                        covariance.diagonal()[kept] / covariance[number, number]
                    )
                    others = {self.terms[kept[each]].column for each in np.flatnonzero(abs(slopes) > 1e-2)} - {column}
                    names = " and ".join(roles[each].removeprefix("covariate ") for each in sorted(others))
                    raise InputError(
                        f"The {role} is collinear with {names}, so their effects cannot be told apart. Leave one out."
                    )
        return kept
