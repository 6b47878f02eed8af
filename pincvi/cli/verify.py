from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.groups import Codes
from pincvi.terminal import say


def verify(
    scores: Annotated[Path, typer.Argument(metavar="SCORES", help="With its .provenance.json.", show_default=False)],
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="If it has moved.", show_default=False)
    ] = None,
    responses: Annotated[
        Path | None, typer.Argument(metavar="[RESPONSES]", help="If they have moved.", show_default=False)
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="As it was given, if it is not the model's own.")
    ] = None,
    persons: Annotated[Path | None, typer.Option(help="The table of persons, if it has moved.")] = None,
    out: Annotated[Path | None, typer.Option(help="Also write the cells that differ to a file.")] = None,
    device: arguments.Device = "auto",
    force: arguments.Force = False,
) -> None:
    """Score again as a scores file's provenance says, and list what differs. Exits with 1 if anything does."""
    from pincvi.calibration.record import INPUTS, read_record

    if out is not None:
        record = read_record(scores)
        recorded = [record.get(name, {}).get("path") for name in ("model", *INPUTS)]
        arguments.check_output(out, [scores, model, responses, persons, Codes(key=key).key_file, *recorded])
    result = pincvi.verify(scores, model, responses, key=key, persons=persons, device=device)
    say(result)
    if out is not None:
        arguments.write([result.differences], out, force)
    if not result.passed:
        raise typer.Exit(1)
