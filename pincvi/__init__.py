"""Cognitive diagnosis with the PINC and HO-PINC models, by amortized variational inference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pincvi.errors import FitWarning, InputError

if TYPE_CHECKING:
    from pincvi.calibration.fitting import fit
    from pincvi.calibration.model import Model
    from pincvi.calibration.result import Fit, load
    from pincvi.calibration.scores import Scores
    from pincvi.calibration.simulation import Simulation, simulate
    from pincvi.models.higher_order import HigherOrder
    from pincvi.models.independent_beta import IndependentBeta

__version__ = "0.1.0"

__all__ = [
    "Fit",
    "FitWarning",
    "HigherOrder",
    "IndependentBeta",
    "InputError",
    "Model",
    "Scores",
    "Simulation",
    "fit",
    "load",
    "simulate",
]

# Imported on first use, so that `pincvi --help` does not wait for torch.
_HOMES = {
    "Fit": "calibration.result",
    "HigherOrder": "models.higher_order",
    "IndependentBeta": "models.independent_beta",
    "Model": "calibration.model",
    "Scores": "calibration.scores",
    "Simulation": "calibration.simulation",
    "fit": "calibration.fitting",
    "load": "calibration.result",
    "simulate": "calibration.simulation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pincvi' has no attribute {name!r}")
    return getattr(import_module(f"pincvi.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
