"""The sites of a Pyro program, found by running it, and held to the convention of docs/how-to/research.md."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to

from pincvi.errors import InputError
from pincvi.models.evaluation import (
    MASTERY,
    PERSON,
    RESPONSES,
    PyroFunction,
    is_deterministic,
    is_interval,
    is_personal,
    running,
    unvalidated,
    unwrapped,
)

MAX_ENUMERATED = 2**12  # joint values of a person's discrete sites
MAX_PARAMETERS = 2500  # their covariance is dense
_PLATE = f'with pyro.plate("{PERSON}", len(responses), dim=-1)'


@dataclass(frozen=True)
class Site:
    name: str
    # A global site is a parameter, is derived from others by `pyro.deterministic`, or is a factor of the prior.
    kind: Literal["parameter", "derived", "factor", "continuous", "discrete", "person factor"]
    shape: tuple[int, ...]  # of the value; a person's own, where it is continuous or discrete
    free_shape: tuple[int, ...] = (0,)  # of its unconstrained coordinates
    support: Literal["real", "interval", "other"] = "other"
    values: int = 1  # that a discrete site can take

    @property
    def size(self) -> int:
        return math.prod(self.free_shape)


def example_responses(q: Tensor) -> Tensor:
    """A few rows of 1, 0 and NaN. Their count is neither axis of `q`, so that a shape cannot be right by chance."""
    people = next(count for count in (7, 11, 13) if count not in q.shape)
    cells = torch.arange(people, device=q.device)[:, None] + torch.arange(len(q), device=q.device) ** 2
    return (cells % 2).to(q.dtype).masked_fill(cells % 3 == 0, torch.nan)


def prior_trace(function: PyroFunction, responses: Tensor, q: Tensor) -> Any:
    """One run with every latent site drawn from its prior, by torch's global generator."""
    tracer, store = poutine.trace(), pyro.get_param_store()
    with running(q), store.scope(), poutine.block(), blamed("The program", tracer), tracer:
        function(responses, q)
    return tracer.trace


