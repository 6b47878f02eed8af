"""The likelihood of per-person particles and its derivatives, in closed form, by torch.

It serves where the fused kernel does not: for statistics that need every particle, for a subclass of a population, and
where there is no compiler. No autograd graph spans the item × node × person tensor, whose fastest axis is people.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pincvi.inference.sample import Block
from pincvi.models.items.curves import MIN_LOG_FACTOR
from pincvi.models.program import Program
from pincvi.numerics.derivatives import pull_back
from pincvi.numerics.nodes import WeightedNodes, normalise


@dataclass(frozen=True)
class Particles:
    """Weighted particles of some people, and the terms that their derivatives reuse."""

    nodes: WeightedNodes
    latent: Tensor  # (node, person, latent)
    log_mastery: Tensor  # (node, person, attribute)
    log_density: Tensor  # (node, person)
    product: Tensor  # (item, node, person): Π factor^q
    likelihood: Tensor  # (item, node, person): P(the answer given), 1 where there is none


class Kernel:
    """Weighs particles under draws of the constrained parameters, (draw, parameter).

    With several draws, each takes an equal run of every person's particles.
    """

    def __init__(self, program: Program, draws: Tensor) -> None:
        self.program = program
        self.draws = len(draws)
        self.q = program.q.float()
        parameters = program.layout.split(draws)
        self.values = {name: value.float()[:, None, None] for name, value in parameters.population.items()}
        self.heights = parameters.heights.float()[:, None, None]
        # (item, draw, 1, 1)
        self.curves = program.curves(draws.detach()).bounded().map(lambda line: line.T.float()[:, :, None, None])

    def weigh(self, signs: Tensor, items: Tensor | slice, latent: Tensor, log_volume: Tensor) -> Particles:
        """`signs` (item, person) holds the responses to `items`: +1 right, −1 wrong, 0 missing.

        `latent` and `log_volume` have a person axis of length one where everyone shares the nodes.
        """
        by_draw = latent.unflatten(0, (self.draws, -1))
        log_mastery, log_density = (
            term.flatten(0, 1) for term in self.program.population.evaluate(by_draw, self.values)
        )
        with torch.no_grad():
            factors = self.program.rule.log_factors(log_mastery).permute(2, 0, 1).flatten(1)
            product = (self.q[items] @ factors.clamp(min=MIN_LOG_FACTOR)).exp_().unflatten(1, log_volume.shape)
            if self.program.corners:
                product += self._added(log_mastery, items)
            curves = self.curves.map(lambda line: line[items]).of_answers(signs[:, None, None])
            likelihood = curves.at(product.unflatten(1, (self.draws, -1))).flatten(1, 2)
            log_weights = _log_product(likelihood).add_(log_density).add_(log_volume + math.log(self.draws))
            nodes = WeightedNodes(*normalise(log_weights, self.draws))
        return Particles(nodes, latent, log_mastery, log_density, product, likelihood)

    def _added(self, log_mastery: Tensor, items: Tensor | slice) -> Tensor:
        """What their corners add to the products (item, node, person)."""
        added = self.program.corners.added(log_mastery.unflatten(0, (self.draws, -1)), self.heights)
        return added.flatten(0, 1).permute(2, 0, 1)[items]

    def differentiate(
        self, block: Block, latent: Tensor, log_volume: Tensor
    ) -> tuple[Particles, Tensor, Tensor | None]:
        """For one draw: the particles, with their `likelihood` overwritten, and the weighted people's gradients.

        Those are in base and span (2, item, person), and a sum whose gradient in `values` and in `heights` is the
        likelihood's.
        """
        signs = block.signs.float()
        particles = self.weigh(signs, block.items, latent, log_volume)
        weights = particles.nodes.weights * block.weights
        terms = torch.div(weights, particles.likelihood, out=particles.likelihood)
        if self.program.corners:
            product = self.program.product(particles.log_mastery, self.heights[0]).permute(2, 0, 1)[block.items]
            through_product = (terms * signs[:, None] * self.curves.span[block.items, 0] * product).sum()
        by_line = torch.stack([terms.sum(1), terms.mul_(particles.product).sum(1)]).mul_(signs)
        if not (self.values or self.program.corners.size):
            return particles, by_line, None
        linear = (weights * (particles.log_density + log_volume)).sum()
        if self.program.corners:
            return particles, by_line, linear + through_product
        if particles.log_mastery.requires_grad:
            scaled_q = self.q[block.items] * self.curves.span[block.items].view(-1, 1)
            by_factor = scaled_q.T @ terms.mul_(signs[:, None]).flatten(1)
            linear += (
                by_factor.flatten() @ self.program.rule.log_factors(particles.log_mastery).permute(2, 0, 1).flatten()
            )
        return particles, by_line, linear


def in_parameters(program: Program, block: Block, by_line: Tensor, *rest: Tensor) -> tuple[Block, Tensor, Tensor]:
    """The block, the numbers of the parameters that bear on it, and its people's gradients (parameter, person).

    `by_line` is (base or span, item, person), and the `rest` are (parameter, person): any heights, then the population.
    """
    numbers = torch.arange(program.layout.constrained_size, device=by_line.device)
    items, own = numbers[: 2 * program.items].view(2, -1), numbers[2 * program.items :]
    by_item = (program.rule.slopes(by_line).T @ by_line.flatten(1)).view(-1, by_line.shape[2])
    return block, torch.cat([items[:, block.items].flatten(), own]), torch.cat([by_item, *rest])


def _log_product(terms: Tensor) -> Tensor:
    """Σ log over the first axis. Four terms of at least MIN_CHANCE are safely multiplied first."""
    whole = len(terms) // 4 * 4
    quarters = terms[:whole].unflatten(0, (4, whole // 4))
    pairs = quarters[:2] * quarters[2:]
    total = pairs[0].mul_(pairs[1]).log_().sum(0)
    return total if whole == len(terms) else total.add_(terms[whole:].log().sum(0))


class Gradient:
    """Adds up the log marginal likelihood and its gradient in the constrained parameters, block by block.

    By Fisher's identity the gradient is the weighted mean, over particles, of the complete-data gradient.
    """

    def __init__(self, program: Program, constrained: Tensor) -> None:
        self._constrained = constrained.detach().requires_grad_()
        self.kernel = Kernel(program, self._constrained[None])
        self._value = constrained.new_zeros(())
        self._by_line = constrained.new_zeros(2, program.items)  # with respect to base and span
        self._by_population = torch.zeros_like(constrained)

    def add(self, block: Block, latent: Tensor, log_volume: Tensor) -> Particles:
        """Count a block's people. The particles returned have their `likelihood` overwritten."""
        particles, by_line, linear = self.kernel.differentiate(block, latent, log_volume)
        self._value += particles.nodes.log_marginal.double() @ block.weights.double()
        self._by_line[:, block.items] += by_line.sum(2)
        if linear is not None:
            self._by_population += torch.autograd.grad(linear, self._constrained, retain_graph=True)[0]
        return particles

    def total(self) -> tuple[Tensor, Tensor]:
        lines = torch.stack(self.kernel.program.curves(self._constrained))
        return self._value, pull_back(lines, self._by_line, self._constrained) + self._by_population
