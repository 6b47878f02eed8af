"""Objectives for the people's guide, by autograd through draws from it."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pincvi.guides.encoder import Encoder
from pincvi.models.parameters import Parameters
from pincvi.models.program import Program
from pincvi.numerics import beta

# Each objective, and its default number of particles a person.
OBJECTIVES = {"wake": 16, "elbo": 1, "iwae": 16}


def person_objective(
    objective: str, program: Program, encoder: Encoder, parameters: Parameters, signs: Tensor, particles: int
) -> tuple[Tensor, Tensor]:
    """A surrogate whose gradient ascends the objective, and the bound on log p(responses); both (person,).

    elbo: the mean log importance weight, by its path derivative.
    iwae: the log mean importance weight. The encoder's gradient is doubly reparameterized (Tucker et al., 2019).
    wake: the same bound for the parameters, and −KL(posterior ‖ guide) for the encoder.
    """
    every_a, every_b = encoder(signs)
    guide = (every_a, every_b) if encoder.evidence is None else encoder.guide(signs)
    a, b = (each[:, -program.latent_size :].double() for each in guide)
    family, fixed = encoder.family, {name: value.detach() for name, value in parameters.population.items()}
    latent = family.sample(a, b, fixed, particles)
    if objective == "wake":
        latent = latent.detach()
    log_guide = family.log_density(latent, a.detach(), b.detach(), fixed)
    log_weights = program.log_joint(signs, latent, parameters) - log_guide
    weights = (0 * log_weights if objective == "elbo" else log_weights).detach().softmax(0)
    surrogate = (weights * log_weights).sum(0)
    if objective == "iwae" and latent.requires_grad:
        latent.register_hook(lambda gradient: gradient * weights[..., None])
    if objective == "wake":
        surrogate = surrogate + (weights * family.log_density(latent, a, b, fixed)).sum(0)

    if program.population.traits or family.moving:
        # Mastery has Betas of its own. They follow what the guide implies, right or wrong.
        with torch.no_grad():
            log_mastery = program.population.evaluate(latent, parameters.population)[0]
            logit = log_mastery.exp().logit(beta.RESOLUTION)
            share = weights[..., None] if objective == "wake" else 1 / particles
            logs = [(share * logsigmoid(sign * logit)).sum(0) for sign in (1, -1)]
        mastery = slice(program.attributes)
        surrogate = surrogate - beta.cross_entropy(every_a[:, mastery], every_b[:, mastery], *logs).mean(1)

    bound = log_weights.mean(0) if objective == "elbo" else log_weights.logsumexp(0) - math.log(particles)
    return surrogate, bound.detach()
