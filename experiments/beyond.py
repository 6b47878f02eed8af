"""corr-pinc, linking, groups and weights, against simulated truth and on real data.

    python experiments/beyond.py [--only recovery attributes ecpe fraction linking groups timss] [--replications 30]

The replications of `linking` and `groups` are kept under experiments/results/, so an interrupted run resumes.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from common import data_folder, kept, many_particle_means, real_data, report, rms, timed
from designs import item_errors, random_q
from scipy import stats

import pincvi
from pincvi.calibration.simulation import paper_q

PEOPLE, GROWTH, DRIFT = 20_000, 0.3, 0.1


def correlations(attributes: int) -> np.ndarray:
    """From 0.8 between neighbours down to 0.2 between the ends."""
    steps = np.abs(np.arange(attributes) - np.arange(attributes)[:, None])
    return np.where(steps, 0.8 - 0.6 * (steps - 1) / (attributes - 2), 1)


def simulated(q: pd.DataFrame, people: int, seed: int, location: float = 0.0, **options: object) -> pincvi.Simulation:
    population = {"location": location, "correlation": correlations(q.shape[1])}
    return pincvi.simulate(q, model="corr-pinc", n=people, population=population, seed=seed, **options)


def against_truth(model: str, simulation: pincvi.Simulation, q: pd.DataFrame) -> tuple[pincvi.Fit, dict[str, object]]:
    fit, seconds = timed(pincvi.fit, simulation.responses, q, model=model)
    some, first = simulation.responses[:PEOPLE], simulation.responses[:500]
    row = {"model": model, "seconds": seconds, "converged": fit.converged}
    row["mastery RMSE"] = rms(fit.score(some).mean - simulation.mastery[:PEOPLE])
    row["amortized"] = rms(fit.score(first, method="amortized").mean - many_particle_means(fit, first))
    if model == "corr-pinc":
        found = fit.population.query("parameter == 'correlation'")
        z = (found["mean"] - correlations(q.shape[1])[np.tril_indices(q.shape[1], -1)]) / found["sd"]
        row |= {"items rms z": rms(item_errors(fit.items, 0.1)), "correlations rms z": rms(z)}
        row |= {"largest z": z.abs().max(), "largest SE": found["sd"].max()}
    return fit, row


def recovery(_: int) -> None:
    simulation = simulated(paper_q(), PEOPLE, 0)
    fits, rows = zip(
        *(against_truth(model, simulation, paper_q()) for model in ("corr-pinc", "pinc", "ho-pinc")), strict=True
    )
    report("20,000 × 30, K = 5", pd.DataFrame(rows))
    values = fits[0].plausible_values(simulation.responses, count=1)
    tables = {
        "truth": simulation.mastery,
        "plausible values": values,
        "means": fits[0].score(simulation.responses).mean,
    }
    pairs = np.tril_indices(5, -1)
    rows = [
        {"of": name, "variance": each.var().mean(), "correlation": each.corr().to_numpy()[pairs].mean()}
        for name, each in tables.items()
    ]
    report("Mastery's variances and correlations, on average", pd.DataFrame(rows))


def attributes(_: int) -> None:
    """`pinc` is timed on its own data too, where it is quicker."""
    q = random_q(60, 15)
    simulation, own = simulated(q, 200_000, 0), pincvi.simulate(q, model="pinc", n=200_000)
    rows = [against_truth(model, simulation, q)[1] for model in ("corr-pinc", "pinc")]
    rows.append({"model": "pinc, on its own data", "seconds": timed(pincvi.fit, own.responses, q, model="pinc")[1]})
    report("200,000 × 60, K = 15", pd.DataFrame(rows))


def ecpe(_: int) -> None:
    responses, q = real_data("ecpe")
    for model in ("corr-pinc", "free-pinc"):
        fit, seconds = timed(pincvi.fit, responses, q, model=model)
        validation = pincvi.validate(fit, responses, chains=2, draws=400)
        report(f"ECPE, {model}, fitted in {seconds:.1f} s", validation.parameters[2 * len(q) :].reset_index(), 3)
        report("Against NUTS", validation.checks)


def fraction(_: int) -> None:
    responses, q = real_data("fraction")
    fits = [pincvi.fit(responses, q, model=model) for model in ("corr-pinc", "ho-pinc", "ho-dina")]
    report("fraction, five folds", pincvi.compare(fits, responses, folds=5, draws=2).held_out.reset_index())


def linked_pair(seed: int) -> dict[str, np.ndarray]:
    """The second test keeps the first 15 items. It is fitted twice: as it is, and with one anchor's guess raised."""
    old_q = paper_q()
    new_q = old_q.rename({item: f"new_{item}" for item in old_q.index[15:]})
    old = pincvi.fit(simulated(old_q, PEOPLE, 3 * seed + 1).responses, old_q, model="corr-pinc", seed=seed)
    sound = pincvi.fit(
        simulated(new_q, PEOPLE, 3 * seed + 2, GROWTH).responses, new_q, model="corr-pinc", anchors=old, seed=seed
    )
    growth = sound.growth.droplevel("since")
    results = {name: growth.loc[name].to_numpy() for name in ("location", "mastery")} | {
        "p": sound.drift["p"].to_numpy()
    }
    if seed < 5:
        item, guess = 3 * seed, np.full(30, 0.1)
        guess[item] += DRIFT
        responses = simulated(new_q, PEOPLE, 3 * seed + 3, GROWTH, guess=guess).responses
        drift = pincvi.fit(responses, new_q, model="corr-pinc", anchors=old, seed=seed).drift
        planted = drift.iloc[item]
        results["planted"] = np.array(
            [*planted[["guess_difference", "adjusted_p"]], drift["chi_square"].argmax() == item]
        )
    return results


