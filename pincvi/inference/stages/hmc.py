"""A short run of Hamiltonian Monte Carlo (Duane, Kennedy, Pendleton and Roweth, 1987), where the guide falls short.

The chains move in step, so that one call of a kernel serves them all. They sample the standard normal noise behind the
guide, which so takes the place of a mass matrix.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from pyro.ops.stats import effective_sample_size
from torch import Tensor

from pincvi.guides.gaussian import Gaussian
from pincvi.inference.backends.likelihoods import ManyLikelihoods
from pincvi.inference.chains import Chains
from pincvi.inference.history import History
from pincvi.inference.integrators.pseudo_marginal import PseudoMarginal

_WARMUP, _ROUND = 10, 5  # transitions, before the first draw that counts and between looks at the draws
_ACCEPTANCE = 0.75
_MAX_LEAPFROGS = 32
_LENGTH, _MAX_LENGTH = 1.5, 4.0  # of a trajectory; the first is for each time that a chain's SD holds the guide's
_RECYCLED = 3  # draws from each trajectory
_MIN_TRANSITIONS, _MAX_TRANSITIONS = 40, 1500
_MAX_DRAWS = 4096  # that are kept, in all
# The least effective sample size that is trusted, and that is sought while work is cheap. At the first, the Monte Carlo
# error of the worst mean is 0.14 posterior SDs, and that of the worst SD 10%.
_TRUSTED_ESS, _WANTED_ESS = 50, 250
_CHEAP, _MAX_WORK = 9e9, 1.5e11  # in the unit of `target.arithmetic`
_OVERHEAD = 3e6  # of evaluating the likelihood, for any number of chains
_CHAINS = 64, 32, 16, 8


class _State(NamedTuple):
    """Each tensor is (chain, ·)."""

    noise: Tensor
    constrained: Tensor
    log_density: Tensor
    gradient: Tensor


class _Sampler:
    def __init__(self, likelihood: ManyLikelihoods, chains: int, guide: Gaussian, rng: np.random.Generator) -> None:
        self._likelihood, self._guide, self._rng, self._shape = likelihood, guide, rng, (chains, len(guide.mean))
        self.evaluations = 0  # of the likelihood
        self._state = self._at(self._normal())

    def transition(self, step: Tensor, leapfrogs: int) -> tuple[Tensor, Tensor]:
        """With steps (chain, 1) of about that size. Returns draws (chain, draw, parameter), and the chances to accept.

        Every point on the way is a draw too, if it passes the same test as the last (Nishimura and Dunson, 2020).
        """
        if isinstance(self._likelihood, PseudoMarginal) and self._likelihood.refresh(self._state.constrained):
            self._state, self.evaluations = self._at(self._state.noise), self.evaluations + 1
        step, momentum, threshold = step * (0.5 + self._uniform()), self._normal(), self._uniform()
        start = end = self._state
        energy, draws = _kinetic(momentum) - start.log_density, []
        for _ in range(leapfrogs):
            momentum = momentum + step / 2 * end.gradient
            end = self._at(end.noise + step * momentum)
            momentum = momentum + step / 2 * end.gradient
            chance = (energy + end.log_density - _kinetic(momentum)).nan_to_num(-math.inf, -math.inf).clamp(max=0).exp()
            draws.append(end.constrained.where(threshold < chance, start.constrained))
        self._state = _State(*(new.where(threshold < chance, old) for new, old in zip(end, start, strict=True)))
        return torch.stack([draws[(leapfrogs * part - 1) // _RECYCLED] for part in range(1, _RECYCLED + 1)], 1), chance

    def _at(self, noise: Tensor) -> _State:
        free = noise.detach().requires_grad_()
        constrained, log_prior = self._guide.constrained_and_log_prior(free)
        values, slopes = self._likelihood.at(constrained.detach())
        (gradient,) = torch.autograd.grad(log_prior.sum() + (constrained * slopes).sum(), free)
        self.evaluations += 1
        return _State(noise, constrained.detach(), (log_prior.detach() + values)[:, None], gradient.nan_to_num(0, 0, 0))

    def _normal(self) -> Tensor:
        return torch.as_tensor(self._rng.standard_normal(self._shape), device=self._guide.mean.device)

    def _uniform(self) -> Tensor:
        return torch.as_tensor(self._rng.random((self._shape[0], 1)), device=self._guide.mean.device)


def _kinetic(momentum: Tensor) -> Tensor:
    return momentum.square().sum(1, keepdim=True) / 2


def run_hmc(
    likelihood: ManyLikelihoods, arithmetic: float, guide: Gaussian, rng: np.random.Generator, history: History
) -> Chains:
    """`arithmetic` is that of the `likelihood` at one draw. Each chain starts from its own draw of the `guide`."""
    chains = next((count for count in _CHAINS if count * arithmetic < 2 * _OVERHEAD), _CHAINS[-1])
    sampler, guide_sd = _Sampler(likelihood, chains, guide, rng), guide.sample(256, rng).std(0)
    log_step, free = guide_sd.new_full((chains, 1), math.log(1.2 * len(guide.mean) ** -0.25)), guide_sd > 1e-12
    length, draws, ess = 1.5 * _LENGTH, [], 0.0
    for count in range(1, _MAX_TRANSITIONS + 1):
        leapfrogs = min(math.ceil(length / float(log_step.median().exp())), _MAX_LEAPFROGS)
        more, chance = sampler.transition(log_step.exp(), leapfrogs)
        draws.append(more)
        # A chain may start where the posterior is far narrower than the guide, so at first each has its own step.
        log_step += (chance - _ACCEPTANCE) * min(0.6, 4 / count)
        if count >= _WARMUP:
            log_step[:] = log_step.mean()
        if count % _ROUND or count <= _WARMUP:
            continue
        kept = torch.cat(draws[max(_WARMUP, count // 8) :], 1)
        length = min(_LENGTH * max(float((kept.std((0, 1)) / guide_sd)[free].max()), 1), _MAX_LENGTH)
        if count < _MIN_TRANSITIONS or count % (_ROUND * (1 + count // 100)):
            continue
        ess, work = (
            _least_ess(kept[:, _RECYCLED - 1 :: _RECYCLED, free]),
            sampler.evaluations * (chains * arithmetic + _OVERHEAD),
        )
        history.record("hmc", count, "least effective sample size", ess)
        if ess >= (_WANTED_ESS if work < _CHEAP else _TRUSTED_ESS) or work > _MAX_WORK:
            break
    if ess < _TRUSTED_ESS:
        history.problems.append(
            f"The posterior of the item parameters is too hard to sample: the least effective sample size is {ess:.0f}"
            f", and {_TRUSTED_ESS} is needed. The data may be too few for this model: add examinees, or use fewer "
            "attributes."
        )
    steps = np.linspace(0, kept.shape[1] - 1, min(kept.shape[1], _MAX_DRAWS // chains)).round().astype(int)
    return Chains(kept[:, torch.as_tensor(steps, device=kept.device)])


def _least_ess(draws: Tensor) -> float:
    """Of the ranks of `draws` (chain, draw, parameter). Pyro's estimate is far quicker to come by than ArviZ's."""
    ranks = draws.flatten(0, 1).argsort(dim=0, stable=True).argsort(0).view_as(draws).double()
    sizes = effective_sample_size(ranks).nan_to_num(0)
    return float(sizes.where(sizes >= 0, ranks[..., 0].numel()).min())  # it is negative for draws that alternate
