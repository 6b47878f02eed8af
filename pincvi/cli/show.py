from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments

_MOST_ITEMS = 200
_SOME_ITEMS = f"The first {_MOST_ITEMS} items ('pincvi show MODEL --out FILE' writes them all)"


def show(
    model: arguments.ModelFile,
    out: Annotated[Path | None, typer.Option(help="Also write the item parameters to a .csv or .parquet file.")] = None,
) -> None:
    """Print a saved model's parameters."""
    from pincvi.data.output import write_table

    arguments.check_output(out, [model], table=True)
    fit = pincvi.load(model, device="cpu")
    if out is not None:
        write_table([fit.items], out)
    print(describe(fit))


def describe(fit: "pincvi.Fit") -> str:
    provenance, (items, attributes) = fit.provenance, fit.q.shape
    settings = "".join(f", {name} = {value:g}" for name, value in asdict(fit.model.population).items())
    heading = [
        f"{fit.model.name}{settings}: {provenance['people']:,} people, {items} items, {attributes} attributes",
        f"{'Converged' if fit.converged else 'NOT CONVERGED'} ({provenance['method']}, seed {provenance['seed']}, "
        f"pincvi {provenance['versions']['pincvi']})",
        *_mixing(fit),
        *fit.problems,
    ]
    tables = {
        "Items" if items <= _MOST_ITEMS else _SOME_ITEMS: fit.items[:_MOST_ITEMS].reset_index(),
        "Population": fit.population.dropna(axis=1, how="all"),
        "Cuts": fit.cuts.reset_index(),
    }
    shown = [
        f"{title}\n{table.to_string(index=False, float_format='%.4f')}" for title, table in tables.items() if len(table)
    ]
    return "\n\n".join(["\n".join(heading), *shown])


def _mixing(fit: "pincvi.Fit") -> list[str]:
    if fit.divergences is None:
        return []
    table = fit.parameters
    return [
        f"R-hat at most {table['r_hat'].max():.3f}; effective sample size at least {table['ess_bulk'].min():.0f} "
        f"(bulk) and {table['ess_tail'].min():.0f} (tail); {fit.divergences} divergences"
    ]
