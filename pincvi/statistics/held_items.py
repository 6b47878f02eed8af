"""Estimating the population of some people, with the items held at a calibration's values.

Nothing here is square in the items, so it serves a bank as it does a form.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pincvi.data.signs import Signs, as_dense, stack
from pincvi.guides.encoder import Encoder
from pincvi.inference.backends.likelihoods import Likelihood
from pincvi.inference.curvature.dense import OuterProduct
from pincvi.inference.curvature.newton import newton
from pincvi.inference.curvature.quadratic import laplace_scale
from pincvi.inference.integrators.choosing import PRECISE, ROUGH, ROUGH_VARIANCE, allowed_variance, choose_integrator
from pincvi.inference.integrators.likelihood import Integrator
from pincvi.inference.sample import Sample
from pincvi.models.items.priors import ItemPriors
from pincvi.models.parameters import Layout
from pincvi.models.populations.base import Values
from pincvi.models.program import Program
from pincvi.numerics.derivatives import jacobian
from pincvi.scoring.banks import BankScorer
from pincvi.scoring.calibrated import Calibration

_CELLS = 2**22  # of responses written out in full at once
_WORKING_PEOPLE, _WORKING_CELLS = 2**13, 2**25  # of the sample that most passes are over
_PROBE = 256
_BOUND = 6.0  # of an unconstrained value; a published one may lie on the edge of its range
_SETTLED, _ROUGHLY, _NEAR = 3.0, 1.0, 0.3  # standard errors: of a round's move, and of the last step of a search
_MAX_ROUNDS = 8

Piece = tuple[Signs, NDArray[np.float64]]  # some people's responses and weights


@dataclass(frozen=True)
class People:
    """Their pieces may be on disk."""

    pieces: Sequence[Callable[[], Piece]]

    @cached_property
    def _sums(self) -> NDArray[np.float64]:
        weights = (piece()[1] for piece in self.pieces)
        return np.array([(len(each), each.sum(), each @ each) for each in weights]).sum(0)

    def __len__(self) -> int:
        return int(self._sums[0])

    @property
    def unit(self) -> float:
        """The weight that counts as one person, so that all count as Kish's effective number."""
        return float(self._sums[2] / self._sums[1]) if self._sums[1] else 1.0

    @property
    def effective(self) -> float:
        return float(self._sums[1]) / self.unit

    def samples(self, device: torch.device) -> Iterator[Sample]:
        for piece in self.pieces:
            signs, weights = piece()
            yield from in_chunks(signs, weights / self.unit, device)

    def some(self, most: int, rng: np.random.Generator, device: torch.device) -> Sample:
        """A random `most` of them, weighted to stand for all."""
        chosen, parts, done = np.sort(rng.choice(len(self), min(most, len(self)), replace=False)), [], 0
        for signs, weights in (piece() for piece in self.pieces):
            rows, done = chosen[(chosen >= done) & (chosen < done + len(weights))] - done, done + len(weights)
            parts.append((signs[rows], weights[rows] * len(self) / len(chosen) / self.unit))
        return _sample(stack([signs for signs, _ in parts]), np.concatenate([each for _, each in parts]), device)


