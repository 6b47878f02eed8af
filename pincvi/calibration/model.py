"""A model before it meets data."""

from dataclasses import dataclass

import torch

from pincvi.calibration import options
from pincvi.calibration.devices import resolve_device
from pincvi.calibration.priors import PriorLike, prior_table, read_prior
from pincvi.calibration.programs import checked, traced
from pincvi.data.formats.memory import TableLike
from pincvi.data.q.matrix import QMatrix, read_q
from pincvi.errors import InputError
from pincvi.guides.amortized import AmortizedGuide
from pincvi.guides.encoder import new_encoder
from pincvi.inference.plan import MAX_FORM_ATTRIBUTES, MAX_FORM_ITEMS, is_form, learns_prior
from pincvi.models.catalogue import POPULATIONS, RULES
from pincvi.models.evaluation import PyroFunction
from pincvi.models.items.priors import ItemPriors
from pincvi.models.populations.base import Population
from pincvi.models.program import Program
from pincvi.models.undeclared import Undeclared, needs_structure

ITEM_PRIORS = ("auto", "uniform", "learned")


@dataclass(frozen=True, kw_only=True)
class Model:
    """A population, which says how mastery is distributed, and a rule, which turns mastery into answers.

    `item_prior` is "uniform"; "learned", which estimates how slip and guess vary among the items; or "auto", which is
    the first for a form and the second for a bank. `slip_prior` and `guess_prior` are the (a, b) of a Beta: one pair
    for all items, or pairs by item name. They replace the uniform prior.
    """

    population: Population
    rule: str = "conjunctive"
    item_prior: str = "auto"
    slip_prior: PriorLike = None
    guess_prior: PriorLike = None

    def __post_init__(self) -> None:
        if not isinstance(self.population, Population):
            raise InputError(f"{self.population!r} is no population. Give one such as pincvi.IndependentBeta().")
        object.__setattr__(self, "rule", options.choice(self.rule, RULES, "rule"))
        object.__setattr__(self, "item_prior", options.choice(self.item_prior, ITEM_PRIORS, "item prior"))
        if isinstance(self.population, Undeclared) and (
            self.rule != "conjunctive" or self.item_prior != "auto" or self.slip_prior or self.guess_prior
        ):
            raise InputError("A Pyro program of your own has its rule and its priors within it. Change them there.")
        for name in ("slip", "guess"):
            object.__setattr__(self, f"{name}_prior", read_prior(getattr(self, f"{name}_prior"), name))
        if self.item_prior == "learned" and (self.slip_prior or self.guess_prior):
            raise InputError("A learned item prior takes no Beta prior on slip or guess. Give one or the other.")

    @classmethod
    def from_pyro(cls, program: PyroFunction) -> "Model":
        """The model that a Pyro function of (responses, q) defines. docs/research.md gives the convention."""
        if not callable(program):
            raise InputError(f"Expected a Pyro function of (responses, q), but got a {type(program).__name__}.")
        return cls(population=Undeclared(function=program, name=getattr(program, "__name__", type(program).__name__)))

    @property
    def name(self) -> str:
        return self.population.name

    def pyro_model(self, q: TableLike, *, device: str | torch.device = "cpu") -> Program:
        """The Pyro model, called as `model(responses, subsample=None)` on a float tensor of 1, 0 and NaN."""
        return checked(program_for(self, read_q(q), resolve_device(device)))

    def pyro_guide(self, q: TableLike, *, seed: int = 0, device: str | torch.device = "cpu") -> AmortizedGuide:
        """An untrained amortized guide for `pyro_model(q)`, which takes the same arguments."""
        require_form(read_q(q), "A Pyro guide takes", "Write one with a sparser covariance for `pyro_model`.")
        program = require_declared(self.pyro_model(q, device=device), "`pyro_guide`")
        return AmortizedGuide(program, new_encoder(program, options.generator(seed)))


def as_model(model: str | Model) -> Model:
    if isinstance(model, Model):
        return model
    if callable(model):
        raise InputError(
            "Expected a model's name or a Model, but got a function. Give pincvi.Model.from_pyro(function)."
        )
    return Model(population=POPULATIONS[options.choice(model, POPULATIONS, "model")]())


def require_form(q: QMatrix, subject: str, remedy: str) -> None:
    """Refuses a test too large for work that needs the dense covariance of its parameters."""
    if not is_form(*q.needs.shape):
        raise InputError(
            f"{subject} at most {MAX_FORM_ITEMS:,} items and {MAX_FORM_ATTRIBUTES} attributes, and this test has "
            f"{len(q.items):,} and {len(q.attributes)}. {remedy}"
        )


def require_declared(program: Program, subject: str) -> Program:
    """Refuses a program of the user's own, for work that is written in terms of slip, guess and a population."""
    if not program.declared:
        raise needs_structure(subject, program.population.name)
    return program


def program_for(model: Model, q: QMatrix, device: torch.device) -> Program:
    if isinstance(model.population, Undeclared):
        require_form(q, "A Pyro program of your own takes", "Fit it to one form of the bank.")
        return traced(model.population, torch.tensor(q.needs, device=device))
    slip, guess = (prior_table(prior, q.items, device) for prior in (model.slip_prior, model.guess_prior))
    by_default = model.item_prior == "auto" and slip is None and guess is None and learns_prior(*q.needs.shape)
    priors = ItemPriors(slip, guess, learned=by_default or model.item_prior == "learned")
    return Program(model.population, RULES[model.rule], torch.tensor(q.needs, device=device), priors)
