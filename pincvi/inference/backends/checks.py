"""What is checked of a program before any training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pincvi.errors import InputError
from pincvi.inference.backends.trace import TraceGradient, TraceKernel, gradients_by_person
from pincvi.inference.sample import Block
from pincvi.models.evaluation import RESPONSES, Evaluation, as_signs, constrain
from pincvi.models.populations.binary import profile_numbers
from pincvi.models.program import Program
from pincvi.models.sites import blamed, example_responses
from pincvi.models.traced import TracedProgram

_NODES = 3
_BROADCAST = (
    "It must broadcast over a leading axis of particles, so count axes from the right, as in mastery[..., 0], and "
    "keep people apart. Choose between values with torch.where, and not with `if` or a mask as an index."
)


def follows_its_program(program: Program) -> bool:
    """Whether the declared log joint of a few people is that of the Pyro program, in value and in gradient."""
    layout, responses = program.layout, example_responses(program.q)
    unconstrained = _fixed(program, layout.size).requires_grad_()
    latent = _fixed(program, 1, len(responses), program.latent_size)
    latent = (latent > 0).double() if program.population.binary else latent
    constrained, log_prior = layout.constrained_and_log_prior(unconstrained)
    declared = log_prior + program.log_joint(as_signs(responses), latent, layout.split(constrained))[0]
    try:
        traced = _traced_log_joint(program, layout.sites(unconstrained), latent, responses)
    except Exception:  # a changed program may have other sites, or be at fault; checking it as traced will say
        return False
    mixing = _fixed(program, len(responses))
    ours, theirs = (torch.autograd.grad(each @ mixing, unconstrained)[0] for each in (declared, traced))
    return torch.allclose(declared, traced, 1e-6, 1e-5) and torch.allclose(ours, theirs, 1e-5, 1e-5)


def _traced_log_joint(
    program: Program, sites: dict[str, tuple[Tensor, Tensor]], latent: Tensor, responses: Tensor
) -> Tensor:
    """(person,): the log prior plus each one's terms. Beside a profile, a trait is integrated out."""
    traits, log_volume = program.population.trait_grid(program.device)

    def choose(name: str, distribution: Any) -> tuple[Tensor, Tensor | float]:
        if name in sites:
            return sites[name]
        if not program.population.binary:
            return constrain(distribution, latent)
        return (traits[:, None] if name in program.population.traits else profile_numbers(latent)), 0.0

    prior, people = (Evaluation(choose, last).run(program.function, responses, program.q) for last in ("", None))
    answers = people.chance.where(responses == 1, 1 - people.chance).log().masked_fill(responses.isnan(), 0).sum(-1)
    return prior.log_prior + (people.log_density + answers + log_volume[:, None]).logsumexp(0)


def require_sound(program: TracedProgram) -> None:
    """Refuses a program that has NaN at some node, or that cannot take several nodes, draws or people at once.

    On the way it settles the program's `floor`.
    """
    responses = example_responses(program.single_q)
    signs, everyone = as_signs(responses).T, slice(None)
    latent = _fixed(program, _NODES, len(responses), program.latent_size).float()
    volume, block = latent.new_zeros(latent.shape[:2]), Block(everyone, everyone, signs, torch.ones_like(signs[0]))
    with blamed("The program", remedy=_BROADCAST):
        draws = program.layout.constrained(_fixed(program, _NODES, program.layout.size))
        program.guard_underflow(draws[0], responses, latent)
        gradient = TraceGradient(program, draws[0])
        together = gradient.add(block, latent, volume)
        alone = [TraceKernel(program, draws[:1]).weigh(signs, everyone, one, volume[:1]) for one in latent.split(1)]
        TraceKernel(program, draws).weigh(signs, everyone, latent, volume)
        by_person = gradients_by_person(program, draws[0], block, latent, volume)
    _require_no_nan(program, together.product, together.log_density, gradient.total()[1])
    for name, apart in (("chances", "product"), ("densities", "log_density")):
        one_by_one = torch.cat([getattr(each, apart) for each in alone[: _NODES if program.latent_size else 1]], -2)
        if not torch.allclose(getattr(together, apart), one_by_one, 1e-3, 1e-4):
            raise InputError(f"The {name} in the plate 'person' change with the number of particles. {_BROADCAST}")
    if not torch.allclose(by_person.sum(1).double(), gradient.total()[1], 1e-2, 1e-2):
        raise InputError(f"A person's density in the plate 'person' depends on the other people. {_BROADCAST}")


def _require_no_nan(program: TracedProgram, chance: Tensor, log_density: Tensor, gradient: Tensor) -> None:
    if chance.isnan().any() or log_density.isnan().any() or not gradient.isfinite().all():
        parts = zip(program.layout.reported, program.layout.split(gradient).population.values(), strict=True)
        faulty = [site.name for site, part in parts if not part.isfinite().all()]
        name = RESPONSES if chance.isnan().any() or not faulty else faulty[0]
        raise InputError(
            f"Site {name!r} has a density or a gradient that is NaN for some value of a person's sites. Take no "
            "logarithm or root of a mastery that may be 0: write (mastery[..., None, :] ** q).prod(-1)."
        )


def fingerprint(program: Program) -> list[float]:
    """The log prior, and a few people's log densities, at fixed values. A saved model knows its program by them."""
    responses = example_responses(program.q.float())
    constrained, log_prior = program.layout.constrained_and_log_prior(_fixed(program, program.layout.size))
    latent, signs = _fixed(program, _NODES, len(responses), program.latent_size), as_signs(responses)
    if not isinstance(program, TracedProgram):
        latent = (latent > 0).double() if program.population.binary else latent
        return [float(log_prior), *program.log_joint(signs, latent, program.layout.split(constrained)).mean(0).tolist()]
    particles = TraceKernel(program, constrained[None]).weigh(
        signs.T, slice(None), latent.float(), signs.new_zeros(_NODES, 1)
    )
    mastery = particles.nodes.expect(particles.log_mastery.exp())
    return [float(log_prior), *particles.nodes.log_marginal.tolist(), *mastery.mean(0).tolist()]


def _fixed(program: Program, *shape: int) -> Tensor:
    """Irregular numbers from −1 to 1. Saved fingerprints depend on them, so they come from no random generator."""
    return torch.as_tensor(np.sin(1.0 + np.arange(np.prod(shape)) ** 2).reshape(shape), device=program.device)
