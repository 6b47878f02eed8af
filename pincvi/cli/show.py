from pathlib import Path
from typing import Annotated

import typer

from pincvi.cli import arguments
from pincvi.terminal import say

_TABLES = ("items", "corners", "attributes", "population", "group-means", "functioning", "growth", "drift", "revisions")


def show(
    model: arguments.ModelFile,
    out: Annotated[Path | None, typer.Option(help="Also write one table to a file; by default the items.")] = None,
    table: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"The table to write, or else to print as CSV: {', '.join(_TABLES)}."),
    ] = None,
    force: arguments.Force = False,
) -> None:
    """Print every parameter of a saved model, or write one of its tables.

    An item's slip is the chance that a full master gets it wrong, and its guess the chance that someone with no mastery
    gets it right.

    Examples:
        pincvi show form.pincvi
        pincvi show form.pincvi --table items --out item_table.csv
    """
    from pincvi.calibration.options import choice
    from pincvi.calibration.result import load_tables

    arguments.check_output(out, [model])
    fit = load_tables(model)
    if out is not None or table is not None:
        chosen = getattr(fit, choice(table or "items", _TABLES, "table").replace("-", "_"))
        arguments.write([chosen if any(chosen.index.names) else chosen.set_index(chosen.columns[0])], out, force)
    if out is not None or table is None:
        say(fit)