def in_chunks(signs: Signs, weights: NDArray[np.float64], device: torch.device) -> Iterator[Sample]:
    length = max(_CELLS // signs.shape[1], 1)
    for start in range(0, len(weights), length):
        yield _sample(signs[start : start + length], weights[start : start + length], device)


def _sample(signs: Signs, weights: NDArray[np.float64], device: torch.device) -> Sample:
    return Sample(torch.as_tensor(as_dense(signs), device=device), torch.as_tensor(weights, device=device).float())


class _PopulationLayout(Layout):
    """A population's parameters alone. Unconstrained, they have a standard normal prior about the `known` values.

    That prior counts for a few people. It keeps the shape of a small group's population near the calibration's, where
    the model's own wide priors would let it take any.
    """

    def __init__(self, program: Program, known: Values) -> None:
        none = program.q.new_ones(0)
        super().__init__(ItemPriors(), none, program.population_priors())
        centre = self.from_sites({"slip": none, "guess_share": none, **known})
        self.centre = centre.nan_to_num(-_BOUND).clamp(-_BOUND, _BOUND)

    def constrained_and_log_prior(self, unconstrained: Tensor) -> tuple[Tensor, Tensor]:
        return self.constrained(unconstrained), (unconstrained - self.centre).square().sum(-1) / -2


class HeldItems:
    """A calibration's items, taken by a population that is free to differ from its own."""

    def __init__(self, calibration: Calibration) -> None:
        (own, mean, _), scorer = calibration.own, calibration.scorer
        self.program, self.items = own.of(own.population.freed()), mean[: 2 * own.items]
        self.scale = _freed_values(scorer.program, calibration.mean)  # of the population that scores are under
        self.layout = _PopulationLayout(self.program, _freed_values(own, mean))
        self.scorer, self._encoder = scorer, copy.copy(scorer.encoder)
        self._encoder.population, self._encoder.sparse = self.scale, isinstance(scorer, BankScorer)

    def encoder(self, own: Tensor) -> Encoder:
        """A proposal for the population with the constrained parameters `own`."""
        return self._encoder.under(self.program, self.layout.split(own).population)

    def means(self, unconstrained: Tensor) -> Tensor:
        """(draw, quantity): each mean mastery and continuous trait, at unconstrained values (draw, parameter)."""
        population, values = (
            self.program.population,
            self.layout.split(self.layout.constrained(unconstrained)).population,
        )
        mastery = population.powers(values, unconstrained.new_ones(self.program.attributes))[0]
        traits = unconstrained.new_zeros(len(unconstrained), 0 if population.binary else len(population.traits))
        return torch.cat([mastery, population.traits_on_scale(traits, values, self.scale)], 1)

    def estimate(self, people: People, items: Tensor, rng: np.random.Generator) -> "Estimate":
        """The Laplace approximation to their population's posterior. `items` (draw, 2 × item) are the calibration's."""
        device, unconstrained = self.program.device, self.layout.centre
        some = people.some(min(_WORKING_PEOPLE, _WORKING_CELLS // self.program.items), rng, device)

        def integrating(counts: tuple[int, ...], variance: float) -> _Integrating:
            constrained, probe = (
                torch.cat([self.items, self.layout.constrained(unconstrained)]),
                some.signs[:: -(-len(some) // _PROBE)],
            )
            chosen = choose_integrator(self.program, self._encoder, constrained, probe, counts, variance, rng)
            return _Integrating(self, replace(chosen, origin=None))

        # The proposal serves only near the population that it was made for, so it is renewed until that stays put.
        working = some.scaled(len(some) / len(people))
        for _ in range(_MAX_ROUNDS):
            quick, start = integrating(ROUGH, ROUGH_VARIANCE), unconstrained
            unconstrained, quadratic, _ = newton(
                OuterProduct(quick, quick.likelihood(lambda: [working]), working), start, _ROUGHLY
            )
            if (
                (unconstrained - start) / laplace_scale(self.layout, quadratic, unconstrained).norm(dim=1)
            ).abs().max() < _SETTLED:
                break
        precise = integrating(PRECISE, allowed_variance(len(people)))
        everyone = precise.likelihood(lambda: people.samples(device))
        unconstrained, quadratic, _ = newton(OuterProduct(precise, everyone, some), unconstrained, _NEAR)

        root = laplace_scale(self.layout, quadratic, unconstrained)
        root = torch.linalg.cholesky(root @ root.T)  # rounding may flip an eigenvector, and so change every draw
        step = root @ (jacobian(self.layout.constrained, unconstrained) @ root).T
        moved = precise.cross_information(some, self.layout.constrained(unconstrained), items - self.items)
        return Estimate(precise, unconstrained, root, step, unconstrained - moved @ step.T, people.effective)


def _freed_values(program: Program, constrained: Tensor) -> Values:
    values = program.layout.split(constrained).population
    return program.population.freed_values(values, constrained.new_ones(program.attributes))


@dataclass(frozen=True)
class _Integrating:
    """Sums over people, at a population's constrained parameters `own`."""

    held: HeldItems
    integrator: Integrator

    @property
    def layout(self) -> Layout:
        return self.held.layout

    def likelihood(self, samples: Callable[[], Iterable[Sample]]) -> Likelihood:
        def total(constrained: Tensor) -> tuple[float, Tensor]:
            integrator, whole = self.integrator, self._whole(constrained)
            values, gradients = zip(*(integrator.likelihood(each)(whole) for each in samples()), strict=True)
            return sum(values), torch.stack([each[len(self.held.items) :] for each in gradients]).sum(0)

        return total

    def gradients(self, sample: Sample, own: Tensor) -> Tensor:
        """Each person's, (parameter, person)."""
        integrator, whole = self.integrator, self._whole(own)
        return torch.cat([each[-len(own) :] for *_, each in integrator.likelihood(sample).by_person(whole)], 1).double()

    def information(self, sample: Sample, constrained: Tensor) -> Tensor:
        gradients = self.gradients(sample, constrained)
        return (gradients * sample.weights) @ gradients.T

    def cross_information(self, sample: Sample, own: Tensor, changes: Tensor) -> Tensor:
        """(draw, parameter): how far each of the `changes` (draw, 2 × item) in the items lowers the gradient."""
        integrator, whole, total = self.integrator, self._whole(own), own.new_zeros(len(changes), len(own))
        for block, used, each in integrator.likelihood(sample).by_person(whole):
            by_item, by_population = each.double().tensor_split([-len(own)])
            total += (changes[:, used[: -len(own)]] @ by_item * block.weights) @ by_population.T
        return total

    def _whole(self, own: Tensor) -> Tensor:
        return torch.cat([self.held.items, own])


@dataclass(frozen=True)
class Estimate:
    """A population's posterior, on the unconstrained scale."""

    _integrating: _Integrating
    mode: Tensor  # (parameter,)
    root: Tensor  # of the covariance
    _step: Tensor  # turns a gradient in the constrained parameters into a move of the mode
    modes: Tensor  # (draw, parameter): where the mode would be under each draw of the items
    _people: float  # their effective number

    def influence(self, signs: Signs) -> Tensor:
        """(person, quantity): the influence function of `HeldItems.means`, plus their estimate.

        A weighted mean of it is, to first order, what a refit with those weights would estimate.
        """
        held, mode = self._integrating.held, self.mode
        slopes = jacobian(held.means, mode)
        samples, own = in_chunks(signs, np.ones(signs.shape[0]), mode.device), held.layout.constrained(mode)
        gradients = torch.cat([self._integrating.gradients(each, own) for each in samples], 1)
        return held.means(mode[None]) + self._people * (slopes @ self._step @ gradients).T
