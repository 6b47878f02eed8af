"""Arguments that several verbs take."""

import io
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pincvi
from pincvi.terminal import say

if TYPE_CHECKING:
    import pandas as pd

Responses = Annotated[
    Path,
    typer.Argument(
        metavar="RESPONSES",
        help="Text, Parquet, Excel, SPSS or Stata, or a folder of Parquet: a row for each person with a column for "
        "each item, or a row for each answer with the columns person, item and response.",
        show_default=False,
    ),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by 'pincvi fit'.", show_default=False)]
ModelName = Annotated[
    str, typer.Option("--model", metavar="NAME", help="pinc, free-pinc, ho-pinc, corr-pinc, dina or ho-dina.")
]
Rule = Annotated[str, typer.Option(metavar="NAME", help="conjunctive, or disjunctive where any one attribute will do.")]
ItemPrior = Annotated[
    str, typer.Option(metavar="NAME", help="uniform, learned from all the items, or auto: learned in a bank alone.")
]
Prior = Annotated[
    list[str] | None,
    typer.Option(metavar="[ITEM=]A,B", help="A Beta prior. Repeat it for single items.  [default: uniform]"),
]
Population = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE[,...]", help="A population parameter: one value, or one for each attribute or pair."
    ),
]
Counts = Annotated[str | None, typer.Option(metavar="COLUMN", help="How many people each row stands for.")]
Confidence = Annotated[
    float | None, typer.Option(metavar="LEVEL", help="Withhold a class whose probability is below this, such as 0.8.")
]
Weights = Annotated[str | None, typer.Option(metavar="COLUMN", help="Sampling weights.")]
Cluster = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Schools, or other clusters that were sampled whole.")
]
Group = Annotated[str | None, typer.Option(metavar="COLUMN", help="Groups, each with its own population.")]
Persons = Annotated[
    Path | None, typer.Option(help="A table by person id that holds the columns named.  [default: RESPONSES]")
]
AllowSubset = Annotated[
    bool, typer.Option("--allow-subset", help="Count calibrated items that have no column as missing.")
]
Subsample = Annotated[int | None, typer.Option(help="The most people that statistics are from.  [default: 20000]")]
ModelOut = Annotated[Path, typer.Option(help="Where to save the model, such as form.pincvi.")]
TableOut = Annotated[Path | None, typer.Option(help="A .csv, .parquet or .xlsx file.  [default: CSV on stdout]")]
Beta = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="A B", help="The Beta population of pinc.  [default: 1 1]"),
]
Force = Annotated[bool, typer.Option("--force", help="Replace an existing file even if it is of another kind.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu or cuda.")]
Chains = Annotated[int | None, typer.Option(help="Of NUTS.  [default: 4]")]
Warmup = Annotated[int | None, typer.Option(help="Transitions of NUTS that each chain discards.  [default: 150]")]
Draws = Annotated[int | None, typer.Option(help="Of each chain of NUTS.  [default: until they have mixed]")]
Cuts = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[ATTRIBUTE=]LOWER,UPPER",
        help="Means below LOWER are non-masters, and above UPPER masters. Repeat it for single attributes.",
    ),
]
MinAnswered = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[ATTRIBUTE=]COUNT",
        help="Give no class below this many answers to an attribute's items. Repeat it for single attributes.",
    ),
]
ScoringGroup = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Score each person under their own group's population.")
]
Method = Annotated[str, typer.Option(metavar="NAME", help="auto, amortized, refined or exact.")]


def model_from(name: str, beta: tuple[float, float] | None, rule: str) -> "pincvi.Model":
    from pincvi.calibration.model import as_model

    model = as_model(name)
    if beta is None:
        return pincvi.Model(population=model.population, rule=rule)
    if not isinstance(model.population, pincvi.IndependentBeta):
        raise pincvi.InputError(f"{model.name} has no fixed Beta population. Leave out --beta, or use --model pinc.")
    return pincvi.Model(population=pincvi.IndependentBeta(a=beta[0], b=beta[1]), rule=rule)


def numbers_from(texts: list[str] | None, names: Sequence[str], option: str, example: str) -> dict[str, list[float]]:
    """An option's numbers, by name. One given by name wins over one given for all, whatever their order."""
    general: dict[str, list[float]] = {}
    named: dict[str, list[float]] = {}
    for text in texts or []:
        name, _, numbers = text.rpartition("=")
        try:
            pair = [float(number) for number in numbers.split(",")]
        except ValueError:
            raise pincvi.InputError(f"Cannot read {option} {text}. Write it as {example}.") from None
        if name or not names:
            named[name.strip()] = pair
        else:
            general = dict.fromkeys(names, pair)
    return general | named


def assignments(texts: list[str] | None) -> list[str]:
    """Of an option that may be repeated, or given several as in a=1,b=2."""
    return [part for text in texts or () for part in (text.split(",") if text.count("=") > 1 else [text])]


def cuts_from(texts: list[str] | None, attributes: Sequence[str]) -> dict[str, list[float]]:
    return numbers_from(texts, attributes, "--cuts", "0.4,0.6 or as NAME=0.4,0.6")


def minimum_from(texts: list[str] | None, attributes: Sequence[str]) -> dict[str, Any]:
    """Anything but one whole number is left for the library to refuse."""
    given = numbers_from(assignments(texts), attributes, "--min-answered", "3 or as NAME=3")
    return {
        name: [first, *rest] if rest else int(first) if first.is_integer() else first
        for name, (first, *rest) in given.items()
    }


def population_from(texts: list[str] | None) -> dict[str, list[float]]:
    return numbers_from(texts, (), "--population", "slope=1.5 or as slope=1,1.5,2")


def write(frames: Iterable["pd.DataFrame"], path: Path | None, force: bool = False) -> None:
    """To a file, or else as CSV to stdout."""
    from pincvi.data.output.tables import write_stream, write_table

    if path is not None:
        write_table(frames, path, force=force)
    elif sys.stdout.isatty():
        write_stream(frames, text := io.BytesIO())
        say(text.getvalue().decode().removesuffix("\n"))
    else:
        write_stream(frames, sys.stdout.buffer)


def check_output(path: Path | None, inputs: Sequence[Path | None], kind: str = "TABLE", force: bool = False) -> None:
    """Refuses an output before any work is done. `kind` is the name of one in `destinations`."""
    from pincvi.data.output import destinations

    if path is not None:
        destinations.check_output(path, getattr(destinations, kind), inputs, force=force)
