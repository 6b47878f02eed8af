"""Reports, each one HTML file that needs nothing else."""

from pathlib import Path

import jinja2
import pandas as pd

import pincvi
from pincvi.calibration.model import require_declared
from pincvi.calibration.result import Fit, require_fit
from pincvi.data.formats.files import PathLike
from pincvi.data.formats.memory import TableLike
from pincvi.data.output.destinations import REPORT, check_output, whole_file
from pincvi.data.responses.persons import Column
from pincvi.data.source import Source
from pincvi.diagnostics.assessment.assessing import assess
from pincvi.errors import InputError
from pincvi.reporting import score_reports, technical


def report(
    fit: Fit,
    responses: TableLike,
    out: PathLike,
    *,
    person: object = None,
    by: Column | None = None,
    only: object = None,
    title: str | None = None,
    weights: Column | None = None,
    cluster: Column | None = None,
    counts: Column | None = None,
    persons: TableLike | None = None,
    subsample: int | None = None,
    allow_subset: bool = False,
    seed: int = 0,
    force: bool = False,
) -> None:
    """Writes the technical report of `pincvi.assess`, whose arguments it takes, or else a score report.

    Args:
        person: the id of one examinee to report on.
        by: each person's class, as a column is given in `pincvi.fit`. Every class gets its own pages.
        only: the one class to report on.
        force: whether to replace a file that is no report.
    """
    require_fit(fit)
    if Path(str(out)).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, and {out} is not named as one. End the name with .html.")
    check_output(out, REPORT, [Source.of(each).path for each in (responses, persons)], force=force)
    if (person is not None and by is not None) or (only is not None and by is None):
        raise InputError("Give `person` for one examinee, or `by` for classes, with `only` for one of them.")
    if person is None and by is None:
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
        template, contents = "technical", technical.contents(found)
    elif any(each is not None for each in (weights, cluster, counts, subsample)) or (
        by is None and persons is not None
    ):
        raise InputError(
            "A score report takes no weights, clusters, counts or subsample, and `persons` only with `by`. Leave "
            "them out."
        )
    elif by is None:
        template, contents = "person", score_reports.of_person(fit, responses, person, allow_subset)
    else:
        template, contents = "classes", score_reports.of_classes(fit, responses, by, only, persons, allow_subset)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pincvi.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"cell": _cell, "percent": _percent}
    page = templates.get_template(f"{template}.html").render(contents, title=title, version=pincvi.__version__)
    with whole_file(out) as file:
        file.write(page.encode())


def _percent(share: float, digits: int = 0) -> str:
    return "None" if pd.isna(share) else f"{share:.{digits}%}"


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
