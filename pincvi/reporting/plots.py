"""Plots. Each draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy import stats

from pincvi.calibration.result import Fit
from pincvi.calibration.scores import Scores
from pincvi.data.names import label
from pincvi.diagnostics.assessment.result import Assessment
from pincvi.diagnostics.verdicts import Validation
from pincvi.errors import InputError

__all__ = ["convergence", "item_curve", "items", "mastery", "profile", "residuals", "totals", "validation"]

_BLUE, _ORANGE, _GREY, _PALE = "#0072b2", "#d55e00", "#666666", "#e8e8e8"  # distinct under colour blindness too
_MAX_LABELS, _LONGEST_LABEL = 60, 24
_MAX_CELLS = 200  # along an axis; more are averaged, or drawn as one image


def convergence(fit: Fit, *, stage: str | None = None, ax: Axes | None = None) -> Axes:
    """Plots the measure by which one stage of a fit judged its convergence, step by step.

    Args:
        fit: The fit whose :attr:`~pincvi.Fit.history` is plotted.
        stage: A name from the history's column ``stage``. By default it is the stage with the most entries.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> ax = pincvi.plots.convergence(fit)
    """
    if (history := fit.history).empty:
        raise InputError("This model was built from published parameters, and has no history. Plot a fitted one.")
    rows = history[history["stage"] == (history["stage"].mode().min() if stage is None else stage)]
    if rows.empty:
        raise InputError(
            f"The fit has no record of the stage {stage!r}. Choose from {list(history['stage'].unique())}."
        )
    ax, rows = _axes(ax), rows[rows["measure"] == rows["measure"].iloc[0]]
    for _, run in rows.groupby((rows["step"].diff() <= 0).cumsum()):  # a fit with groups runs some stages twice
        ax.plot(run["step"], run["value"], ".-", color=_BLUE)
    ax.set(title=f"Stage: {rows['stage'].iloc[0]}", xlabel="step", ylabel=rows["measure"].iloc[0])
    return ax


def items(fit: Fit, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plots each item's guess and 1 − slip, with their posterior intervals.

    Args:
        fit: The fit whose items are plotted.
        level: The posterior probability that each interval holds.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> pincvi.plots.items(fit, level=0.9).figure.savefig("items.png")
    """
    ax, table = _axes(ax), fit.items.join(fit.item_intervals(level))
    places, many = np.arange(len(table)), len(table) > _MAX_CELLS
    for name, shown, colour, marker in (("guess", table, _ORANGE, "o"), ("slip", 1 - table, _BLUE, "s")):
        ax.hlines(
            places,
            shown[f"{name}_lower"],
            shown[f"{name}_upper"],
            color=colour,
            linewidth=0.3 if many else None,
            rasterized=many,
        )
        ax.plot(
            shown[name],
            places,
            marker,
            color=colour,
            markersize=1.5 if many else 4,
            label="guess" if name == "guess" else "1 − slip",
            rasterized=many,
        )
    ax.set(
        xlim=(0, 1), ylim=(len(table) - 0.5, -0.5), xlabel=f"chance of a right answer, with {100 * level:g}% intervals"
    )
    ax.set_yticks(*_ticks(table.index))
    _legend(ax)
    return ax


def item_curve(assessment: Assessment, item: object, *, ax: Axes | None = None) -> Axes:
    """Plots an item's chance of a right answer against mastery of its attributes, with the observed shares right.

    The area of each dot shows how many people it stands for.

    Args:
        assessment: The result of :func:`~pincvi.assess`.
        item: The item's name.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> ax = pincvi.plots.item_curve(pincvi.assess(fit, responses), "Q3")
    """
    if (name := label(item)) not in assessment.curves.index.get_level_values("item"):
        raise InputError(f"The assessment has no answers to an item {name!r}. Choose one of its `curves`.")
    ax, curve, own = _axes(ax), assessment.curves.loc[name], assessment.fit.items.loc[name]
    ax.plot([0, 1], [own["guess"], 1 - own["slip"]], color=_BLUE)
    ax.scatter(
        curve["latent"],
        curve["observed"],
        10 + 150 * curve["people"] / curve["people"].sum(),
        _ORANGE,
        zorder=3,
        clip_on=False,
    )
    ax.set(xlim=(-0.03, 1.03), ylim=(0, 1), xlabel="mastery of its attributes", ylabel="share right", title=_text(name))
    return ax


def mastery(scores: Scores, *, ax: Axes | None = None) -> Axes:
    """Plots a histogram of people's posterior mean mastery for each attribute.

    A grey band lies between each attribute's cuts. People who answered nothing are left out.

    Args:
        scores: The result of :meth:`Fit.score <pincvi.Fit.score>`.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> ax = pincvi.plots.mastery(fit.score(responses))
    """
    means, edges = scores.mean[scores.answered > 0], np.linspace(0, 1, 41)
    ax = _attribute_rows(scores, ax)
    for row, (_, column) in enumerate(means.items()):
        counts = np.histogram(column, edges)[0]
        ax.stairs(row + 0.4 - 0.8 * counts / max(counts.max(), 1), edges, baseline=row + 0.4, fill=True, color=_BLUE)
    ax.set_xlabel("people's mean mastery")
    return ax


