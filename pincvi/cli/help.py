"""How `--help` is laid out: commands by task, examples first, and rare options in panels of their own."""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from typer.core import TyperCommand, TyperGroup

from pincvi.cli.groups import Classes, Codes, QFile, Reading, Survey

_EXAMPLES = "\nExamples:\n"
_COMMON, _RARE = "Options", "Advanced options"
_PANELS = {
    "Reading unusual responses": [each.name for each in fields(Reading)],
    "Reading an unusual Q-matrix": [each.name for each in fields(QFile)],
    "Answer keys and missing answers": [each.name for each in fields(Codes)],
    "Who counts as a master": [each.name for each in fields(Classes)],
    "Weights and groups": ["counts", "group", "reference", *(each.name for each in fields(Survey))],
    "Linking to an earlier test": ["anchors", "release", "keep_population", "cohort"],
    "Rules and priors": ["beta", "rule", "link", "hierarchy", "corners", "item_prior", "slip_prior", "guess_prior"],
    _RARE: [
        *("method", "chains", "warmup", "draws", "objective", "particles", "steps"),
        *("subsample", "allow_subset", "monitor", "seed", "device", "force", "config"),
    ],
}


class Verb(TyperCommand):
    """Its docstring ends with examples. An option that one of them uses is common, whatever its panel."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        examples = _begin(self, ctx, formatter)
        used, panels = set(examples.split()), defaultdict(list)
        for parameter in self.get_params(ctx):
            title = next((title for title, names in _PANELS.items() if parameter.name in names), _COMMON)
            if parameter.param_type_name == "argument":
                title = "Arguments"
            elif used.intersection(parameter.opts):
                title = _COMMON
            if record := parameter.get_help_record(ctx):
                panels[title].append((record[0].replace("<list[Path]>", "<path>..."), record[1]))
        _write(formatter, ((title, panels[title]) for title in ("Arguments", _COMMON, *_PANELS)))


class Verbs(TyperGroup):
    """Lists each command under its task, with the whole first paragraph of its docstring."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _begin(self, ctx, formatter)
        panels: dict[str | None, list[Any]] = defaultdict(list)
        for name, command in self.commands.items():
            assert isinstance(command, Verb)
            panels[command.rich_help_panel].append((name, " ".join(str(command.help).split("\n\n")[0].split())))
        panels[_COMMON] = [parameter.get_help_record(ctx) for parameter in self.get_params(ctx)]
        _write(formatter, panels.items())


def _begin(command: TyperCommand | TyperGroup, ctx: Any, formatter: Any) -> str:
    """Writes the examples, unwrapped so that they can be copied, then the description and the usage."""
    text, _, examples = inspect.cleandoc(command.help or "").partition(_EXAMPLES)
    formatter.write("Example" + "s" * ("\n" in examples) + ":\n")
    formatter.write("".join(f"  {line.strip()}\n" for line in examples.splitlines()) + "\n")
    formatter.write_text(text.strip())
    formatter.write_paragraph()
    command.format_usage(ctx, formatter)
    return examples


def _write(formatter: Any, panels: Iterable[tuple[str | None, list[Any]]]) -> None:
    for title, rows in panels:
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows, col_max=24)
