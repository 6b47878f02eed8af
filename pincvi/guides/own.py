"""A user's own guide, as a family of proposals."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Beta, TransformedDistribution, biject_to
from torch.nn.functional import logsigmoid

from pincvi.errors import InputError
from pincvi.models.evaluation import PERSON, Chooser, Evaluation, as_responses, as_signs, is_interval, unwrapped
from pincvi.models.populations.families import Family, Values
from pincvi.models.sites import blamed, example_responses
from pincvi.models.traced import TracedProgram
from pincvi.numerics import beta
from pincvi.numerics.particles import BasePoints


class OwnGuide(Family):
    """The `module` samples a person's continuous sites, given their responses. It only proposes.

    Particles are placed by its mean and SD in unconstrained coordinates, so a score depends on no random draw. The
    responses themselves pick a member of this family: `a` holds their signs (person, item), and `b` is unused.
    """

    moving = False

    def __init__(self, module: nn.Module, program: TracedProgram) -> None:
        self.module, self._program = module, program
        self._takes_q = len(inspect.signature(module.forward).parameters) > 1

    def require_sound(self) -> None:
        """Refuses a guide that samples other sites than the person's continuous ones, or gives them other ranges."""
        wanted, seen = {site.name: site for site in self._program.continuous}, set[str]()
        signs = as_signs(example_responses(self._program.single_q))
        shapes = ", ".join(f"{name!r} with the event shape {site.shape}" for name, site in wanted.items())
        remedy = (
            f"Write forward(responses, q) to sample {shapes}, and no other site, inside "
            f'`with pyro.plate("{PERSON}", len(responses), dim=-1)`.'
        )

        def choose(name: str, distribution: Any) -> tuple[Tensor, float]:
            if name not in wanted or (distribution.batch_shape, distribution.event_shape) != (
                signs.shape[:1],
                wanted[name].shape,
            ):
                raise InputError(f"The guide's site {name!r} is no site of a person, or has another shape. {remedy}")
            if is_interval(distribution.support) != (wanted[name].support == "interval"):
                raise InputError(f"The guide gives site {name!r} another range than the model does. Give it the same.")
            seen.add(name)
            return _centred(distribution)[0], 0.0

        with blamed("The guide", remedy=remedy):
            self._run(choose, signs)
        if lacking := wanted.keys() - seen:
            raise InputError(f"The guide does not sample site {min(lacking)!r}. {remedy}")
        with blamed("The guide", remedy=remedy):
            mean, sd = self.summary(signs, signs)
            log_density = self.log_density(torch.stack([mean, mean + sd]), signs, signs, {})
        if not (log_density.isfinite().all() and log_density.requires_grad):
            raise InputError(
                "The guide's density is NaN, or depends on none of the module's parameters. A missing answer is NaN, "
                "so give the network (2 * responses - 1).nan_to_num()."
            )

    def fingerprint(self) -> list[float]:
        """The means and SDs of a few people's guides, by which a saved model knows it."""
        signs = as_signs(example_responses(self._program.single_q))
        return torch.cat(self.summary(signs, signs), 1).mean(0).tolist()

    @torch.no_grad()
    def summary(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        moments = {}

        def choose(name: str, distribution: Any) -> tuple[Tensor, float]:
            value, *moments[name] = _centred(distribution)
            return value, 0.0

        self._run(choose, a)
        by_site = ([each.reshape(len(a), -1) for each in moments[site.name]] for site in self._program.continuous)
        mean, sd = (torch.cat(part, 1) for part in zip(*by_site, strict=True))
        return mean, sd

    def place(self, points: BasePoints, summary: tuple[Tensor, Tensor], values: Values) -> tuple[Tensor, Tensor]:
        return points.place(*summary)

    def sample(self, a: Tensor, b: Tensor, values: Values, count: int) -> Tensor:
        drawn = {}

        def choose(name: str, distribution: Any) -> tuple[Tensor, float]:
            value = distribution.expand((count, len(a))).sample()
            drawn[name] = biject_to(distribution.support).inv(value).reshape(count, len(a), -1)
            return value, 0.0

        self._run(choose, a)
        return torch.cat([drawn[site.name] for site in self._program.continuous], -1).to(a)

    def log_density(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        return torch.as_tensor(self._run(self._program.continuous_values(latent.float()), a).log_density)

    def statistics(self, latent: Tensor, a: Tensor, b: Tensor, values: Values) -> Tensor:
        """Those of a Beta where a site has one, and otherwise those of a normal in unconstrained coordinates."""
        is_beta = {}

        def choose(name: str, distribution: Any) -> tuple[Tensor, float]:
            is_beta[name] = isinstance(unwrapped(distribution), Beta)
            return _centred(distribution)[0], 0.0

        self._run(choose, a)
        betas = latent.new_tensor([is_beta[site.name] for site in self._program.continuous for _ in range(site.size)])
        return torch.where(
            betas.repeat(2) > 0, logsigmoid(torch.cat([latent, -latent], -1)), torch.cat([latent, latent.square()], -1)
        )

    def _run(self, choose: Chooser, signs: Tensor) -> Evaluation:
        return Evaluation(choose).run(self._forward, as_responses(signs), self._program.single_q)

    def _forward(self, responses: Tensor, q: Tensor) -> object:
        return self.module(responses, q) if self._takes_q else self.module(responses)


def _centred(distribution: Any) -> tuple[Tensor, Tensor, Tensor]:
    """A central value, and about the mean and SD in unconstrained coordinates.

    They are exact for a normal on that scale, such as a logit-normal.
    """
    bijection, base, transforms = biject_to(distribution.support), unwrapped(distribution), list[Any]()
    if isinstance(base, Beta):
        mean, sd = beta.logit_moments(base.concentration1, base.concentration0)
        return bijection(mean), mean, sd
    while isinstance(base, TransformedDistribution):
        base, transforms = unwrapped(base.base_dist), [*base.transforms, *transforms]
    ends = torch.stack([base.mean + side * base.stddev / 2 for side in (-1, 0, 1)])
    for transform in transforms:
        ends = transform(ends)
    low, mean, high = bijection.inv(ends)
    return ends[1], mean, (high - low).abs().clamp(min=1e-3)
