"""The network from a response vector to Beta posteriors."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from pincvi.guides.own import OwnGuide
from pincvi.guides.perceptron import BuiltIn, Perceptron
from pincvi.kernels.perceptron import ENCODE_PEOPLE, OUTPUT_BOUND
from pincvi.models.populations.base import Values
from pincvi.models.program import Program
from pincvi.numerics import beta
from pincvi.numerics.answers import Answers
from pincvi.numerics.nodes import chunk_length

_MAX_CELLS = 1024  # of a person's row; anything wider comes as lists of answers
_MIN_WIDTH = 48
_MIN_SHAPE = 0.25  # that a shift may lower a or b to


class Encoder(nn.Module):
    """A Beta for each mastery, then for the logistic of each trait.

    `network` maps float32 signs (person, item) to (person, 2 × quantity): every log a, then every log b.
    The last `latent_size` Betas are the guide. Where mastery is a function of traits, its own Betas come
    straight from the network too, so that scoring is one pass and carries the item uncertainty. A guide that
    is no set of Betas, or is over a traced program's sites, has a second network, `evidence`. That is the user's
    module where the guide is their `own`.
    """

    def __init__(
        self, program: Program, network: nn.Module, evidence: nn.Module | None = None, own: OwnGuide | None = None
    ) -> None:
        super().__init__()
        self.attributes = program.attributes
        self._cells = min(program.items, _MAX_CELLS)
        self.latent_size = program.latent_size
        self.family, self.own_guide = own or program.population.family, own is not None
        self.network, self.evidence = network, evidence
        self.built_in = isinstance(network, BuiltIn)
        # Step sizes fall with the width of the widest layer, and chunks of people shorten.
        biases = (len(each) for each in self.parameters() if each.ndim == 1)
        self.width = max([_MIN_WIDTH, *biases])
        self.population: Values | None = None  # the values that its guides are for, if they are to serve for others
        self.sparse = False  # whether proposals are quicker from lists of answers
        self._shift: tuple[Tensor, Tensor] | None = None

    @property
    def own_modules(self) -> tuple[nn.Module | None, nn.Module | None]:
        """The user's encoder and the user's guide, each None where it is the built-in one."""
        return None if self.built_in else self.network, self.evidence if self.own_guide else None

    def under(self, program: Program, values: Values) -> "Encoder":
        """The same networks, with guides that suit the program's population at these `values`."""
        if self.population is None:
            return self
        other = copy.copy(self)
        other._shift = program.population.guide_shift(self.population, values)
        return other

    def forward(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        """(person, item) of +1 right, −1 wrong, 0 missing -> a and b, each (person, quantity)."""
        return _shapes(self.network, signs)

    def guiding(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        """All the a and b of the network that the guide comes from."""
        return _shapes(self.network if self.evidence is None else self.evidence, signs)

    def guide(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        """The a and b (person, latent) that pick each person's guide from the population's family."""
        if self.own_guide:
            assert isinstance(signs, Tensor)
            return signs.float(), signs[:, :0]
        a, b = (each[:, each.shape[1] - self.family.size(self.latent_size) :] for each in self.guiding(signs))
        if self._shift is not None:
            pairs = zip((a, b), self._shift, strict=True)
            a, b = ((each + shift.float()).maximum(each.clamp(max=_MIN_SHAPE)) for each, shift in pairs)
        return a, b

    @torch.no_grad()
    def proposal(self, signs: Tensor | Answers, shifts: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The family's summary (person, latent) of each guide, from which it places particles.

        `shifts` are as in a `Sample`. A trained network knows only the responses, and takes none.
        """
        assert shifts is None
        signs = Answers.of(signs) if self.sparse else signs
        parts = [self.family.summary(*self.guide(chunk)) for chunk in signs.split(self.chunk(signs.device))]
        first, second = (torch.cat(part) for part in zip(*parts, strict=True))
        return first, second

    def chunk(self, device: torch.device) -> int:
        """How many people to take at once. A fused kernel keeps no hidden layer in memory."""
        fused = self.built_in and ENCODE_PEOPLE.serves(device)
        return chunk_length(4 * (4 * self.attributes if fused else self.width) + self._cells // 8, device)

    def moments(self, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
        """Mean and SD (person, quantity) of each mastery, then of each trait."""
        if isinstance(network := self.network, Perceptron) and isinstance(signs, Tensor) and network.fuses(signs):
            return network.moments(signs, self.attributes)
        a, b = self(signs)
        split = self.attributes
        mastery = beta.moments(a[:, :split], b[:, :split])
        if split == a.shape[1]:
            return mastery
        traits = beta.logit_moments(a[:, split:], b[:, split:])
        mean, sd = (torch.cat([own.T, trait.T]).T for own, trait in zip(mastery, traits, strict=True))
        return mean, sd


def new_encoder(
    program: Program,
    rng: np.random.Generator,
    network: nn.Module | None = None,
    guide: OwnGuide | None = None,
    width: int | None = None,
) -> Encoder:
    """An untrained one, with the user's `network` and `guide` in place of the built-in ones."""
    network = Perceptron(program, rng, width) if network is None else network
    if guide is not None:
        return Encoder(program, network, guide.module, guide)
    separate = program.population.family.moving or (not program.declared and program.latent_size > 0)
    return Encoder(
        program,
        network,
        Perceptron(program, rng, width, program.population.family.size(program.latent_size)) if separate else None,
    )


def _shapes(network: nn.Module, signs: Tensor | Answers) -> tuple[Tensor, Tensor]:
    given = signs if isinstance(signs, Answers) or isinstance(network, BuiltIn) else signs.float()
    a, b = network(given).clamp(-OUTPUT_BOUND, OUTPUT_BOUND).exp().chunk(2, 1)
    return a, b
