import sys
from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.launch import launched


def score(
    model: arguments.ModelFile,
    responses: arguments.Responses,
    out: Annotated[Path | None, typer.Option(help="A .csv or .parquet file.  [default: CSV on stdout]")] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="auto, amortized, refined or exact.")] = "auto",
    interval: Annotated[float | None, typer.Option(metavar="LEVEL", help="Add intervals, such as 0.9.")] = None,
    above: Annotated[float | None, typer.Option(metavar="CUT", help="Add P(mastery > CUT).")] = None,
    cuts: arguments.Cuts = None,
    allow_subset: Annotated[
        bool, typer.Option("--allow-subset", help="Count calibrated items that have no column as missing.")
    ] = False,
    device: arguments.Device = "auto",
) -> None:
    """Score examinees with a saved model, in batches."""
    from pincvi.data.output import write_stream, write_table

    with launched(device) as process:
        fit = pincvi.load(model, device=device)
        fit = fit.with_cuts(arguments.cuts_from(cuts, list(fit.q.columns)))
        batches = fit.score_batches(
            responses, method=method, allow_subset=allow_subset, distributed=process.distributed
        )
        frames = (scores.to_frame(interval=interval, above=above) for scores in batches)
        if out is None or not process.first:  # the other processes get no frames, and write nothing
            write_stream(frames, sys.stdout.buffer)
        else:
            arguments.check_output(out, [model, responses], table=True)
            write_table(frames, out)
