from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments


def export(
    model: arguments.ModelFile,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the scorer, such as form.onnx.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="auto, amortized, refined or exact.")] = "auto",
    cuts: arguments.Cuts = None,
    min_answered: arguments.MinAnswered = None,
) -> None:
    """Write a saved model's scorer for systems without Python."""
    arguments.check_output(onnx, [model], table=False)
    fit = pincvi.load(model, device="cpu")
    arguments.with_cuts(fit, cuts, min_answered).export_onnx(onnx, method=method)
