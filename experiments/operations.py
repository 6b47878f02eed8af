"""Revisions, the batch monitor, and whether a right answer can lower a score.

python experiments/operations.py [--only monotonicity monitor real rekey] [--patterns 20000] [--replications 20]
"""

import argparse
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from common import MODELS, RESULTS, real_data, report, rms
from designs import item_errors

import pincvi
from pincvi.calibration.simulation import paper_q

FALL = 0.005
SIZES = (100, 500, 2000)


def saved(name: str, work: Callable[[], pincvi.Fit]) -> pincvi.Fit:
    if not (path := RESULTS / f"operations_{name}.pincvi").exists():
        RESULTS.mkdir(exist_ok=True)
        work().save(path)
    return pincvi.load(path)


def simulated(model: str, people: int, seed: int, q: pd.DataFrame | None = None, **options: object) -> pd.DataFrame:
    return pincvi.simulate(paper_q() if q is None else q, model=model, n=people, seed=seed, **options).responses


def paper_fit(model: str) -> pincvi.Fit:
    return saved(model, lambda: pincvi.fit(simulated(model, 20_000, 0), paper_q(), model=model))


def real_fit(name: str, model: str) -> pincvi.Fit:
    return saved(f"{name}_{model}", lambda: pincvi.fit(*real_data(name), model=model))


