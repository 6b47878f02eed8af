"""What stands for the population and the rule of a program that declares no structure."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NoReturn

from torch import Tensor

from pincvi.errors import InputError
from pincvi.models.evaluation import PyroFunction
from pincvi.models.items.rules import Rule
from pincvi.models.populations.base import Population
from pincvi.models.populations.families import Family


def needs_structure(subject: str, name: str) -> InputError:
    return InputError(
        f"{subject} needs the structure of a built-in model, and {name} is a Pyro program of your own. Such a program "
        "takes fit, score, save, validate, compare, simulate and assess."
    )


def refuse(*_: Any, **__: Any) -> NoReturn:
    """Whatever needs a built-in model's formulas, and has no check of its own, ends here."""
    raise needs_structure("This", "the model")


@dataclass(frozen=True, kw_only=True)
class Undeclared(Population):
    """Only the `function` says how mastery is distributed."""

    function: PyroFunction = field(repr=False)
    name: str  # type: ignore[misc]  # each program has its own, where a built-in population's is its class's
    traits: tuple[str, ...] = ()  # type: ignore[misc]
    family: Family = field(default=Population.family, repr=False, compare=False)  # type: ignore[misc]

    curved: ClassVar[bool] = False

    def grid_shape(self, q: Tensor, level: int) -> tuple[int, ...]:
        """People share no grid."""
        return ()

    distribution = guide = mastery = evaluate = grid = powers = sample = refuse


class UndeclaredRule(Rule):
    name: ClassVar[str] = "program"

    log_factors = curves = refuse
