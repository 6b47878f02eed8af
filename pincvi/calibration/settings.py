"""From the options of `fit` to the settings of inference."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from pincvi.calibration import options
from pincvi.errors import InputError
from pincvi.inference.plan import Hooks, Settings
from pincvi.inference.stages.nuts import Sampling
from pincvi.inference.stages.objectives import OBJECTIVES
from pincvi.inference.stages.plain_svi import DEFAULT_STEPS
from pincvi.models.populations.base import Population
from pincvi.models.sites import blamed
from pincvi.numerics.optimisers import descent
from pincvi.numerics.seeding import seeded
from pincvi.scoring.draws import DRAWS

_MAX_PARTICLES = 4096


def read_settings(
    population: Population,
    method: str = "svi",
    objective: str = "wake",
    particles: int | None = None,
    steps: int | None = None,
    chains: int | None = None,
    warmup: int | None = None,
    draws: int | None = None,
    hooks: Hooks | None = None,
    backend: str = "auto",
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
    backend, hooks = options.choice(backend, ("auto", "pyro"), "backend"), hooks or Hooks()
    _require_callable(hooks)
    if population.binary and (research or hooks.change_the_fit):
        raise InputError(
            f"{population.name} sums over profiles exactly, so it has no objective, particles, steps, encoder, "
            "guide or optimiser to choose. Leave them out."
        )
    particles = options.whole_number(OBJECTIVES[objective] if particles is None else particles, 1, "`particles`")
    if particles > _MAX_PARTICLES:
        raise InputError(f"`particles` is {particles:,}, and the limit is {_MAX_PARTICLES:,}. Give fewer.")
    if particles == 1 and objective == "wake":
        raise InputError("The objective 'wake' learns by weighing particles against each other. Give 2 or more.")
    if steps is not None:
        steps = options.whole_number(steps, 1, "`steps`")
    elif objective != "wake":
        steps = DEFAULT_STEPS
    if hooks.guide is not None and steps is not None:
        raise InputError(
            "A guide of your own is trained by the default objective alone. Leave out `objective` and `steps`."
        )
    return Settings(objective, particles, steps, Sampling(**sampling) if method == "nuts" else None, backend)


def _require_callable(hooks: Hooks) -> None:
    if hooks.optim is not None:
        remedy = (
            "Give one of Pyro's optimisers with a dict of arguments, or a function from tensors to one of torch's that "
            "needs no closure, such as functools.partial(torch.optim.Adam, lr=0.01)."
        )
        with blamed("A trial step of `optim`", remedy=remedy), torch.inference_mode(False):
            trial = torch.zeros(2, 2, device="cpu", requires_grad=True)
            trial.grad = torch.ones_like(trial)
            descent([([trial], 0.0)], hooks.optim)(1.0)
    if hooks.callback is not None and not callable(hooks.callback):
        raise InputError(f"`callback` is {hooks.callback!r}. Give a function that takes an entry of the history.")


@contextmanager
def training(seed: int, device: torch.device) -> Iterator[None]:
    """Gradients are on even under the caller's `no_grad`, and torch's own random numbers follow `seed`."""
    with torch.enable_grad(), seeded(np.random.default_rng(seed), device):
        yield
