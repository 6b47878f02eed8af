"""Weights, clusters, groups, linking, pretests and assessment on a bank: 1,200 items, 20,000 people, 40 answers each.

python experiments/banks.py [--models pinc ho-pinc dina] [--only weights linking ...] [--seed 0]
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from common import report, rms, timed
from designs import Bank, item_errors, masteries, sitting

import pincvi

PEOPLE, ITEMS, ATTRIBUTES, GIVEN = 20_000, 1200, 6, 40
FAULTS, DRIFT = 5, 0.3  # items whose guess rises, and by how much

Row = dict[str, object]


@dataclass
class Trial:
    model: str
    seed: int

    def __post_init__(self) -> None:
        self.bank = Bank.simulate(self.model, PEOPLE, ITEMS, ATTRIBUTES, GIVEN, self.seed)
        self.rng = np.random.default_rng([self.seed, 1])
        self.faulty = self.bank.q.index[self.rng.choice(ITEMS, FAULTS, replace=False)]

    @cached_property
    def plain(self) -> tuple[pincvi.Fit, float]:
        return self.fit(self.bank.responses)

    def fit(self, responses: pd.DataFrame, **options: object) -> tuple[pincvi.Fit, float]:
        return timed(pincvi.fit, responses, self.bank.q, model=self.model, progress=False, **options)

    def people(self, count: int = PEOPLE, abler: bool = False) -> np.ndarray:
        seed = int(self.rng.integers(2**31))
        if not abler:
            return masteries(self.model, count, ATTRIBUTES, seed)
        if self.model == "pinc":
            return masteries("free-pinc", count, ATTRIBUTES, seed, a=1.25, b=0.9)
        if self.model == "ho-pinc":
            return masteries(self.model, count, ATTRIBUTES, seed, intercept=np.linspace(-1.4, 0.6, ATTRIBUTES))
        pool = masteries(self.model, 4 * count, ATTRIBUTES, seed)
        return pool[self.rng.random(len(pool)) < 0.2 + 0.8 * pool.mean(1)][:count]

    def answers(self, mastery: np.ndarray, drift: float = 0) -> pd.DataFrame:
        truth = self.bank.truth.assign(guess=self.bank.truth["guess"] + drift * self.bank.q.index.isin(self.faulty))
        return sitting(self.bank.q, truth, mastery, GIVEN, self.rng)

    def summary(self, fit: pincvi.Fit, seconds: float) -> Row:
        errors = item_errors(fit.items, self.bank.truth)
        return {"seconds": seconds, "converged": fit.converged, "items, SD": rms(errors)}

    def blamed(self, items: pd.Index) -> Row:
        return {f"found of {FAULTS}": self.faulty.isin(items).sum(), "others": len(items.difference(self.faulty))}


def plain(trial: Trial) -> Row:
    return trial.summary(*trial.plain)


def weights(trial: Trial) -> Row:
    """Those whose mean mastery is over a half are four times as likely to be sampled."""
    pool = trial.people(4 * PEOPLE)
    chance = np.where(pool.mean(1) > 0.5, 1, 0.25)
    rows = np.flatnonzero(trial.rng.random(len(pool)) < chance)[:PEOPLE]
    responses = trial.answers(pool[rows])
    unweighted = trial.summary(*trial.fit(responses))["items, SD"]
    return trial.summary(*trial.fit(responses, weights=1 / chance[rows])) | {"unweighted": unweighted}


def clusters(trial: Trial) -> Row:
    """Each cluster is two copies of one person, so that SDs which ignore it are too small by √2."""
    half = trial.answers(trial.people(PEOPLE // 2))
    responses = pd.concat([half, half.assign(person=half["person"] + PEOPLE // 2)])
    return trial.summary(*trial.fit(responses, cluster=np.tile(np.arange(PEOPLE // 2), 2)))


def groups(trial: Trial) -> Row:
    first, second = trial.people(PEOPLE // 2), trial.people(PEOPLE // 2, abler=True)
    other = trial.answers(second, DRIFT)
    responses = pd.concat([trial.answers(first), other.assign(person=other["person"] + PEOPLE // 2)])
    fit, seconds = trial.fit(responses, group=np.repeat(["a", "b"], PEOPLE // 2))
    means, tests = fit.group_means.loc["b"], fit.functioning.loc["b"]
    truth = second.mean(0) - first.mean(0)
    gaps = {"true gap": truth.mean(), "estimated": means["difference"].mean(), "SE": means["difference_se"].mean()}
    return trial.summary(fit, seconds) | gaps | trial.blamed(tests.index[tests["adjusted_p"] < 0.05])


def linking(trial: Trial) -> Row:
    """An abler cohort, for whom every other item is an anchor."""
    later, truth = trial.people(abler=True), -trial.people(2**18).mean(0)
    release = trial.bank.q.index[1::2].difference(trial.faulty)
    fit, seconds = trial.fit(trial.answers(later, DRIFT), anchors=trial.plain[0], release=release)
    growth, drift = fit.growth.loc["1"].loc["mastery"], fit.drift
    return {
        "seconds": seconds,
        "new items, SD": rms(item_errors(fit.items.loc[release], trial.bank.truth.loc[release])),
        "true growth": (truth + later.mean(0)).mean(),
        "estimated": growth["change"].mean(),
        "SE": growth["se"].mean(),
        **trial.blamed(drift.index[~drift["held"]]),
    }


def assessment(trial: Trial) -> Row:
    found, seconds = timed(pincvi.assess, trial.plain[0], trial.bank.responses)
    return {
        "seconds": seconds,
        "pairs": len(found.pairs),
        "SRMSR": found.srmsr,
        "by chance": found.srmsr_by_chance,
        "people flagged": found.share_flagged,
        "totals' p": found.totals_p,
        "findings": ", ".join(found.findings),
    }


PARTS = {part.__name__: part for part in (plain, weights, clusters, groups, linking, assessment)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["pinc", "ho-pinc", "dina"])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "(?s).*(drifted and was calibrated anew|too weakly)")
    trials = [Trial(model, options.seed) for model in options.models]
    for name in options.only:
        report(name, pd.DataFrame([{"model": trial.model, **PARTS[name](trial)} for trial in trials]))


if __name__ == "__main__":
    main()
