"""Reports, each one HTML file that needs nothing else."""

from pathlib import Path

import jinja2
import pandas as pd

import pincvi
from pincvi.calibration import options
from pincvi.calibration.model import require_declared
from pincvi.calibration.result import Fit, require_fit
from pincvi.data.formats.files import PathLike
from pincvi.data.formats.memory import TableLike
from pincvi.data.output.destinations import REPORT, check_output, whole_file
from pincvi.data.q.descriptions import DescriptionsLike, read_descriptions
from pincvi.data.responses.persons import Column, Roster
from pincvi.data.source import Source, option
from pincvi.diagnostics.assessment.assessing import assess
from pincvi.errors import InputError
from pincvi.reporting import technical
from pincvi.reporting.growth_reports import Changes
from pincvi.reporting.score_reports import Reporter
from pincvi.surveys.changes import Growth

_KINDS = ("technical", "class", "pupil")


def report(
    fit: Fit,
    responses: TableLike,
    out: PathLike,
    *,
    kind: str | None = None,
    descriptions: DescriptionsLike | None = None,
    person: object = None,
    by: Column | None = None,
    only: object = None,
    names: Column | None = None,
    title: str | None = None,
    growth: Growth | None = None,
    weights: Column | None = None,
    cluster: Column | None = None,
    counts: Column | None = None,
    persons: TableLike | None = None,
    subsample: int | None = None,
    allow_subset: bool = False,
    seed: int = 0,
    force: bool = False,
) -> None:
    """Writes a report as one web page, which needs no other file, fits a phone, and prints on A4.

    Args:
        fit: The model to score with.
        responses: The answers, as in :func:`fit`. Columns that a :class:`Source` keeps are shown beside each id.
        out: The path to write to, which ends in ``.html``.
        kind: "class" tells a teacher what to teach next and to whom. "pupil" gives each person a page that a parent
            can read. "technical" shows what :func:`assess` finds. By default it is "class" with ``by``, "pupil" with
            ``person``, and otherwise "technical".
        descriptions: A line in plain language for each attribute: a mapping by name, or a table with the columns
            ``skill`` and ``description``.
        person: The id of the one person to report on.
        by: Each person's class, as a column is given in :func:`fit`. Without it, everyone is in one class.
        only: The one class of ``by`` to report on.
        names: Each person's name, given as ``by`` is.
        title: The heading of the page.
        growth: A result of :func:`~pincvi.growth` whose last sitting is these responses. A class or pupil report then
            says who has changed since its first sitting.
        weights: The column of sampling weights, for the technical report.
        cluster: The column of clusters, for the technical report.
        counts: The column that says how many people each row stands for, for the technical report.
        persons: A table by person id that holds the columns named. A class or pupil report leaves out, with a
            warning, anyone whom it does not list.
        subsample: The most people that the technical report's statistics are from.
        allow_subset: Whether items that have no column count as missing.
        seed: The seed of the technical report's simulations.
        force: Whether to replace a file that is not a report.

    Examples:
        >>> skills = {"add": "Adds two digits", "carry": "Carries into the tens"}
        >>> pincvi.report(fit, responses[:25], "class.html", kind="class", descriptions=skills)
        >>> pincvi.report(fit, responses, "pupil.html", person=17, descriptions=skills)
    """
    described = read_descriptions(descriptions, require_fit(fit)._contents.q.attributes)
    if Path(str(out)).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, and {out} is not named as one. End the name with .html.")
    check_output(out, REPORT, [Source.of(each).path for each in (responses, persons)], force=force)
    kind = _kind(kind, person, by, only)
    if kind == "technical":
        if names is not None:
            raise InputError(
                "The technical report shows no names. Leave them out, or ask for the `kind` class or pupil."
            )
        if growth is not None:
            raise InputError("The technical report shows no growth. Ask for the `kind` class or pupil.")
        require_declared(fit._scorer.program, "The technical report")
        found = assess(
            fit,
            responses,
            weights=weights,
            cluster=cluster,
            counts=counts,
            persons=persons,
            subsample=subsample,
            allow_subset=allow_subset,
            seed=seed,
        )
        contents = technical.contents(found)
    else:
        given = {"weights": weights, "cluster": cluster, "counts": counts, "subsample": subsample}
        if unused := [name for name, each in given.items() if each is not None]:
            raise InputError(f"A {kind} report takes no {option(unused[0])}. Leave it out.")
        if persons is not None and not any(isinstance(each, str) for each in (by, names)):
            raise InputError(
                f"Say which columns of the table of persons to use, with {option('names')} or {option('by')}."
            )
        changes = None if growth is None else Changes(growth, fit)
        reporter = Reporter(fit, Roster({"class": by, "name": names}, persons), described, changes, allow_subset)
        contents = reporter.of_classes(responses, only) if person is None else reporter.of_person(responses, person)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pincvi.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"cell": _cell, "percent": _percent}
    contents |= {"title": title, "descriptions": described, "version": pincvi.__version__}
    page = templates.get_template(f"{kind}.html").render(contents)
    with whole_file(out) as file:
        file.write(page.encode())


def _kind(kind: str | None, person: object, by: Column | None, only: object) -> str:
    if (person is not None and by is not None) or (only is not None and by is None):
        raise InputError("Give `person` for one examinee, or `by` for classes, with `only` for one of them.")
    possible = ("pupil",) if person is not None else _KINDS[1:] if by is not None else _KINDS
    if (chosen := options.choice(kind or possible[0], _KINDS, "kind of report")) not in possible:
        raise InputError(f"A {chosen} report takes no `{'by' if person is None else 'person'}`. Leave one of them out.")
    return chosen


def _percent(share: float, digits: int = 0) -> str:
    return "None" if pd.isna(share) else f"{share:.{digits}%}"


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