def flips(fit: pincvi.Fit, patterns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Patterns, the same with one wrong answer made right, and the attributes that it needs.

    Half follow the model, and half are random at a random share right. Half of each lack a fifth of their answers.
    """
    rng, items = np.random.default_rng(0), {name: fit.items[name] for name in ("slip", "guess")}
    rows = simulated(fit.model, patterns, 1, fit.q, population=fit.population, **items).to_numpy(float, copy=True)
    rows[::2] = (rng.random(rows.shape) < rng.random((patterns, 1)))[::2]
    rows[(rng.random(rows.shape) < 0.2) & (rng.random((patterns, 1)) < 0.5)] = np.nan
    rows = rows[(rows == 0).any(1)]
    item, better = ((rows == 0) * rng.random(rows.shape)).argmax(1), rows.copy()
    better[np.arange(len(rows)), item] = 1
    return rows, better, fit.q.to_numpy(bool)[item]


def monotonicity(options: argparse.Namespace) -> None:
    fits = {f"paper, {model}": paper_fit(model) for model in ("pinc", "ho-pinc", "dina")}
    fits |= {f"ECPE, {model}": real_fit("ecpe", model) for model in ("pinc", "free-pinc", "corr-pinc")}
    fits["fraction, ho-pinc"] = real_fit("fraction", "ho-pinc")
    rows = []
    for name, fit in fits.items():
        fit = fit.with_classes(require_answer=False, report_all=True).with_coding(blank="not_administered")
        *pair, needed = flips(fit, options.patterns)
        row, lowered = {"fit": name, "flips": len(needed), "attributes": needed.sum()}, {}
        for method in ("exact", "auto", "refined", "amortized"):
            before, after = (fit.score(each, method=method, monitor=False) for each in pair)
            lowered[method] = (after.classify() < before.classify()).to_numpy() & needed
            row[f"{method} falls"] = ((after.mean - before.mean < -FALL).to_numpy() & needed).sum()
            row[f"{method} classes"] = lowered[method].sum()
        rows.append(row | {"added by auto": (lowered["auto"] & ~lowered["exact"]).sum()})
    report(
        f"One wrong answer made right: required attributes that fall by over {FALL}, or in class", pd.DataFrame(rows)
    )


def flagged(fit: pincvi.Fit, responses: pd.DataFrame) -> set[str]:
    with warnings.catch_warnings(action="ignore", category=pincvi.BatchWarning):
        return set(fit.score(responses, method="amortized").departures.index)


def faults(batch: pd.DataFrame, rng: np.random.Generator) -> Iterator[tuple[str, pd.DataFrame, set[str]]]:
    """Each with the items to blame. The wrong key is one of three distractors."""
    batch, shares = batch.astype(float), batch.mean().astype(float)
    apart = np.argwhere(np.abs(shares.to_numpy()[:, None] - shares.to_numpy()) > 0.2)
    first, second = batch.columns[rng.choice(apart)]
    yield "swap", batch.rename(columns={first: second, second: first}), {first, second}
    yield "shift", batch.set_axis(np.roll(batch.columns, 1), axis=1), set()
    item, lots = rng.choice(batch.columns), rng.random(len(batch))
    yield "wrong key", batch.assign(**{item: (1 - batch[item]) * (lots < 1 / 3)}), {item}
    yield "leak", batch.assign(**{item: batch[item] + (1 - batch[item]) * (lots < 0.3)}), {item}


def rates(fit: pincvi.Fit, batches: Iterator[pd.DataFrame]) -> dict[str, float]:
    """The share of batches flagged. One with a fault counts if the flags include the items to blame."""
    rng, rows = np.random.default_rng(0), []
    for batch in batches:
        row = {"clean": bool(flagged(fit, batch))}
        for name, faulty, blamed in faults(batch, rng):
            row[name] = bool(found := flagged(fit, faulty)) and blamed <= found
        rows.append(row)
    return {"batches": len(rows), **pd.DataFrame(rows).mean()}


def monitor(options: argparse.Namespace) -> None:
    rows, count = [], 5 * options.replications
    for model in ("pinc", "ho-pinc", "corr-pinc", "dina"):
        fit = paper_fit(model)
        for size in SIZES:
            row = rates(fit, (simulated(model, size, 1 + seed) for seed in range(count)))
            rng, alarms = np.random.default_rng(size), []
            for seed in range(count):  # the top or bottom third, by a noisy measure of ability
                cohort = pincvi.simulate(paper_q(), model=model, n=3 * size, seed=1000 + seed)
                ability = cohort.mastery.mean(axis=1)
                order = ((-1) ** seed * ability + rng.normal(0, ability.std(), 3 * size)).argsort()
                alarms.append(bool(flagged(fit, cohort.responses.iloc[order[:size]])))
            rows.append({"model": model, "people": size, "selected": np.mean(alarms)} | row)
    report("Simulated batches flagged", pd.DataFrame(rows))


def real(options: argparse.Namespace) -> None:
    """A model of half the people, on batches drawn from the other half."""
    rows = []
    for name, size in (("ecpe", 1000), ("fraction", 200), ("timss03_g8", 300), ("sim_dtmr", 400)):
        responses, q = real_data(name)
        for model in ("pinc", "ho-pinc"):
            fit = saved(f"{name}_half_{model}", lambda: pincvi.fit(responses[::2], q, model=model))  # noqa: B023
            batches = (responses[1::2].sample(size, random_state=seed) for seed in range(options.replications))
            rows.append({"data": name, "model": model, "people": size} | rates(fit, batches))
    report("Real batches flagged", pd.DataFrame(rows))


def rekey(options: argparse.Namespace) -> None:
    """Each replication fits 5,000 people with one item's marks reversed, and then calibrates that item anew."""
    q, rows = paper_q(), []
    for model in MODELS:
        z = []
        for seed in range(options.replications):
            responses, item = simulated(model, 5000, seed, slip=0.2, guess=0.2), q.index[7 * seed % len(q)]
            old = pincvi.fit(responses.eval(f"{item} = 1 - {item}"), q, model=model, seed=seed)
            z += [*item_errors(pincvi.revise(old, responses, recalibrate=item).items.loc[[item]], 0.2).ravel()]
        rows.append({"model": model, "rms error, in SDs": rms(z), "within 1.96 SD": np.mean(np.abs(z) < 1.96)})
    report("Items calibrated beside frozen ones", pd.DataFrame(rows))


STUDIES = {study.__name__: study for study in (monotonicity, monitor, real, rekey)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--patterns", type=int, default=20_000)
    parser.add_argument("--replications", type=int, default=20)
    options = parser.parse_args()
    for name in options.only:
        STUDIES[name](options)


if __name__ == "__main__":
    main()
