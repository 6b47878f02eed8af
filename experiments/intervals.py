"""How often intervals hold the truth, over simulations.

    python experiments/intervals.py [--only cohorts_uniform free-pinc_20000 ...] [--replications 30]

Each replication is kept under experiments/results/, so an interrupted run resumes. Delete that folder after
changing the library.
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from common import MODELS, kept, report, rms, timed
from designs import Bank, Form, masteries
from scipy import stats

import pincvi
from pincvi.calibration.model import as_model
from pincvi.calibration.simulation import paper_q

PAPER = Form(paper_q(), pd.DataFrame(0.1, paper_q().index, ["slip", "guess"]))
HIGHER_ORDER = {"slope": np.full(5, 1.5), "intercept": np.linspace(-1, 1, 5)}
CORRELATED = {"location": np.linspace(-0.4, 0.4, 5), "scale": np.ones(5), "correlation": np.full(10, 0.5)}
TRUTHS = {"ho-pinc": HIGHER_ORDER, "corr-pinc": CORRELATED, "free-pinc": {"a": np.ones(5), "b": np.ones(5)}}


def unscored() -> AbstractContextManager:
    """Fits get next to no training of their scorer, which comes last and leaves the posterior alone."""
    idle = {"train_proposal": lambda *_: None, "distil": lambda *_: None, "thinned_shape": lambda *_: None}
    bars = {"POOR_RMSE": np.inf, "REFINED_RMSE": np.inf, "_PROBE": 64, "_SHORT_PROBE": 64}
    return mock.patch.multiple("pincvi.scoring.building", scoring_draws=lambda _, centre, *__: centre, **idle, **bars)


def rows(of: str, errors: object, sds: object, covered: object = None) -> pd.DataFrame:
    errors, sds = np.ravel(errors), np.ravel(sds)
    covered = np.abs(errors) < stats.norm.ppf(0.975) * sds if covered is None else np.ravel(covered)
    return pd.DataFrame({"of": of, "error": errors, "z": errors / sds, "covered": covered})


def item_rows(items: pd.DataFrame, truth: pd.DataFrame, bounds: pd.DataFrame | None = None) -> list[pd.DataFrame]:
    return [
        rows(
            name,
            items[name] - true,
            items[f"{name}_sd"],
            None if bounds is None else true.between(bounds[f"{name}_lower"], bounds[f"{name}_upper"]),
        )
        for name, true in truth.items()
    ]


def fit_rows(fit: pincvi.Fit, truth: pd.DataFrame, population: dict[str, np.ndarray]) -> pd.DataFrame:
    tables = item_rows(fit.items, truth, fit.item_intervals())
    for name, true in population.items():
        found = fit.parameters[fit.parameters.index.str.startswith(f"{name}[")]
        tables.append(rows(name, found["mean"] - true, found["sd"]))
    return pd.concat(tables).assign(converged=fit.converged)


def form(name: str, people: int, seed: int, *, prior: str = "auto", alike: bool = True) -> pd.DataFrame:
    """On the paper's Q-matrix. Items that are `alike` have slip = guess = 0.1, and others have from 0.05 to 0.25."""
    test, population = (
        PAPER if alike else Form(PAPER.q, Form.draw(30, 5, seed).truth.set_axis(PAPER.q.index)),
        TRUTHS.get(name),
    )
    model = pincvi.Model(population=as_model(name).population, item_prior=prior)
    fit = pincvi.fit(test.sit(name, people, 1000 + seed, population), test.q, model=model, seed=seed)
    return fit_rows(fit, test.truth, population or {})


