"""The whole variational family as a Pyro guide."""

import copy
import uuid

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pincvi.guides.encoder import Encoder
from pincvi.guides.gaussian import Gaussian
from pincvi.models.evaluation import as_signs
from pincvi.models.program import Program, floating, person_plate

_START_SD = 0.1


class AmortizedGuide(nn.Module):
    """A full-rank Gaussian over the globals, and the encoder's guide over each person's site.

    It trains its own copy of `encoder`, and starts from `start` where a fit has given one. Any skew of that
    stays fixed.
    """

    def __init__(self, program: Program, encoder: Encoder, start: Gaussian | None = None) -> None:
        super().__init__()
        if start is None:
            identity = torch.eye(program.layout.size, dtype=torch.float64, device=program.device)
            start = Gaussian(program.layout, 0 * identity[0], _START_SD * identity)
        self._population = program.population
        self._layout, self._skew = start.layout, start.skew
        # Pyro's parameter store is global, and would give a second guide of the same name the first's values.
        self._name = f"pincvi_{uuid.uuid4().hex}"
        self.encoder = copy.deepcopy(encoder).requires_grad_()
        diagonal = start.scale.diagonal()
        self.mean = nn.Parameter(start.mean.clone())
        self.log_diagonal = nn.Parameter(diagonal.log())
        self.lower = nn.Parameter((start.scale / diagonal[:, None]).tril(-1))

    def gaussian(self) -> Gaussian:
        """The guide over the globals as it now stands, differentiable in this module's parameters."""
        diagonal = self.log_diagonal.exp()
        scale = diagonal[:, None] * self.lower.tril(-1) + diagonal.diag()
        return Gaussian(self._layout, self.mean, scale, self._skew)

    def forward(self, responses: Tensor, subsample: Tensor | None = None) -> None:
        """Takes the arguments of the model."""
        responses = floating(responses)
        pyro.module(self._name, self)
        guide = self.gaussian()
        gaussian = dist.MultivariateNormal(guide.mean, scale_tril=guide.scale)
        unconstrained, skewing = guide.unconstrained(
            pyro.sample("unconstrained", gaussian, infer={"is_auxiliary": True})
        )
        values = {}
        for name, (value, log_jacobian) in self._layout.sites(unconstrained).items():
            log_density = -log_jacobian - (skewing if name == "slip" else 0)  # one site carries the skew's Jacobian
            values[name] = pyro.sample(name, dist.Delta(value.to(responses), log_density.to(responses), event_dim=1))
        with person_plate(responses, subsample):
            batch = responses if subsample is None else responses[subsample]
            a, b = self.encoder.guiding(as_signs(batch))
            self._population.guide_person(a.to(responses), b.to(responses), values, self.encoder.attributes)
