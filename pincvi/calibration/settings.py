"""From the options of `fit` to the settings of inference."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from pincvi.calibration import options
from pincvi.errors import InputError
from pincvi.guides.encoder import Encoder, new_encoder
from pincvi.inference.nuts import Sampling
from pincvi.inference.objectives import OBJECTIVES
from pincvi.inference.pipeline import Settings
from pincvi.inference.plain import DEFAULT_STEPS
from pincvi.inference.scoring_draws import DRAWS
from pincvi.models.population import Population
from pincvi.models.program import Program
from pincvi.numerics.seeding import seeded

_MOST_PARTICLES = 4096


def read_settings(
    population: Population,
    method: str = "svi",
    objective: str = "wake",
    particles: int | None = None,
    steps: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    encoder: object = None,
) -> Settings:
    """An option that would have no effect is refused."""
    method = options.choice(method, ("svi", "nuts"), "fitting method")
    objective = options.choice(objective, OBJECTIVES, "objective")
    limits = {"chains": (chains, 1), "warmup": (warmup, 10), "draws": (draws, DRAWS)}
    sampling = {
        name: options.whole_number(value, least, f"`{name}`")
        for name, (value, least) in limits.items()
        if value is not None
    }
    if sampling and method != "nuts":
        raise InputError(f"`{next(iter(sampling))}` is an option of NUTS. Leave it out, or use the method 'nuts'.")
    research = objective != "wake" or particles is not None or steps is not None
    if research and method != "svi":
        raise InputError("`objective`, `particles` and `steps` are options of SVI. Leave them out for NUTS.")
    if population.binary and (research or encoder is not None):
        raise InputError(
            f"{population.name} sums over profiles exactly, so it has no objective, particles, steps or encoder to "
            "choose. Leave them out."
        )
    particles = options.whole_number(OBJECTIVES[objective] if particles is None else particles, 1, "`particles`")
    if particles > _MOST_PARTICLES:
        raise InputError(f"`particles` is {particles:,}, and the limit is {_MOST_PARTICLES:,}. Give fewer.")
    if particles == 1 and objective == "wake":
        raise InputError("The objective 'wake' learns by weighing particles against each other. Give 2 or more.")
    if steps is not None:
        steps = options.whole_number(steps, 1, "`steps`")
    elif objective != "wake":
        steps = DEFAULT_STEPS
    return Settings(objective, particles, steps, Sampling(**sampling) if method == "nuts" else None)


@contextmanager
def training(seed: int, device: torch.device) -> Iterator[None]:
    """Gradients are on even under the caller's `no_grad`, and torch's own random numbers follow `seed`."""
    with torch.enable_grad(), seeded(np.random.default_rng(seed), device):
        yield


def make_encoder(program: Program, network: object, rng: np.random.Generator) -> Encoder:
    """The built-in encoder, or one round a copy of the user's `network`.

    That stays in evaluation mode, since dropout or batch statistics would make a score depend on more than the
    person's responses.
    """
    if network is None:
        return new_encoder(program, rng)
    wanted = (3, 2 * program.scored_size)
    traits = "".join(f" and {name}" for name in program.population.traits)
    contract = (
        f"Give a torch.nn.Module with parameters that maps a float tensor (person, {program.items}) to "
        f"(person, {wanted[1]}): log a for each attribute{traits}, then log b likewise."
    )
    if not isinstance(network, nn.Module) or not list(network.parameters()):
        raise InputError(f"Cannot train this {type(network).__name__} as an encoder. {contract}")
    network = copy.deepcopy(network).to(program.device, torch.float32).eval()
    if not any(parameter.requires_grad for parameter in network.parameters()):
        network.requires_grad_()
    rows = torch.tensor([[-1], [0], [1]], dtype=torch.float32, device=program.device).repeat(1, program.items)
    try:
        output = network(rows)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The encoder failed on a table of responses ({error}). {contract}") from error
    if getattr(output, "shape", None) != wanted:
        found = tuple(output.shape) if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
        raise InputError(f"The encoder gives {found} for {wanted[0]} people. {contract}")
    if output.isnan().any():
        raise InputError("The encoder gives NaN for a row that is all wrong, all missing or all right. Mend that.")
    return new_encoder(program, rng, network)
