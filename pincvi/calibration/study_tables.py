"""What a fit with groups or anchors found, as tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from pincvi.calibration.contents import Contents
from pincvi.data.names import listing
from pincvi.data.source import option
from pincvi.errors import InputError
from pincvi.inference.study import Study
from pincvi.statistics.purification import flagged

_TEST_COLUMNS = ["slip_difference", "guess_difference", "slip_difference_se", "guess_difference_se", "chi_square"]


def group_means(contents: Contents) -> pd.DataFrame:
    study, design = _grouped(contents), contents.design
    reference = study.mastery(design.reference)
    tables = {}
    for number, (label, people) in enumerate(zip(design.groups, design.sizes, strict=True)):
        mastery = study.mastery(number)
        columns = _summary(mastery, "mean", "se") | _summary(mastery - reference, "difference", "difference_se")
        tables[label] = pd.DataFrame({"people": people, **columns}, contents.q.attribute_index())
    return pd.concat(tables, names=["group"])


def growth(contents: Contents) -> pd.DataFrame:
    study, attributes = _linked(contents), contents.q.attributes
    population, tables = study.populations[study.groups], {}
    now = {"mastery": study.mastery(study.groups), **study.values(study.groups)}
    for number, cohort in enumerate(contents.design.cohorts[1:], study.groups + 1):
        for name, then in {"mastery": study.mastery(number), **study.values(number)}.items():
            if name == "mastery" or population.labels(name, attributes)[0] == "attribute":
                tables[cohort, name] = pd.DataFrame(
                    _summary(now[name] - then, "change", "se"), contents.q.attribute_index()
                )
    return pd.concat(tables, names=["since", "parameter"])


def drift(contents: Contents) -> pd.DataFrame:
    study = _linked(contents)
    anchors = (study.held | ~study.drift[:, -1].isnan()).cpu().numpy()
    return _with_p_values(_tests(study.drift, contents.q.items)[anchors]).assign(held=study.held.cpu().numpy()[anchors])


def drift_problems(contents: Contents) -> list[str]:
    """Why the link to an earlier fit needs a decision: anchors that were released, or that drifted and are held."""
    if (study := contents.calibration.study) is None:
        return []
    items, held = np.array(contents.q.items), study.held.cpu().numpy()
    released, kept = (
        items[~held & ~study.drift[:, -1].isnan().cpu().numpy()],
        items[held & flagged(study.drift).cpu().numpy()],
    )
    problems = []
    if len(released):
        problems.append(
            f"Anchor {listing(released, 20)} drifted and was calibrated anew, so growth rests on the other anchors. "
            f"Check its key and its text. If the change is real, confirm it by fitting with {option('release')}."
        )
    if len(kept):
        problems.append(
            f"Growth rests on anchor {listing(kept, 20)}, which drifted, and too few anchors are left to link without "
            "it. Check the key and the order of the columns, or add anchors."
        )
    return problems


def functioning(contents: Contents) -> pd.DataFrame:
    study, design = _grouped(contents), contents.design
    tables = {
        label: _tests(tests, contents.q.items) for label, tests in zip(design.groups, study.functioning, strict=True)
    }
    if study.groups == 2:  # the reference's tests mirror the other's
        del tables[design.groups[design.reference]]
    return _with_p_values(pd.concat(tables, names=["group"]))


def _grouped(contents: Contents) -> Study:
    if contents.calibration.study is None or not contents.design.groups:
        raise NoSuchTable("This fit has no groups. Fit with `group`.")
    return contents.calibration.study


def _linked(contents: Contents) -> Study:
    if contents.calibration.study is None or len(contents.design.cohorts) == 1:
        raise NoSuchTable("This fit is linked to no earlier one. Fit with `anchors`.")
    return contents.calibration.study


class NoSuchTable(InputError, AttributeError):
    """So that `hasattr` and a notebook's completion pass over it."""


def _summary(draws: Tensor, mean: str, sd: str) -> dict[str, np.ndarray]:
    return {mean: draws.mean(0).cpu().numpy(), sd: (draws - draws[:1]).std(0).cpu().numpy()}


def _tests(tests: Tensor, items: Sequence[str]) -> pd.DataFrame:
    table = pd.DataFrame(tests.cpu().numpy(), pd.Index(items, name="item"), _TEST_COLUMNS)
    return table.iloc[:, [0, 2, 1, 3, 4]]


def _with_p_values(table: pd.DataFrame) -> pd.DataFrame:
    """Adjusted over the whole table, by Benjamini and Hochberg's method."""
    p = stats.chi2.sf(table["chi_square"], 2)
    adjusted, tested = p.copy(), ~np.isnan(p)
    adjusted[tested] = stats.false_discovery_control(p[tested])
    return table.assign(p=p, adjusted_p=adjusted)
