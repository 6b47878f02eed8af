from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments


def plausible(
    model: arguments.ModelFile,
    responses: arguments.Responses,
    out: arguments.TableOut = None,
    count: Annotated[int, typer.Option(help="Of values for each person and attribute.")] = 5,
    group: arguments.Group = None,
    persons: arguments.Persons = None,
    allow_subset: arguments.AllowSubset = False,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
) -> None:
    """Draw plausible values of mastery, for statistics of populations."""
    arguments.check_output(out, [model, responses, persons], table=True)
    fit = pincvi.load(model, device=device)
    arguments.write(
        fit.plausible_batches(
            responses, count=count, seed=seed, allow_subset=allow_subset, group=group, persons=persons
        ),
        out,
    )
