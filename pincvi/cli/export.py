from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.groups import Classes


def export(
    model: arguments.ModelFile,
    classes: Classes,
    onnx: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the scorer, such as form.onnx.")],
    method: Annotated[
        str, typer.Option(metavar="NAME", help="How to score: auto, amortized, refined or exact.")
    ] = "auto",
    blank: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="Give not-administered, so that a missing answer withholds no class."),
    ] = None,
    force: arguments.Force = False,
) -> None:
    """Write a model as an ONNX file, to score where there is no Python.

    It needs the extra packages of pincvi[onnx].

    Examples:
        pincvi export dina.pincvi --onnx form.onnx
    """
    arguments.check_output(onnx, [model], "ONNX", force)
    fit = pincvi.load(model, device="cpu")
    fit = fit if blank is None else fit.with_coding(blank=blank)
    classes.apply(fit).export_onnx(onnx, method=method, force=force)
