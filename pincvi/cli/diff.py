from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.groups import Text
from pincvi.terminal import say

_TABLES = ("changes", "summary", "shifts")


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A scores file.", show_default=False)],
    new: Annotated[
        Path, typer.Argument(metavar="NEW", help="Another scores file, of the same answers.", show_default=False)
    ],
    text: Text,
    out: Annotated[Path | None, typer.Option(help="Also write one table to a file.")] = None,
    table: Annotated[
        str, typer.Option(metavar="NAME", help=f"Which table to write: {', '.join(_TABLES)}.")
    ] = "changes",
    force: arguments.Force = False,
) -> None:
    """List who changed class between two scorings of the same answers.

    It is for a new model, key or cut. For two sittings of a test, use 'pincvi growth'.

    Examples:
        pincvi diff scores.csv rescored.csv --out changed.csv
    """
    from pincvi.calibration.options import choice

    arguments.check_output(out, [old, new])
    chosen = choice(table, _TABLES, "table")
    result = pincvi.diff(*(pincvi.Source(each, encoding=text.encoding) for each in (old, new)))
    say(result)
    if out is not None:
        arguments.write([getattr(result, chosen)], out, force)
