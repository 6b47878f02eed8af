"""Pyro's NUTS on several chains at once, run in rounds until they have mixed."""

import math
from dataclasses import dataclass

import joblib
import numpy as np
import torch
from pyro.infer import NUTS
from torch import Tensor

from pincvi.inference.chains import MIN_ESS, Chains
from pincvi.inference.history import History
from pincvi.inference.stages.densities import Joint, Marginal
from pincvi.models.evaluation import unvalidated
from pincvi.numerics.seeding import seeded

_ROUND = 250  # draws a chain between looks at the diagnostics
_MAX_DRAWS = 4000
_ACCEPTANCE, _MAX_DEPTH = 0.85, 10


@dataclass(frozen=True)
class Sampling:
    chains: int = 4
    warmup: int = 150
    draws: int | None = None  # for each chain; None runs until they have mixed


@dataclass(frozen=True)
class _State:
    white: Tensor
    step_size: float


def run_nuts(density: Marginal | Joint, settings: Sampling, rng: np.random.Generator, history: History) -> Chains:
    """Each chain starts from its own draw of the variational fit, and has its own seeds.

    Chains run in one process for each of torch's threads, or one after another on a GPU.
    """
    device = density.guide.mean.device
    starts = torch.as_tensor(rng.standard_normal((settings.chains, density.size)), device=device)
    states = [_State(start, density.size**-0.25) for start in starts]
    most = settings.draws or _MAX_DRAWS
    workers = min(settings.chains, torch.get_num_threads()) if device.type == "cpu" else 1
    draws, diverging = starts.new_empty(settings.chains, 0, density.guide.layout.size), starts[:, :0].bool()
    with joblib.parallel_config("loky", n_jobs=workers, inner_max_num_threads=1):
        while draws.shape[1] < most:
            warmup, count = 0 if draws.shape[1] else settings.warmup, min(_ROUND, most - draws.shape[1])
            rounds = joblib.Parallel()(
                joblib.delayed(_advance)(density, state, warmup, count, stream)
                for state, stream in zip(states, rng.spawn(settings.chains), strict=True)
            )
            states = [state for state, _, _ in rounds]
            draws = torch.cat([draws, torch.stack([more for _, more, _ in rounds])], 1)
            diverging = torch.cat([diverging, torch.stack([more for _, _, more in rounds])], 1)
            chains = Chains(density.guide.constrained_and_log_prior(draws)[0], diverging)
            history.record("nuts", draws.shape[1], "least effective sample size", chains.least_ess)
            hopeless = draws.shape[1] >= 4 * _ROUND and chains.least_ess * most / draws.shape[1] < MIN_ESS / 2
            if settings.draws is None and (chains.mixed or hopeless):
                break
    history.problems += chains.problems()
    return chains


def _advance(
    density: Marginal | Joint, state: _State, warmup: int, count: int, rng: np.random.Generator
) -> tuple[_State, Tensor, Tensor]:
    """The next state of a chain, its draws of the whitened globals, and which of them diverged."""

    def potential(sites: dict[str, Tensor]) -> Tensor:
        return -density(sites["white"]).nan_to_num(-math.inf, neginf=-math.inf)

    # The variational fit has done the mass matrix's work, better than a short warm-up could.
    kernel = NUTS(
        potential_fn=potential,
        step_size=state.step_size,
        adapt_step_size=warmup > 0,
        adapt_mass_matrix=False,
        target_accept_prob=_ACCEPTANCE,
        max_tree_depth=_MAX_DEPTH,
    )
    kernel.initial_params = sites = {"white": state.white}
    draws = []
    with seeded(rng, state.white.device), unvalidated():
        kernel.setup(warmup)
        for _ in range(warmup + count):
            sites = kernel.sample(sites)
            draws.append(sites["white"][: density.guide.layout.size].detach().clone())
    diverging = state.white.new_zeros(count, dtype=torch.bool)
    diverging[kernel.diagnostics()["divergences"]] = True
    return _State(sites["white"].detach(), float(kernel.step_size)), torch.stack(draws[warmup:]), diverging
