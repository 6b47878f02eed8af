from pathlib import Path
from typing import Annotated

import typer

import pincvi
from pincvi.cli import arguments
from pincvi.cli.groups import Codes, QFile, Text


def build(
    items: Annotated[
        Path,
        typer.Argument(
            metavar="ITEMS",
            help="An item's name, then the columns slip and guess; slip_sd and guess_sd are optional.",
            show_default=False,
        ),
    ],
    q: QFile,
    text: Text,
    codes: Codes,
    model: arguments.ModelName,
    out: arguments.ModelOut,
    population: arguments.Population = None,
    beta: arguments.Beta = None,
    rule: arguments.Rule = "conjunctive",
    cuts: arguments.Cuts = None,
    min_answered: arguments.MinAnswered = None,
    seed: arguments.Seed = 0,
    device: arguments.Device = "auto",
) -> None:
    """Make a model from a published table of item parameters, with no responses."""
    matrix = q.read(text)
    arguments.check_output(out, [items, q.q, codes.key_file], table=False)
    result = pincvi.from_parameters(
        pincvi.Source(items, encoding=text.encoding),
        matrix,
        coding=codes.coding(text),
        model=arguments.model_from(model, beta, rule),
        population=arguments.population_from(population),
        cuts=arguments.cuts_from(cuts, matrix.attributes),
        min_answered=arguments.minimum_from(min_answered, matrix.attributes),
        seed=seed,
        device=device,
    )
    result.save(out)
    print(result)
