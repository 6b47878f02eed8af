import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.groups import Classes, Codes, QFile, Reading
from pincvi.cli.launch import launched
from pincvi.terminal import say


def fit(
    responses: arguments.Responses,
    q: QFile,
    reading: Reading,
    codes: Codes,
    classes: Classes,
    model: arguments.ModelName,
    out: arguments.ModelOut,
    method: Annotated[str, typer.Option(metavar="NAME", help="svi, or nuts for MCMC.")] = "svi",
    beta: arguments.Beta = None,
    rule: arguments.Rule = "conjunctive",
    item_prior: arguments.ItemPrior = "auto",
    slip_prior: arguments.Prior = None,
    guess_prior: arguments.Prior = None,
    counts: arguments.Counts = None,
    weights: arguments.Weights = None,
    cluster: arguments.Cluster = None,
    group: arguments.Group = None,
    reference: Annotated[
        str | None, typer.Option(metavar="GROUP", help="That differences are taken from.  [default: the first]")
    ] = None,
    persons: arguments.Persons = None,
    anchors: Annotated[Path | None, typer.Option(help="An earlier model, whose items keep their values.")] = None,
    release: Annotated[
        list[str] | None, typer.Option(metavar="ITEM", help="An anchor to calibrate anew. Repeat it for more.")
    ] = None,
    keep_population: Annotated[
        bool, typer.Option("--keep-population", help="Score under the anchors' population.")
    ] = False,
    cohort: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of these people, in later tables of growth.")
    ] = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
    chains: arguments.Chains = None,
    warmup: arguments.Warmup = None,
    draws: arguments.Draws = None,
    objective: Annotated[str, typer.Option(metavar="NAME", help="For research: wake, elbo or iwae.")] = "wake",
    particles: Annotated[int | None, typer.Option(help="For research: for each person of a minibatch.")] = None,
    steps: Annotated[int | None, typer.Option(help="For research: run only this many minibatch steps.")] = None,
    force: arguments.Force = False,
) -> None:
    """Calibrate a test, save the model, and print its parameters."""
    source = reading.responses(responses)
    matrix = q.read(reading, source)
    slips, guesses = (
        arguments.numbers_from(texts, matrix.items, option, "2,8 or as ITEM=2,8")
        for texts, option in ((slip_prior, "--slip-prior"), (guess_prior, "--guess-prior"))
    )
    chosen_model = replace(
        arguments.model_from(model, beta, rule), item_prior=item_prior, slip_prior=slips, guess_prior=guesses
    )
    with launched() as process:
        if process.first:
            arguments.check_output(out, [responses, q.q, persons, anchors, codes.key_file], "MODEL", force)
        start = time.perf_counter()
        result = pincvi.fit(
            source,
            matrix,
            coding=codes.coding(reading),
            model=chosen_model,
            **classes.options(matrix.attributes),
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
            counts=counts,
            weights=weights,
            cluster=cluster,
            group=group,
            reference=reference,
            persons=reading.table(persons),
            anchors=anchors,
            release=release or (),
            keep_population=keep_population,
            cohort=cohort,
        )
    if process.first:
        result = classes.apply(result)
        result.save(out, force=force)
        say(f"Fitted in {time.perf_counter() - start:.1f} s and saved to {out}.", sys.stderr)
        say(result)
