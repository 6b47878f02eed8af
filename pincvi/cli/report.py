from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.groups import Classes, Codes, Reading


def report(
    model: arguments.ModelFile,
    responses: arguments.Responses,
    reading: Reading,
    codes: Codes,
    classes: Classes,
    out: Annotated[Path, typer.Option(help="The page to write, such as report.html.")],
    person: Annotated[str | None, typer.Option(metavar="ID", help="Report this examinee's scores.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Report the scores of each class.")] = None,
    only: Annotated[str | None, typer.Option(metavar="CLASS", help="With --by: just this one.")] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="Of the page.")] = None,
    counts: arguments.Counts = None,
    weights: arguments.Weights = None,
    cluster: arguments.Cluster = None,
    persons: arguments.Persons = None,
    subsample: arguments.Subsample = None,
    allow_subset: arguments.AllowSubset = False,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
    force: arguments.Force = False,
) -> None:
    """Write a technical report, or a score report for an examinee or for classes, as one printable web page."""
    arguments.check_output(out, [model, responses, persons, codes.key_file], "REPORT", force)
    pincvi.report(
        classes.apply(codes.load(model, reading, device)),
        reading.responses(responses),
        out,
        person=person,
        by=by,
        only=only,
        title=title,
        counts=counts,
        weights=weights,
        cluster=cluster,
        persons=reading.table(persons),
        subsample=subsample,
        allow_subset=allow_subset,
        seed=seed,
        force=force,
    )
