import sys
from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments


def simulate(
    q: arguments.Q,
    model: arguments.ModelName,
    n: Annotated[int, typer.Option("--n", help="How many examinees.")] = 1000,
    out: Annotated[Path | None, typer.Option(help="A .csv or .parquet file.  [default: CSV on stdout]")] = None,
    truth: Annotated[Path | None, typer.Option(help="Also write each examinee's true mastery here.")] = None,
    slip: Annotated[float, typer.Option(help="Of every item.")] = 0.1,
    guess: Annotated[float, typer.Option(help="Of every item.")] = 0.1,
    missing: Annotated[float, typer.Option(help="The chance that a response is left out.")] = 0.0,
    beta: arguments.Beta = None,
    seed: arguments.Seed = 0,
) -> None:
    """Simulate responses to the items of a Q-matrix."""
    from pincvi.data.output import write_stream, write_table

    arguments.check_output(out, [q, truth], table=True)
    arguments.check_output(truth, [q], table=True)
    chosen = arguments.model_from(model, beta)
    simulation = pincvi.simulate(q, model=chosen, n=n, slip=slip, guess=guess, missing=missing, seed=seed)
    if truth is not None:
        write_table([simulation.mastery.join(simulation.traits)], truth)
    if out is None:
        write_stream([simulation.responses], sys.stdout.buffer)
    else:
        write_table([simulation.responses], out)
