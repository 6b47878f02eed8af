"""The same sums over particles by the fused kernel, for the built-in populations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pincvi.inference.backends.closed_form import in_parameters
from pincvi.inference.backends.particles import ParticleLikelihood, Wake
from pincvi.inference.sample import Block
from pincvi.kernels.language import LANES
from pincvi.kernels.launching import workers_for
from pincvi.kernels.particles import SAMPLE_PEOPLE, scratch_rows
from pincvi.numerics import beta
from pincvi.numerics.derivatives import jacobian
from pincvi.numerics.nodes import chunk_length, normalise, pooled

_ALWAYS = 2  # rows of results: the log marginal likelihood and the mean log weight


class _Parameters(NamedTuple):
    """What the kernel takes of some draws of the constrained parameters. Autograd can follow both tensors to those."""

    values: Tensor  # (draw, width)
    log_constant: Tensor  # (draw,): what the kernel leaves out of every log weight


class _Results(NamedTuple):
    by_person: Tensor  # (draw, row, person)
    sums: Tensor  # (draw, width), of the weighted gradients
    second: Tensor  # (entry, entry), as in the kernel


@dataclass(frozen=True)
class FusedParticleLikelihood(ParticleLikelihood):
    @torch.enable_grad()
    def at(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        draws = draws.detach().requires_grad_()
        parameters, values, sums = self._parameters(draws), [], []
        for people in self._chunks(_ALWAYS * len(draws)):
            results = self._run(parameters, people, gradient=True)
            values.append(results.by_person[:, 0].double() @ self.sample.weights[people].double())
            sums.append(results.sums)
        value = torch.stack(values).sum(0) + self._people * parameters.log_constant.detach()
        return value, self._pulled_back(parameters, torch.stack(sums).sum(0), draws)

    def log_marginals(self, draws: Tensor) -> Tensor:
        parameters = self._parameters(draws)
        parts = [self._run(parameters, people).by_person[:, 0] for people in self._chunks(_ALWAYS * len(draws))]
        return torch.cat(parts, 1) + parameters.log_constant.float()[:, None]

    def moments(self, draws: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        parameters, parts = self._parameters(draws), []
        for people in self._chunks((_ALWAYS + 2 * self.program.scored_size) * len(draws)):
            rows = self._run(parameters, people, moments=True).by_person
            log_marginal = rows[:, 0] + parameters.log_constant.float()[:, None]
            mean, variance = rows[:, _ALWAYS:].chunk(2, 1)
            parts.append(pooled(mean, variance, log_marginal))
        mean, sd, log_marginal = (
            parts[0] if len(parts) == 1 else (torch.cat(each, -1) for each in zip(*parts, strict=True))
        )
        return mean.T, sd.T, log_marginal

    def weighted(self, draws: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        parameters, nodes = self._parameters(draws), self.points.count
        for people in self._chunks(nodes * (1 + self.program.attributes) // 2):
            rows = self._run(parameters, people, particles=True).by_person[:, _ALWAYS:]
            rows = rows.unflatten(1, (nodes // len(draws), -1)).flatten(0, 1)
            yield normalise(rows[:, 0].contiguous(), len(draws))[0], rows[:, 1:].mT

    def wake(self, constrained: Tensor, a: Tensor, b: Tensor, *, differentiate: bool) -> Wake:
        draws = constrained.detach()[None].requires_grad_(differentiate)
        parameters = self._parameters(draws)
        results = self._run(parameters, slice(0, len(a)), wake=True, gradient=differentiate)
        log_marginal, mean_log_weight = results.by_person[0, :_ALWAYS] + parameters.log_constant.detach().float()
        first, second = results.by_person[0, _ALWAYS:].T.chunk(2, 1)
        if self.family.moving:  # these are the posterior's means of z and z², less the guide's
            pull, precision = self.family.summary(a, b)
            loss = (precision * second / 2 - pull * first).mean()
        else:
            loss = beta.cross_entropy(a, b, first, first - second).mean()
        gradient = self._pulled_back(parameters, results.sums, draws)[0] if differentiate else None
        return Wake(loss, log_marginal, mean_log_weight, gradient)

    def by_person(self, constrained: Tensor) -> Iterator[tuple[Block, Tensor, Tensor]]:
        program, parameters = self.program, self._parameters(constrained.detach()[None])
        items, own = constrained.detach().tensor_split([program.layout.shared])
        entries = len(program.corners.term_item)

        def of_population(own: Tensor) -> Tensor:
            values, log_constant = self._parameters(program.layout.joined(items, own))
            return torch.cat([values[:, entries:], log_constant[:, None]], 1)

        slopes = jacobian(of_population, own).T.float() if len(own) else None
        for block in self.sample.blocks(parameters.values.shape[1], 1):
            rows = self._run(parameters, block.people, gradient=True, apart=True).by_person[0, _ALWAYS:]
            (by_line, by_height), rest = program.by_lines(constrained.detach(), rows[:entries]), rows[entries:]
            by_population = rest[:0] if slopes is None else torch.addmm(slopes[:, -1:], slopes[:, :-1], rest)
            yield in_parameters(program, block, by_line[:, block.items], by_height, by_population)

    def second_moments(self, constrained: Tensor) -> Tensor:
        parameters, shape = self._parameters(constrained.detach()[None]), (self.program.items, 2)
        below = sum(
            self._run(parameters, people, gradient=True, paired=True).second for people in self._chunks(_ALWAYS)
        )
        assert isinstance(below, Tensor)
        return (below + below.T).view(*shape, *shape)

    @cached_property
    def _people(self) -> Tensor:
        return self.sample.weights.sum(dtype=torch.float64)

    @cached_property
    def _tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        """The signs, weights and guides, as the kernel reads them."""
        (first, second), shifts = self.summary, self.sample.shifts
        summary = (first, second) if shifts is None else (first - second * shifts, second, shifts)
        parts = self.sample.signs.to(torch.int8), self.sample.weights.float(), torch.cat(summary, 1).float()
        signs, weights, guides = (each.contiguous() for each in parts)
        return signs, weights, guides

    def _chunks(self, width: int) -> list[slice]:
        length = chunk_length(width, self.program.device)
        return [slice(start, start + length) for start in range(0, len(self.sample), length)]

    def _parameters(self, draws: Tensor) -> _Parameters:
        program = self.program
        values = program.layout.split(draws).population
        link = program.population.link(values, draws.new_ones(len(draws), program.attributes), self.carriage(values))
        assert link is not None
        return _Parameters(
            torch.cat([program.coefficients(draws), link.coefficients, *link.shapes], 1), link.log_constant
        )

    def _pulled_back(self, parameters: _Parameters, sums: Tensor, draws: Tensor) -> Tensor:
        linear = (parameters.values * sums).sum() + self._people * parameters.log_constant.sum()
        return torch.autograd.grad(linear, draws)[0]

    def _run(
        self,
        parameters: _Parameters,
        people: slice,
        *,
        moments: bool = False,
        particles: bool = False,
        wake: bool = False,
        gradient: bool = False,
        apart: bool = False,
        paired: bool = False,
    ) -> _Results:
        """With `apart`, people's gradients follow their other results. For `moments` and for the `particles`
        themselves, each draw takes its share of the particles.
        """
        program, polynomials, points, tilt = self.program, self.program.polynomials, self.points, self.family.moving
        signs, weights, guides = (each[people] for each in self._tensors)
        (draws, width), terms, tiles = parameters.values.shape, len(polynomials.parents), -(-len(signs) // LANES)
        count = points.count // draws if moments or particles or self.by_draw else points.count
        gradient_at = _ALWAYS + 2 * program.scored_size * moments + 2 * program.latent_size * wake
        gradient_at += count * (1 + program.attributes) * particles
        found = gradient_at + width * gradient
        kept = found if apart else gradient_at
        entries = len(program.corners.term_item) * paired
        scores = (entries + paired) * (count + 1)
        scratch = scratch_rows(program.items, program.attributes, program.latent_size, terms, found, tilt, scores)
        work = tiles * draws * count * (4 * width + 32 * program.attributes)
        workers = workers_for(program.device, tiles, work, sum(scratch.values()), draws * width * LANES + entries**2)
        by_person = guides.new_empty(draws, kept, tiles * LANES)
        sums = guides.new_zeros(workers.copies, draws, found - kept, LANES, dtype=torch.float64)
        second = sums.new_zeros(workers.copies, entries, entries)
        SAMPLE_PEOPLE[tilt](
            workers,
            scratch,
            signs=signs,
            weights=weights,
            guides=guides,
            shifted=self.sample.shifts is not None,
            people=len(signs),
            points=points.tiles,
            point_tiles=len(points.tiles),
            first_tile=(self.first_set + people.start) // LANES,
            nodes=points.count,
            count=count,
            stride=count % points.count,
            items=program.items,
            attributes=program.attributes,
            size=program.latent_size,
            terms=terms,
            parents=polynomials.parents,
            factors=polynomials.factors,
            starts=polynomials.starts,
            columns=polynomials.columns,
            complement=program.rule.complement,
            beta=program.population.independent,
            alike=not program.estimates_population,
            parameters=parameters.values.detach().float(),
            draws=draws,
            width=width,
            moments_at=_ALWAYS * moments,
            particles_at=_ALWAYS * particles,
            wake_at=_ALWAYS * wake,
            gradient_at=gradient_at * gradient,
            scored=program.scored_size * moments,
            moves=gradient and program.estimates_population and not paired,
            found=found,
            kept=kept,
            by_person=by_person,
            sums=sums,
            copies=workers.copies,
            paired=paired,
            second=second,
        )
        if moments and draws > 1:  # a draw's own particles must stand for the whole volume
            by_person[:, :_ALWAYS] += math.log(draws)
        by_person[:, 1] += math.log(count)
        return _Results(by_person[..., : len(signs)], sums.sum((0, 3)), second.sum(0))
