from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments


def verify(
    scores: Annotated[Path, typer.Argument(metavar="SCORES", help="With its .provenance.json.", show_default=False)],
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="If it has moved.", show_default=False)
    ] = None,
    responses: Annotated[
        Path | None, typer.Argument(metavar="[RESPONSES]", help="If they have moved.", show_default=False)
    ] = None,
    persons: Annotated[Path | None, typer.Option(help="The table of persons, if it has moved.")] = None,
    out: Annotated[Path | None, typer.Option(help="Also write the cells that differ to a file.")] = None,
    device: arguments.Device = "auto",
) -> None:
    """Score again as a scores file's provenance says, and list what differs. Exits with 1 if anything does."""
    from pincvi.calibration.record import INPUTS, read_record

    if out is not None:
        record = read_record(scores)
        recorded = [record.get(name, {}).get("path") for name in ("model", *INPUTS)]
        arguments.check_output(out, [scores, model, responses, persons, *recorded], table=True)
    result = pincvi.verify(scores, model, responses, persons=persons, device=device)
    print(result)
    if out is not None:
        arguments.write([result.differences], out)
    if not result.passed:
        raise typer.Exit(1)
