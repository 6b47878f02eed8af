"""Running a Pyro program once, at values that the engine gives to its sites."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeAlias

import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Distribution, biject_to, constraints

PyroFunction: TypeAlias = Callable[[Tensor, Tensor], object]  # of the responses and the Q-matrix
# From a site's name and distribution to its value, and the log Jacobian to add to its density.
Chooser: TypeAlias = Callable[[str, Any], tuple[Tensor, Tensor | float]]

PERSON, MASTERY, RESPONSES = "person", "mastery", "responses"
_TURN = threading.RLock()


def as_signs(responses: Tensor) -> Tensor:
    """From a program's 1, 0 and NaN to the engine's +1, −1 and 0."""
    return (2 * responses - 1).nan_to_num()


def as_responses(signs: Tensor) -> Tensor:
    """From the engine's +1, −1 and 0 to a program's 1, 0 and NaN."""
    return (signs > 0).float().masked_fill(signs == 0, torch.nan)


class _Finished(Exception):
    pass


class Evaluation(Messenger):
    """Gives each latent site the value that `choose` picks, and adds up the log densities.

    With `last`, the name of a global site, only the prior is wanted, and the run ends at that site. Otherwise only the
    terms of people are wanted. A deterministic mastery is raised to any `floor`.
    """

    log_prior: Tensor | float = 0.0
    log_density: Tensor | float = 0.0  # (node, person): of all their sites but the responses
    log_factors: Tensor | float = 0.0  # the part of that which is from `pyro.factor`
    chance: Tensor  # (node, person, item): P(right)

    def __init__(self, choose: Chooser, last: str | None = None, floor: float = 0.0) -> None:
        super().__init__()
        self._choose, self._last, self._floor = choose, last, floor
        self.values: dict[str, Tensor] = {}

    def run(self, function: PyroFunction, responses: Tensor, q: Tensor) -> "Evaluation":
        with running(q), suppress(_Finished), self:
            function(responses, q)
        return self

    def _pyro_param(self, msg: Any) -> None:
        """A module keeps its own parameters, so Pyro's global store is left out."""
        if len(msg["args"]) > 1 and isinstance(msg["args"][1], Tensor):
            msg.update(value=msg["args"][1], done=True, stop=True)

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"] = True  # any handlers that the caller has entered have no part in this
        if site_is_subsample(msg):
            return
        name, log_jacobian, personal = msg["name"], 0.0, is_personal(msg)
        if name == RESPONSES:
            self.chance = unwrapped(msg["fn"]).probs
            return
        if not msg["is_observed"] or is_deterministic(msg):
            msg["value"], log_jacobian = self._value(msg)
        self.values[name] = msg["value"]
        if not is_deterministic(msg) and personal == (self._last is None):
            term = scale_and_mask(msg["fn"].log_prob(msg["value"]), msg["scale"], msg["mask"]) + log_jacobian
            if personal:
                self.log_density = self.log_density + term
                self.log_factors = self.log_factors + term if msg["is_observed"] else self.log_factors
            else:
                self.log_prior = self.log_prior + term.sum()
        if name == self._last:
            raise _Finished

    def _value(self, msg: Any) -> tuple[Tensor, Any]:
        if not is_deterministic(msg):
            return self._choose(msg["name"], msg["fn"])
        value = msg["value"]
        return value.clamp(min=self._floor) if msg["name"] == MASTERY and self._floor else value, 0.0


def is_personal(site: Any) -> bool:
    return any(frame.name == PERSON for frame in site["cond_indep_stack"])


def is_deterministic(site: Any) -> bool:
    return bool(site["infer"].get("_deterministic"))


def unwrapped(distribution: Any) -> Any:
    """What is left without `to_event`, `mask` and `expand`."""
    wrappers = (torch.distributions.Independent, dist.MaskedDistribution, dist.torch_distribution.ExpandedDistribution)
    while isinstance(distribution, wrappers):
        distribution = distribution.base_dist
    return distribution


def is_interval(support: Any) -> bool:
    """Whether its bijection is a logistic function."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return isinstance(support, constraints.interval | constraints.half_open_interval)


def constrain(distribution: Any, unconstrained: Tensor) -> tuple[Tensor, Tensor]:
    """The value at `unconstrained` coordinates, and the log Jacobian, which is shaped as its log density."""
    transform = biject_to(distribution.support)
    value = transform(unconstrained)
    log_jacobian = transform.log_abs_det_jacobian(unconstrained, value)
    spare = log_jacobian.ndim - (value.ndim - len(distribution.event_shape))
    return value, log_jacobian.flatten(-spare).sum(-1) if spare > 0 else log_jacobian


@contextmanager
def running(q: Tensor) -> Iterator[None]:
    """Pyro keeps one stack of handlers for all threads, so they take turns to run a program.

    Its constants, such as those of Beta(1.0, 1.0), are made on torch's default device and in its default type. The
    device is set to that of `q`, and so is the type if that is float32.
    """
    with _TURN, unvalidated(), nullcontext() if q.device == torch.get_default_device() else q.device:
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32 if q.dtype == torch.float32 else before)
        try:
            yield
        finally:
            torch.set_default_dtype(before)


@contextmanager
def unvalidated() -> Iterator[None]:
    """Pyro's switch also overwrites torch's own, and does not put it back."""
    before = Distribution._validate_args
    try:
        with pyro.validation_enabled(False):
            yield
    finally:
        Distribution.set_default_validate_args(before)