def cohorts(prior: str, seed: int) -> pd.DataFrame:
    """Five of 3,000 people. Each is abler than the last, and keeps half of its 24 items."""
    bank, fit, tables = Form.draw(72, 3, seed), None, []
    model = pincvi.Model(population=pincvi.IndependentBeta(), item_prior=prior)
    for year in range(5):
        test, a = bank[np.isin(np.arange(72) // 3 % 6, [year, year + 1])], 1 + 0.15 * year
        responses = test.sit("free-pinc", 3000, 1000 + 5 * seed + year, {"a": np.full(3, a), "b": np.ones(3)})
        fit = pincvi.fit(responses, test.q, model=model, anchors=fit, cohort=f"year {year}", seed=seed)
        if year:
            growth, new = fit.growth.loc["year 0", "mastery"], ~test.q.index.isin(fit.drift.index)
            found = item_rows(fit.items[new], test.truth[new], fit.item_intervals()[new])
            found.append(rows("growth since the first", growth["change"] - (a / (a + 1) - 0.5), growth["se"]))
            tables.append(pd.concat(found).assign(converged=fit.converged))
    return pd.concat(tables)


def pretest(name: str, seed: int) -> pd.DataFrame:
    """Ten new items, beside the paper's as calibrated on 5,000 people, are taken by 5,000 who are abler."""
    new = Form(PAPER.q[::3].rename("new_{}".format), PAPER.truth[::3].rename("new_{}".format) + 0.1)
    old = Form(PAPER.q, PAPER.truth + 0.1)
    fit = pincvi.fit(old.sit(name, 5000, 1000 + seed, TRUTHS.get(name)), old.q, model=name, seed=seed)
    both = Form(pd.concat([old.q, new.q]), pd.concat([old.truth, new.truth]))
    if name == "pinc":
        later = both.sit("free-pinc", 5000, 2000 + seed, {"a": np.full(5, 1.4), "b": np.ones(5)})
    else:
        later = both.sit(name, 5000, 2000 + seed, HIGHER_ORDER | {"intercept": HIGHER_ORDER["intercept"] - 0.45})
    return pd.concat(item_rows(pincvi.pretest(fit, later, new.q).items, new.truth)).assign(converged=fit.converged)


def bank(name: str, people: int, items: int, given: int, seed: int, *, prior: str = "auto") -> pd.DataFrame:
    """With five attributes. Scores are judged by their 90% intervals."""
    test, model = Bank.simulate(name, people, items, 5, given, 1000 + seed), as_model(name)
    model = pincvi.Model(population=model.population, item_prior=prior)
    fit = pincvi.fit(test.responses, test.q, model=model, seed=seed)
    scores, mastery = fit.score(test.responses), masteries(name, people, 5, 1000 + seed)
    lower, upper = scores.interval(0.9)
    scored = rows("mastery, 90%", scores.mean - mastery, scores.sd, (lower <= mastery) & (mastery <= upper))
    return pd.concat([fit_rows(fit, test.truth, TRUTHS.get(name, {})), scored.assign(converged=fit.converged)])


STUDIES: dict[str, Callable[[int], pd.DataFrame]] = {
    **{f"{name}_{people}": partial(form, name, people) for name in MODELS for people in (500, 10_000)},
    "free-pinc_20000": partial(form, "free-pinc", 20_000),
    **{
        f"{name}_{people}_{prior}{'_alike' * alike}": partial(form, name, people, prior=prior, alike=alike)
        for name, people in (("corr-pinc", 1000), ("ho-pinc", 500))
        for prior, alike in (("learned", False), ("learned", True), ("uniform", False))
    },
    **{f"cohorts_{prior}": partial(cohorts, prior) for prior in ("uniform", "learned")},
    **{f"pretest_{name}": partial(pretest, name) for name in MODELS},
    **{f"dozen_{prior}": partial(bank, "ho-pinc", 20_000, 600, 12, prior=prior) for prior in ("learned", "uniform")},
    **{f"long_{name}": partial(bank, name, 600, 1100, 1100) for name in MODELS},
}


def replication(study: str, seed: int) -> pd.DataFrame:
    def work() -> dict[str, np.ndarray]:
        with unscored():  # a bank's scorer needs none
            table, seconds = timed(STUDIES[study], seed)
        table = table.assign(seconds=seconds)
        return {name: column.to_numpy(str if name == "of" else float) for name, column in table.items()}

    return pd.DataFrame(kept(f"intervals_{study}_{seed}", work)).assign(seed=seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--replications", type=int, default=30)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the tables count the fits that did not converge
    for study in options.only:
        found = pd.concat(replication(study, seed) for seed in range(options.replications))
        found = pd.concat([found, found[found["of"] != "mastery, 90%"].assign(of="every parameter")])
        table = found.groupby("of", sort=False).agg(
            coverage=("covered", "mean"), bias=("error", "mean"), rmse=("error", rms), rms_z=("z", rms)
        )
        # A replication's parameters err together, so the standard error comes from whole replications.
        table.insert(1, "se", found.groupby(["of", "seed"])["covered"].mean().groupby("of").sem())
        runs = found.groupby("seed").agg(converged=("converged", "min"), seconds=("seconds", "first"))
        title = (
            f"{study}: {runs['converged'].sum():.0f} of {len(runs)} converged, in {runs['seconds'].mean():.1f} s each"
        )
        report(title, table.reset_index(), 3)


if __name__ == "__main__":
    main()