def linking(replications: int) -> None:
    runs = [kept(f"linking_{seed}", partial(linked_pair, seed)) for seed in range(replications)]
    rows = []
    for name, truth in (("location", GROWTH), ("mastery", stats.norm.cdf(GROWTH / 2**0.5) - 0.5)):
        change, se = np.array([run[name] for run in runs]).T
        spread = np.sqrt(change.var(1, ddof=1).mean())
        rows.append({"of": name, "truth": truth, "mean": change.mean(), "spread": spread, "SE": rms(se)})
        rows[-1]["covered"] = np.mean(np.abs(change - truth) < 1.96 * se)
    report(f"Growth over {replications} pairs of cohorts", pd.DataFrame(rows))
    print(f"Without drift, {np.mean([run['p'] < 0.05 for run in runs]):.3f} of the p-values are below 0.05")
    planted = [run["planted"] for run in runs if "planted" in run]
    report(
        f"A drift of {DRIFT} in one guess", pd.DataFrame(planted, columns=["estimate", "adjusted p", "is the largest"])
    )


def sound_groups(seed: int) -> dict[str, np.ndarray]:
    """Two groups of 5,000 that differ in mastery alone, with unequal weights."""
    parts = [simulated(paper_q(), 5000, 2 * seed + group, GROWTH * group).responses for group in (0, 1)]
    design = {"group": np.repeat([0, 1], 5000), "weights": np.random.default_rng(seed).uniform(0.5, 2, 10_000)}
    fit = pincvi.fit(pd.concat(parts, ignore_index=True), paper_q(), model="corr-pinc", seed=seed, **design)
    means = fit.group_means.loc["1"]
    z = (means["difference"] - (stats.norm.cdf(GROWTH / 2**0.5) - 0.5)) / means["difference_se"]
    return {"p": fit.functioning["p"].to_numpy(), "z": z.to_numpy()}


def groups(replications: int) -> None:
    runs = [kept(f"groups_{seed}", partial(sound_groups, seed)) for seed in range(replications // 3)]
    print(f"With sound items, {np.mean([run['p'] < 0.05 for run in runs]):.3f} of the p-values are below 0.05")
    print(f"Differences between the groups are off by {rms([run['z'] for run in runs]):.2f} SE (rms)")


def timss(_: int) -> None:
    folder = data_folder() / "timss11_g4_aut"
    responses, design = folder / "responses.csv", {"persons": folder / "persons.csv", "group": "female"}
    weighted = design | {"weights": "TOTWGT"}
    for model, q in (("corr-pinc", "q_content.csv"), ("ho-pinc", "q.csv")):
        fit, seconds = timed(pincvi.fit, responses, folder / q, model=model, cluster="IDSCHOOL", **weighted)
        report(f"TIMSS, {model}, fitted in {seconds:.0f} s; converged: {fit.converged}", fit.group_means.reset_index())
        summary = pincvi.summarise(fit, responses, jackknife=("JKCZONE", "JKCREP"), **weighted)
        summary["by person"] = pincvi.summarise(fit, responses, **weighted)["sampling_se"]
        report("By the jackknife", summary.reset_index())
        female = pd.read_csv(design["persons"])["female"].to_numpy()
        lenient = fit.with_classes(require_answer=False, report_all=True)
        one, other = (lenient.score(responses, group=group).classify() for group in (female, 1 - female))
        print(f"{(fit.functioning['adjusted_p'] < 0.05).sum()} of {len(fit.q)} items function differently")
        print(f"Scored by group, {(one != other).mean(axis=None):.3f} of classes would change with the child's sex")


STUDIES = {study.__name__: study for study in (recovery, attributes, ecpe, fraction, linking, groups, timss)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=STUDIES)
    parser.add_argument("--replications", type=int, default=30)
    options = parser.parse_args()
    for name in options.only:
        STUDIES[name](options.replications)


if __name__ == "__main__":
    main()
