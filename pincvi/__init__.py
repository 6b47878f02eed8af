"""Cognitive diagnosis with the PINC and HO-PINC models, by amortized variational inference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pincvi.errors import FitWarning, InputError, InputWarning

if TYPE_CHECKING:
    from pincvi import datasets
    from pincvi.calibration.fitting import fit
    from pincvi.calibration.model import Model
    from pincvi.calibration.published import from_parameters
    from pincvi.calibration.result import Fit, load
    from pincvi.calibration.scores import Scores
    from pincvi.calibration.simulation import Simulation, simulate
    from pincvi.cli import run
    from pincvi.data.coding import Coding
    from pincvi.data.source import Source
    from pincvi.diagnostics.approximation import importance_diagnostics, inference_gaps
    from pincvi.diagnostics.assessment.assessing import assess
    from pincvi.diagnostics.assessment.result import Assessment
    from pincvi.diagnostics.comparison import Comparison, compare
    from pincvi.diagnostics.rank_check import RankCheck, simulation_based_calibration
    from pincvi.diagnostics.screening import Check, check
    from pincvi.diagnostics.summaries import summarise
    from pincvi.diagnostics.validation import validate
    from pincvi.diagnostics.verdicts import Validation
    from pincvi.models.correlated import Correlated
    from pincvi.models.estimated_beta import EstimatedBeta
    from pincvi.models.higher_order import HigherOrder
    from pincvi.models.higher_order_binary import HigherOrderBinary
    from pincvi.models.independent_beta import IndependentBeta
    from pincvi.models.saturated import Saturated
    from pincvi.reporting import plots
    from pincvi.reporting.pages import report

__version__ = "0.1.0"

__all__ = [
    "Assessment",
    "Check",
    "Coding",
    "Comparison",
    "Correlated",
    "EstimatedBeta",
    "Fit",
    "FitWarning",
    "HigherOrder",
    "HigherOrderBinary",
    "IndependentBeta",
    "InputError",
    "InputWarning",
    "Model",
    "RankCheck",
    "Saturated",
    "Scores",
    "Simulation",
    "Source",
    "Validation",
    "assess",
    "check",
    "compare",
    "datasets",
    "fit",
    "from_parameters",
    "importance_diagnostics",
    "inference_gaps",
    "load",
    "plots",
    "report",
    "run",
    "simulate",
    "simulation_based_calibration",
    "summarise",
    "validate",
]

# Imported on first use, so that `pincvi --help` does not wait for torch.
_MODULES = {"datasets": "pincvi.datasets", "plots": "pincvi.reporting.plots"}
_HOMES = {
    "Assessment": "diagnostics.assessment.result",
    "Check": "diagnostics.screening",
    "Coding": "data.coding",
    "Comparison": "diagnostics.comparison",
    "Correlated": "models.correlated",
    "EstimatedBeta": "models.estimated_beta",
    "Fit": "calibration.result",
    "HigherOrder": "models.higher_order",
    "HigherOrderBinary": "models.higher_order_binary",
    "IndependentBeta": "models.independent_beta",
    "Model": "calibration.model",
    "RankCheck": "diagnostics.rank_check",
    "Saturated": "models.saturated",
    "Scores": "calibration.scores",
    "Simulation": "calibration.simulation",
    "Source": "data.source",
    "Validation": "diagnostics.verdicts",
    "assess": "diagnostics.assessment.assessing",
    "check": "diagnostics.screening",
    "compare": "diagnostics.comparison",
    "fit": "calibration.fitting",
    "from_parameters": "calibration.published",
    "importance_diagnostics": "diagnostics.approximation",
    "inference_gaps": "diagnostics.approximation",
    "load": "calibration.result",
    "report": "reporting.pages",
    "run": "cli",
    "simulate": "calibration.simulation",
    "simulation_based_calibration": "diagnostics.rank_check",
    "summarise": "diagnostics.summaries",
    "validate": "diagnostics.validation",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    if name not in _HOMES:
        raise AttributeError(f"module 'pincvi' has no attribute {name!r}")
    return getattr(import_module(f"pincvi.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
