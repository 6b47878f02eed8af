from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pincvi
from pincvi.cli import arguments

if TYPE_CHECKING:
    import pandas as pd

_TABLES = ("items", "population", "group-means", "functioning", "growth", "drift")
_MOST_ITEMS = 200
_LEVEL = 0.05
_SOME_ITEMS = f"The first {_MOST_ITEMS} items ('pincvi show MODEL --out FILE' writes them all)"


def show(
    model: arguments.ModelFile,
    out: Annotated[Path | None, typer.Option(help="Also write one table to a file.")] = None,
    table: Annotated[str, typer.Option(metavar="NAME", help=f"That table: {', '.join(_TABLES)}.")] = "items",
) -> None:
    """Print a saved model's parameters."""
    from pincvi.calibration.options import choice

    arguments.check_output(out, [model], table=True)
    fit = pincvi.load(model, device="cpu")
    if out is not None:
        chosen = getattr(fit, choice(table, _TABLES, "table").replace("-", "_"))
        arguments.write([chosen.set_index("parameter") if "parameter" in chosen else chosen], out)
    elif table != "items":
        raise pincvi.InputError("--table chooses what --out writes. Give both.")
    print(describe(fit))


def describe(fit: "pincvi.Fit") -> str:
    provenance, (items, attributes) = fit.provenance, fit.q.shape
    settings = "".join(f", {name} = {value:g}" for name, value in asdict(fit.model.population).items())
    settings += f", {fit.model.rule}" * (fit.model.rule != "conjunctive")
    heading = [
        f"{fit.model.name}{settings}: {provenance['people']:,} people, {items} items, {attributes} attributes",
        f"{'Converged' if fit.converged else 'NOT CONVERGED'} ({provenance['method']}, seed {provenance['seed']}, "
        f"pincvi {provenance['versions']['pincvi']})",
        *_mixing(fit),
        *_design(fit),
        *_coding(fit.coding),
        *fit.problems,
    ]
    tables = {
        "Items" if items <= _MOST_ITEMS else _SOME_ITEMS: fit.items[:_MOST_ITEMS].reset_index(),
        "Population": fit.population.dropna(axis=1, how="all"),
    }
    if hasattr(fit, "group_means"):
        tables["Mean mastery by group"] = fit.group_means.reset_index()
        tables[f"Items that function differently (adjusted p below {_LEVEL})"] = _flagged(fit.functioning)
    if hasattr(fit, "growth"):
        tables["Growth"] = fit.growth.reset_index()
        tables[f"Anchors that drifted (adjusted p below {_LEVEL}); consider --release"] = _flagged(fit.drift)
    tables["Cuts"] = fit.cuts.reset_index()
    shown = [
        f"{title}\n{table.to_string(index=False, float_format='%.4f', na_rep='')}"
        for title, table in tables.items()
        if len(table)
    ]
    return "\n\n".join(["\n".join(heading), *shown])


def _flagged(tests: "pd.DataFrame") -> "pd.DataFrame":
    return tests[tests["adjusted_p"] < _LEVEL].reset_index()


def _design(fit: "pincvi.Fit") -> list[str]:
    design, lines = fit._contents.design, []
    if kinds := ["weights"] * ("weight" in design.columns) + [f"{design.clusters:,} clusters"] * bool(design.clusters):
        lines.append(f"Sandwich standard errors, with {' and '.join(kinds)}")
    for name, what in (("functioning", "tests show differential functioning"), ("drift", "anchors drifted")):
        if hasattr(fit, name):
            lines.append(f"{len(_flagged(tests := getattr(fit, name)))} of {tests['p'].count()} {what}")
    return lines


def _coding(coding: "pincvi.Coding") -> list[str]:
    lines = ["Takes raw answers, by a saved key"] * (coding.key is not None)
    for kind, counts in coding.calibration.items():
        blank = ["blank"] * (kind == coding.blank) + ["trailing blanks"] * (coding.trailing and kind == "not_reached")
        if (codes := [*getattr(coding, kind), *blank]) and coding != pincvi.Coding():
            name = kind.replace("_", " ").capitalize()
            lines.append(f"{name} ({', '.join(codes)}): {counts} in calibration, {coding.scoring[kind]} in scoring")
    return lines


def _mixing(fit: "pincvi.Fit") -> list[str]:
    if fit.divergences is None:
        return []
    table = fit.parameters
    return [
        f"R-hat at most {table['r_hat'].max():.3f}; effective sample size at least {table['ess_bulk'].min():.0f} "
        f"(bulk) and {table['ess_tail'].min():.0f} (tail); {fit.divergences} divergences"
    ]
