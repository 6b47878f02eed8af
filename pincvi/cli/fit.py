import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.show import describe


def fit(
    responses: arguments.Responses,
    q: arguments.Q,
    model: arguments.ModelName,
    out: Annotated[Path, typer.Option(help="Where to save the model, such as form.pincvi.")],
    beta: arguments.Beta = None,
    cuts: arguments.Cuts = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
) -> None:
    """Calibrate a test, save the model, and print its parameters."""
    from pincvi.data.qmatrix import read_q

    arguments.check_output(out, [responses, q], table=False)
    chosen_cuts = arguments.cuts_from(cuts, read_q(q).attributes)
    chosen_model = arguments.model_from(model, beta)
    start = time.perf_counter()
    result = pincvi.fit(responses, q, model=chosen_model, cuts=chosen_cuts, seed=seed, device=device)
    result.save(out)
    print(f"Fitted in {time.perf_counter() - start:.1f} s and saved to {out}.", file=sys.stderr)
    print(describe(result))