def profile(scores: Scores, person: object, *, ax: Axes | None = None) -> Axes:
    """Plots one person's posterior for each attribute, as a Beta density with its mean.

    Where mastery is binary, a bar shows its probability instead. A grey band lies between each attribute's cuts.

    Args:
        scores: The result of :meth:`Fit.score <pincvi.Fit.score>`.
        person: The person's id.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> ax = pincvi.plots.profile(fit.score(responses), person=17)
    """
    ids = [label(each) for each in scores.answered.index]
    if label(person) not in ids:
        raise InputError(f"The scores have no person {person!r}. Give an id from their index.")
    if not scores.answered.iloc[ids.index(label(person))]:
        raise InputError(f"Person {person!r} answered nothing, and so has no profile. Choose another.")
    ax, place, grid = _attribute_rows(scores, ax), ids.index(label(person)), np.linspace(0.004, 0.996, 125)
    means, binary = scores.mean.iloc[place], hasattr(scores, "profile")
    rows = np.arange(len(means))
    if binary:
        ax.barh(rows, means, 0.5, color=_BLUE)
    else:
        for row, a, b in zip(rows, scores.a.iloc[place], scores.b.iloc[place], strict=True):
            density = stats.beta.pdf(grid, a, b)
            ax.fill_between(
                grid,
                row + 0.4,
                row + 0.4 - 0.8 * density / max(density.max(), 1e-300),
                color=_BLUE,
                alpha=0.8,
                linewidth=0,
            )
        ax.vlines(means, rows - 0.4, rows + 0.4, color=_ORANGE, linewidth=2)
    ax.set(xlabel="probability of mastery" if binary else "mastery", title=_text(f"Person {label(person)}"))
    return ax


def residuals(assessment: Assessment, *, ax: Axes | None = None) -> Axes:
    """Plots the residual correlation of every pair of items as a heat map.

    A pair that was left out is grey. Beyond 200 items, a cell shows the mean of the pairs between two runs of
    neighbouring items.

    Args:
        assessment: The result of :func:`~pincvi.assess`.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> ax = pincvi.plots.residuals(pincvi.assess(fit, responses))
    """
    ax, every = _axes(ax), assessment.items.index
    run = -(-len(every) // _MAX_CELLS)
    names, residual = every[::run], np.tile(assessment.pairs["residual"], 2)
    first, second = (every.get_indexer(assessment.pairs.index.get_level_values(level)) // run for level in (0, 1))
    cell = np.r_[first * len(names) + second, second * len(names) + first]
    total, count = (np.bincount(cell, each, len(names) ** 2).reshape(len(names), -1) for each in (residual, None))
    square = total / np.where(count, count, np.nan)
    reach = max(0.2, np.abs(np.nan_to_num(square)).max())
    image = ax.imshow(square, "RdBu_r", vmin=-reach, vmax=reach, interpolation="none")
    ax.set_facecolor(_GREY)
    ax.set_xticks(*_ticks(names, 30), rotation=90, fontsize="small")
    ax.set_yticks(*_ticks(names, 30), fontsize="small")
    ax.figure.colorbar(image, ax=ax, shrink=0.7, label="observed − expected correlation")
    return ax


def totals(assessment: Assessment, *, ax: Axes | None = None) -> Axes:
    """Plots the distribution of total scores against the central 95% of the model's replications.

    Args:
        assessment: The result of :func:`~pincvi.assess`.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> ax = pincvi.plots.totals(pincvi.assess(fit, responses))
    """
    ax, table = _axes(ax), assessment.totals
    ax.fill_between(
        table.index, table["lower"], table["upper"], color=_BLUE, alpha=0.35, linewidth=0, label="predicted"
    )
    ax.plot(table.index, table["observed"], "o", color=_ORANGE, markersize=4, label="observed")
    ax.set(xlabel="items right", ylabel="share of people", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=None if table["upper"].max() < 0.05 else 0))
    _legend(ax)
    return ax


def validation(result: Validation, *, ax: Axes | None = None) -> Axes:
    """Plots each parameter's error in the mean, and its ratio of SDs, for a variational fit against NUTS.

    A perfect fit has all its points where the two lines cross.

    Args:
        result: The result of :func:`~pincvi.validate`.
        ax: The matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Examples:
        This chain is too short to mix, so leave out the last three options for a real check.

        >>> result = pincvi.validate(pincvi.load("dina.pincvi"), responses, chains=1, warmup=10, draws=32)
        >>> ax = pincvi.plots.validation(result)
    """
    ax, table = _axes(ax), result.parameters
    ax.axhline(1, color=_GREY, linewidth=0.8)
    ax.axvline(0, color=_GREY, linewidth=0.8)
    for kind, rows in table.groupby(table.index.str.extract(r"^(\w+)", expand=False), sort=False):
        ax.plot(rows["error"], rows["sd_ratio"], "o", markersize=4, label=kind)
    ax.update_datalim([(-0.5, 0.7), (0.5, 1.3)])
    ax.autoscale_view()
    ax.set(xlabel="SVI's mean − NUTS's, in posterior SDs", ylabel="SVI's SD / NUTS's")
    _legend(ax)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # it picks a window system, which reports have no use for

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _attribute_rows(scores: Scores, ax: Axes | None) -> Axes:
    ax, (lower, upper) = _axes(ax), scores._fit._contents.cuts
    ax.barh(np.arange(len(lower)), upper - lower, 0.9, lower, color=_PALE, edgecolor=_PALE, zorder=0)
    ax.set(xlim=(0, 1), ylim=(len(lower) - 0.5, -0.5))
    ax.set_yticks(*_ticks(scores._attributes))
    return ax


def _legend(ax: Axes) -> None:
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)


def _ticks(names: Iterable[str] | pd.Index, most: int = _MAX_LABELS) -> tuple[range, list[str]]:
    every = list(map(_text, names))
    step = -(-len(every) // most)
    return range(0, len(every), step), every[::step]


def _text(name: str) -> str:
    """matplotlib takes what lies between dollar signs for a formula, and SVG cannot hold control characters."""
    short = name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
    return "".join(each if each.isprintable() else " " for each in short).replace("$", r"\$")
