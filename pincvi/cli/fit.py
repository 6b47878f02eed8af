import sys
import time
from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.launch import launched
from pincvi.cli.show import describe


def fit(
    responses: arguments.Responses,
    q: arguments.Q,
    model: arguments.ModelName,
    out: Annotated[Path, typer.Option(help="Where to save the model, such as form.pincvi.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="svi, or nuts for MCMC.")] = "svi",
    beta: arguments.Beta = None,
    cuts: arguments.Cuts = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
    chains: arguments.Chains = None,
    warmup: arguments.Warmup = None,
    draws: arguments.Draws = None,
    objective: Annotated[str, typer.Option(metavar="NAME", help="For research: wake, elbo or iwae.")] = "wake",
    particles: Annotated[int | None, typer.Option(help="For research: for each person of a minibatch.")] = None,
    steps: Annotated[int | None, typer.Option(help="For research: run only this many minibatch steps.")] = None,
) -> None:
    """Calibrate a test, save the model, and print its parameters."""
    from pincvi.data.qmatrix import read_q

    chosen_cuts = arguments.cuts_from(cuts, read_q(q).attributes)
    chosen_model = arguments.model_from(model, beta)
    with launched(device) as process:
        if process.first:
            arguments.check_output(out, [responses, q], table=False)
        start = time.perf_counter()
        result = pincvi.fit(
            responses,
            q,
            model=chosen_model,
            cuts=chosen_cuts,
            seed=seed,
            device=device,
            method=method,
            chains=chains,
            warmup=warmup,
            draws=draws,
            objective=objective,
            particles=particles,
            steps=steps,
            distributed=process.distributed,
        )
    if process.first:
        result.save(out)
        print(f"Fitted in {time.perf_counter() - start:.1f} s and saved to {out}.", file=sys.stderr)
        print(describe(result))