@contextmanager
def blamed(subject: str, tracer: Any = None, remedy: str = "") -> Iterator[None]:
    """Turns whatever the user's code raises into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's code may fail in any way
        sites = [name for name, site in tracer.trace.nodes.items() if not site_is_subsample(site)] if tracer else []
        cause = " ".join(str(error).split("\n")[0].split()).rstrip(".")[:300]
        place = f" after site {sites[-1]!r}" if sites else ""
        remedy = remedy or (
            "Write it as a function of (responses, q), and end each vector's distribution with .to_event(1)."
        )
        raise InputError(f"{subject} failed{place} ({type(error).__name__}: {cause}). {remedy}") from error


def find_sites(function: PyroFunction, q: Tensor) -> tuple[Site, ...]:
    """The sites in the order of the program, or an `InputError` that names the one that breaks the convention."""
    responses = example_responses(q)
    nodes = prior_trace(function, responses, q).nodes
    _require_plate(nodes, len(responses))
    if stored := [name for name, site in nodes.items() if site["type"] == "param"]:
        raise InputError(f"Site {stored[0]!r} is a pyro.param. Give it a prior with pyro.sample, and it is estimated.")
    named = {name: site for name, site in nodes.items() if site["type"] == "sample" and not site_is_subsample(site)}
    _require_mastery(named.get(MASTERY), len(responses), q.shape[1])
    _require_responses(named.get(RESPONSES), responses)
    with running(q):
        for name, site in named.items():
            _require_density(name, site, len(responses))
        _require_no_use_of_data(function, q, {name: site for name, site in named.items() if not is_personal(site)})
    sites = tuple(filter(None, (_described(name, site) for name, site in named.items())))
    if (count := math.prod(site.values for site in sites)) > MAX_ENUMERATED:
        discrete = ", ".join(repr(site.name) for site in sites if site.kind == "discrete")
        raise InputError(
            f"Site {discrete} takes {count:,} values, each of which is summed over, and the limit is "
            f"{MAX_ENUMERATED:,}. Merge attributes, or make a site continuous."
        )
    if not 0 < (count := sum(site.size for site in sites if site.kind == "parameter")) <= MAX_PARAMETERS:
        raise InputError(
            f"The program has {count:,} parameters. Sample from 1 to {MAX_PARAMETERS:,} outside the plate {PERSON!r}."
        )
    return sites


def enumerated(distribution: Any) -> Tensor:
    """Every value (value, *event) of a discrete site. Each entry of an event of independent ones varies on its own."""
    base = unwrapped(distribution)
    values = base.enumerate_support(expand=False).reshape(-1, *base.event_shape)
    entries = math.prod(distribution.event_shape) // math.prod(base.event_shape)
    picks = torch.cartesian_prod(*entries * [torch.arange(len(values), device=values.device)])
    return values[picks].reshape(-1, *distribution.event_shape)


def _described(name: str, site: Any) -> Site | None:
    distribution, personal = site["fn"], is_personal(site)
    if site["is_observed"]:
        kind: Any = "derived" if is_deterministic(site) else "factor"
        if personal:
            return Site(name, "person factor", ()) if kind == "factor" and name != RESPONSES else None
        return Site(name, kind, tuple(site["value"].shape))
    shape, base = tuple(distribution.event_shape if personal else site["value"].shape), unwrapped(distribution)
    if personal and base.has_enumerate_support:
        entries = math.prod(shape) // math.prod(base.event_shape)
        return Site(name, "discrete", shape, values=len(base.enumerate_support(expand=False)) ** entries)
    try:
        transform = biject_to(distribution.support)
    except NotImplementedError:
        raise InputError(
            f"Site {name!r} is neither continuous nor, inside the plate {PERSON!r}, of finitely many values. Give it a "
            "continuous distribution."
        ) from None
    zero = site["value"].new_zeros(transform.inverse_shape(site["value"].shape))
    support: Any = "interval" if is_interval(distribution.support) else "other"
    support = "real" if all(torch.equal(transform(each), each) for each in (zero, zero - 1)) else support
    free_shape = tuple(zero.shape[personal:])
    return Site(name, "continuous" if personal else "parameter", shape, free_shape, support)


def _require_plate(nodes: Any, people: int) -> None:
    frames = {frame for site in nodes.values() for frame in site.get("cond_indep_stack", ()) if frame.name == PERSON}
    if not frames:
        raise InputError(f"The program has no site in a plate {PERSON!r}. Put each person's sites inside `{_PLATE}`.")
    if any((frame.dim, frame.size, frame.full_size or people) != (-1, people, people) for frame in frames):
        raise InputError(
            f"The plate {PERSON!r} must hold the rows that the program is given, with no subsample. Write `{_PLATE}`."
        )


def _require_mastery(site: Any, people: int, attributes: int) -> None:
    if site is None or not is_personal(site):
        raise InputError(
            f"The program has no site {MASTERY!r} inside the plate {PERSON!r}. Sample it there, or record it with "
            f'pyro.deterministic("{MASTERY}", value, event_dim=1).'
        )
    if (shape := tuple(site["value"].shape)) != (people, attributes):
        raise InputError(
            f"Site {MASTERY!r} has the shape {shape} for {people} people and {attributes} attributes. Give it an entry "
            "for each column of q, with .expand([attributes]).to_event(1)."
        )
    if ((site["value"] < 0) | (site["value"] > 1)).any():
        raise InputError(
            f"Site {MASTERY!r} has values outside 0 to 1. Sample the trait under another name, and record its sigmoid "
            f"as {MASTERY!r} with pyro.deterministic."
        )


def _require_responses(site: Any, responses: Tensor) -> None:
    remedy = (
        f'Write pyro.sample("{RESPONSES}", dist.Bernoulli(right).mask(~responses.isnan()).to_event(1), '
        f"obs=responses.nan_to_num()) inside the plate {PERSON!r}."
    )
    if site is None or not (is_personal(site) and site["is_observed"]):
        raise InputError(f"The program observes no site {RESPONSES!r} for each person. {remedy}")
    base = unwrapped(site["fn"])
    if not isinstance(base, dist.Bernoulli) or (base.batch_shape, site["fn"].event_dim) != (responses.shape, 1):
        raise InputError(f"Site {RESPONSES!r} is no Bernoulli with an entry for each item as its event. {remedy}")
    if not ((base.probs >= -1e-6) & (base.probs <= 1 + 1e-6)).all():
        raise InputError(
            f"Site {RESPONSES!r} has chances that are NaN or outside 0 to 1, so its density is NaN. Bound the "
            "parameters that they come from, and take no logarithm of a mastery that may be 0."
        )
    with unvalidated():
        expected = base.log_prob(responses.nan_to_num()).masked_fill(responses.isnan(), 0).sum(-1)
        found = site["fn"].log_prob(site["value"]) * site["scale"]
    if site["mask"] is not None or not torch.allclose(found, expected, atol=1e-4):
        raise InputError(f"Site {RESPONSES!r} does not count each answer once and leave out each NaN. {remedy}")


def _require_no_use_of_data(function: PyroFunction, q: Tensor, shared: dict[str, Any]) -> None:
    """A program only ever meets a batch, so its global sites must be the same for any other."""
    given = {name: site["value"] for name, site in shared.items() if not site["is_observed"]}
    other = prior_trace(poutine.condition(function, given), q.new_ones(2, len(q)), q).nodes
    for name, site in shared.items():
        pairs = (
            (each["value"].sum(), each["fn"].log_prob(each["value"]).sum()) for each in (site, other.get(name, site))
        )
        if name not in other or not all(map(torch.allclose, *pairs)):
            raise InputError(
                f"Site {name!r} stands outside the plate {PERSON!r}, but depends on the responses, of which a program "
                "is only ever given a batch. Move it into the plate, or compute what it needs beforehand."
            )


def _require_density(name: str, site: Any, people: int) -> None:
    with blamed(f"The density of site {name!r}", remedy="Check the shapes of its distribution and of its value."):
        density = site["fn"].log_prob(site["value"])
    if site["value"].isnan().any() or (not is_deterministic(site) and not density.isfinite().all()):
        raise InputError(
            f"Site {name!r} has a value or a density that is NaN or infinite, at a draw from the prior. Check that the "
            "arguments of its distribution are always within their ranges."
        )
    if density.requires_grad or site["value"].requires_grad:
        raise InputError(
            f"Site {name!r} depends on a tensor that requires a gradient, such as an nn.Parameter, which no fit would "
            "estimate. Give it a prior with pyro.sample, or detach it if it is a constant."
        )
    if is_personal(site) and not is_deterministic(site) and density.shape != (people,):
        raise InputError(
            f"Site {name!r} has a density of shape {tuple(density.shape)} for {people} people. Give each person one, "
            "with .to_event(1) or a sum over the last axis, and use no further plate."
        )
