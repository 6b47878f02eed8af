"""The bars that a validation holds a fit to, and its report."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pincvi.calibration.result import Fit
from pincvi.inference.chains import MAX_DIVERGENT, MAX_R_HAT, MIN_ESS
from pincvi.terminal import as_printable

_MEANINGS = {
    "sampler": ("NUTS mixed well.", "NUTS did not mix, so the comparison with it is inconclusive. Ask for more draws."),
    "means": ("The estimates agree with NUTS.", "Estimates differ from those of NUTS. Refit by default, or use NUTS."),
    "uncertainty": ("The SDs agree with NUTS.", "SDs and intervals are off. Take them from NUTS."),
    "scores": ("Scores and classes agree with NUTS.", "Scores differ from those of NUTS. Refit, or score with NUTS."),
    "saved fit": (
        "The saved fit has converged on the full data, and its encoder is accurate.",
        "The saved fit is under-trained. Refit it with the default settings.",
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """A validation holds what :func:`~pincvi.validate` found, prints as a report, and is true if the fit passed.

    Attributes:
        checks: A row for each check, with the ``verdict`` that it counts towards, the ``measure``, its ``value``, the
            ``least`` and ``most`` that are allowed, and whether it ``passed``.
        parameters: A row for each parameter, with the variational ``mean`` and ``sd``, and ``nuts_mean`` and
            ``nuts_sd``. ``error`` is the difference of the means in SDs of NUTS, and ``sd_ratio`` is the variational SD
            over that of NUTS. ``r_hat``, ``ess_bulk`` and ``ess_tail`` say how well NUTS mixed.
        scores: A row for each attribute, which compares the scores of up to 2,000 people with precise ones under NUTS.
            ``rmse``, ``largest_error`` and ``class_agreement`` are of the method "auto", and ``amortized_rmse`` is of
            the encoder alone.
        nuts: The :class:`~pincvi.Fit` that NUTS made.
        people: The number of people who answered something.
        sampled_people: The number of those that NUTS was run on.
        seed: The seed that was given.
    """

    checks: pd.DataFrame
    parameters: pd.DataFrame
    scores: pd.DataFrame
    nuts: Fit
    people: int
    sampled_people: int
    seed: int

    @property
    def verdicts(self) -> dict[str, bool]:
        """This dict says whether each of "sampler", "means", "uncertainty" and "scores" passed.

        After a subsample it also has "saved fit", for the checks on all the data. If the sampler failed, NUTS did not
        mix, and the comparisons with it are inconclusive.
        """
        return {name: bool(rows["passed"].all()) for name, rows in self.checks.groupby("verdict", sort=False)}

    @property
    def passed(self) -> bool:
        """This says whether all the verdicts passed."""
        return all(self.verdicts.values())

    def __bool__(self) -> bool:
        return self.passed

    @as_printable
    def __repr__(self) -> str:
        basis = f"Compared with NUTS on all {self.people:,} people."
        if self.sampled_people < self.people:
            basis = (
                f"A default variational fit and NUTS were compared on a random {self.sampled_people:,} of the "
                f"{self.people:,} people (seed {self.seed}). The saved fit was checked on all."
            )
        tables = {"Parameters": self.parameters, "Scores": self.scores}
        counts = dict.fromkeys(("ess_bulk", "ess_tail"), "{:.0f}".format)
        shown = [
            f"{title}\n{table.rename_axis(None).to_string(formatters=counts, float_format='%.3f')}"
            for title, table in tables.items()
        ]
        lines = [basis]
        for name, passed in self.verdicts.items():
            if self.verdicts["sampler"] or name in ("sampler", "saved fit"):
                lines.append(f"{'PASS' if passed else 'FAIL'}  {name}: {_MEANINGS[name][not passed]}")
            else:
                lines.append(f"OPEN  {name}: No verdict until NUTS has mixed.")
            lines += [_line(check) for _, check in self.checks[self.checks["verdict"] == name].iterrows()]
        return "\n\n".join([*shown, "\n".join(lines), f"The fit {'PASSED' if self.passed else 'FAILED'} validation."])


def judge(
    parameters: pd.DataFrame,
    scores: pd.DataFrame,
    nuts: Fit,
    step: pd.DataFrame | None = None,
    encoder: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """A row for each check. `step` and `encoder` are the saved fit's own errors, where NUTS saw a subsample."""
    error, ratio = parameters["error"], parameters["sd_ratio"]
    rows = [
        ("sampler", "largest R-hat", parameters["r_hat"].max(), -np.inf, MAX_R_HAT),
        (
            "sampler",
            "least effective sample size",
            parameters[["ess_bulk", "ess_tail"]].min(axis=None),
            MIN_ESS,
            np.inf,
        ),
        ("sampler", "share of transitions that diverged", _divergent_share(nuts), -np.inf, MAX_DIVERGENT),
        ("means", "largest error, in posterior SDs", error.abs().max(), -np.inf, 0.4),
        ("means", "rms error, in posterior SDs", _rms(error), -np.inf, 0.2),
        ("uncertainty", "median ratio of SDs", ratio.median(), 0.85, 1.15),
        ("uncertainty", "least ratio of SDs", ratio.min(), 0.7, np.inf),
        ("uncertainty", "greatest ratio of SDs", ratio.max(), -np.inf, 1.3),
        ("scores", "RMSE of mastery, by the default method", _rms(scores["rmse"]), -np.inf, 0.012),
        ("scores", "RMSE of mastery, amortized", _rms(scores["amortized_rmse"]), -np.inf, 0.02),
        ("scores", "share of classes that agree", scores["class_agreement"].mean(), 0.97, np.inf),
    ]
    if step is not None and encoder is not None:
        rows += [
            ("saved fit", "rms move on a further full-data fit, in SEs", _rms(step["error"]), -np.inf, 1.0),
            ("saved fit", "median ratio of SDs to that fit's", step["sd_ratio"].median(), 0.85, 1.15),
            ("saved fit", "RMSE of the encoder against many particles", _rms(encoder["amortized_rmse"]), -np.inf, 0.02),
        ]
    checks = pd.DataFrame(rows, columns=["verdict", "measure", "value", "least", "most"])
    return checks.assign(passed=checks["value"].between(checks["least"], checks["most"]))


def _divergent_share(nuts: Fit) -> float:
    chains = nuts._contents.calibration.chains
    assert chains is not None and chains.diverging is not None  # noqa: PT018
    return float(chains.diverging.double().mean())


def _rms(values: pd.Series) -> float:
    return float(np.sqrt(np.square(values.to_numpy()).mean()))


def _line(check: pd.Series) -> str:
    bounds = (("at least", check["least"]), ("at most", check["most"]))
    bar = " and ".join(f"{word} {bound:g}" for word, bound in bounds if np.isfinite(bound))
    return f"        {check['measure']}: {check['value']:.4g} ({bar}){'' if check['passed'] else '  <-- missed'}"
