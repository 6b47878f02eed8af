from typing import Annotated

import typer

from pincvi.cli import arguments
from pincvi.cli.groups import Codes, Reading
from pincvi.cli.launch import launched


def score(
    model: arguments.ModelFile,
    responses: arguments.Responses,
    reading: Reading,
    codes: Codes,
    out: arguments.TableOut = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="auto, amortized, refined or exact.")] = "auto",
    interval: Annotated[float | None, typer.Option(metavar="LEVEL", help="Add intervals, such as 0.9.")] = None,
    above: Annotated[float | None, typer.Option(metavar="CUT", help="Add P(mastery > CUT).")] = None,
    person_fit: Annotated[bool, typer.Option("--person-fit", help="Flag unlikely patterns of answers.")] = False,
    cuts: arguments.Cuts = None,
    allow_subset: arguments.AllowSubset = False,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Score each person under their own group's population.")
    ] = None,
    persons: arguments.Persons = None,
    device: arguments.Device = "auto",
) -> None:
    """Score examinees with a saved model, in batches."""
    with launched(device) as process:
        fit = arguments.with_cuts(codes.load(model, reading, device), cuts)
        batches = fit.score_batches(
            reading.responses(responses),
            method=method,
            allow_subset=allow_subset,
            distributed=process.distributed,
            group=group,
            person_fit=person_fit,
            persons=reading.table(persons),
        )
        frames = (scores.to_frame(interval=interval, above=above) for scores in batches)
        out = out if process.first else None  # the other processes get no frames, and write nothing
        arguments.check_output(out, [model, responses, persons, codes.key_file], table=True)
        arguments.write(frames, out)
