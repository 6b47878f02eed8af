from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.groups import Codes, Reading
from pincvi.terminal import say


def summarise(
    model: arguments.ModelFile,
    responses: arguments.Responses,
    reading: Reading,
    codes: Codes,
    out: Annotated[Path | None, typer.Option(help="Also write the table to a file.")] = None,
    group: arguments.Group = None,
    counts: arguments.Counts = None,
    weights: arguments.Weights = None,
    cluster: arguments.Cluster = None,
    jackknife: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="ZONE HALF", help="Columns of jackknife zones, and of halves as 0 or 1."),
    ] = None,
    replicates: Annotated[
        str | None, typer.Option(metavar="COLUMN,...", help="The columns of replicate weights.")
    ] = None,
    replicate_factor: Annotated[
        float | None, typer.Option(help="The factor on the replicates' sum of squared deviations.")
    ] = None,
    persons: arguments.Persons = None,
    count: Annotated[int, typer.Option(help="How many plausible values to average over.")] = 20,
    allow_subset: arguments.AllowSubset = False,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
    force: arguments.Force = False,
) -> None:
    """Estimate mean mastery, for everyone and by group, with standard errors.

    The standard errors allow for measurement error, and for any weights, clusters or replicates.

    Examples:
        pincvi summarise form.pincvi responses.csv --persons persons.csv --group female --weights weight
    """
    arguments.check_output(out, [model, responses, persons, codes.key_file])
    table = pincvi.summarise(
        codes.load(model, reading, device),
        reading.responses(responses),
        group=group,
        counts=counts,
        weights=weights,
        cluster=cluster,
        jackknife=jackknife,
        replicates=None if replicates is None else replicates.split(","),
        replicate_factor=replicate_factor,
        persons=reading.table(persons),
        count=count,
        seed=seed,
        allow_subset=allow_subset,
    )
    say(table.reset_index().to_string(index=False, float_format="%.4f", na_rep=""))
    if out is not None:
        arguments.write([table], out, force)
