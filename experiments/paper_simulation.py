"""The paper's simulation study by SVI (Tables 1 to 3, Figures 2 and 3), and NUTS on one condition of each model.

    python experiments/paper_simulation.py [--replications 30] [--nuts 7 30]

Each fit is kept under experiments/results/, so an interrupted run resumes. Delete that folder after changing the
library. The figures go to docs/figures/.
"""

import argparse

import numpy as np
import pandas as pd
from common import MODELS, report, rms
from figures import COLOURS, panels, save
from paper_design import CONDITIONS, NOISE, Condition
from paper_printed import RECOVERY


def stacked(condition: Condition, replications: int, method: str = "svi") -> dict[str, np.ndarray]:
    """Each estimate, with the replications on the first axis."""
    fits = [condition.estimates(replication, method) for replication in range(replications)]
    return {name: np.stack([fit[name] for fit in fits]) for name in fits[0]}


def correlations(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.array([np.corrcoef(*columns)[0, 1] for columns in zip(one.T, other.T, strict=True)])


def recovery(condition: Condition, scores: np.ndarray) -> pd.DataFrame:
    """A row for each attribute and θ. `scores` is (replication, person, quantity).

    The paper takes the RMSE over replications for each person, and correlates the truth with the estimate averaged
    over replications. A user has one replication, and gets the figures marked "single".
    """
    truth = condition.truth()
    squares = (scores - truth.to_numpy()) ** 2
    printed_rmse, printed_cor = RECOVERY[CONDITIONS.index(condition)]
    columns = {
        "quantity": truth.columns,
        "RMSE": np.sqrt(squares.mean(0)).mean(0),
        "paper RMSE": printed_rmse,
        "Cor": correlations(scores.mean(0), truth.to_numpy()),
        "paper Cor": printed_cor,
        "single RMSE": np.sqrt(squares.mean(1)).mean(0),
        "single Cor": np.mean([correlations(each, truth.to_numpy()) for each in scores], 0),
    }
    return pd.DataFrame(vars(condition) | columns)


def tables(cells: pd.DataFrame) -> None:
    cells = cells.assign(**{f"{name} off": cells[name] - cells[f"paper {name}"] for name in ("RMSE", "Cor")})
    theta, mastery = cells[cells["quantity"] == "theta"], cells[cells["quantity"] != "theta"]
    by_condition = mastery.drop(columns="quantity").groupby(["model", "quality", "people", "items"], sort=False)
    averages = by_condition.mean().reset_index()
    report("Tables 1 and 2, cell by cell", mastery, 3)
    report("Tables 1 and 2, averaged over attributes", averages, 3)
    report("Table 3", theta, 3)
    bars = [
        ("average", averages, "RMSE off", 0.02),
        ("average", averages, "Cor off", 0.03),
        ("cell", mastery, "RMSE off", 0.035),
        ("cell", mastery, "Cor off", 0.05),
        ("theta", theta, "RMSE off", 0.04),
    ]
    rows = [
        {"of": of, "measure": name, "bar": bar, "largest": off.max(), "misses": (off > bar).sum(), "out of": len(off)}
        for of, table, name, bar in bars
        for off in [table[name].abs()]
    ]
    report("Distance from the paper", pd.DataFrame(rows), 3)


def item_figure(model: str, results: dict[Condition, dict[str, np.ndarray]]) -> None:
    figure, axes = panels(2, 4, sharey=True)
    for axis, condition in zip(axes, (each for each in CONDITIONS if each.model == model), strict=True):
        for name, colour, marker in zip(("slip", "guess"), COLOURS, "os", strict=False):
            errors = np.sqrt(((results[condition][name] - NOISE[condition.quality]) ** 2).mean(0))
            axis.plot(np.arange(1, condition.items + 1), errors, marker, color=colour, markersize=4, label=name)
        axis.set_title(f"{condition.quality} quality, N = {condition.people:,}, {condition.items} items")
    axes[0].set_ylim(bottom=0)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.supxlabel("item")
    figure.supylabel(f"RMSE under {model}")
    save(figure, f"item-recovery-{model}")


def against_nuts(model: str, replications: int) -> dict[str, float]:
    condition = Condition(model, "high", 1000, 30)
    svi, nuts = (stacked(condition, replications, method) for method in ("svi", "nuts"))
    row = {"model": model, "replications": replications, "median least ESS": np.median(nuts["ess_bulk"].min(1))}
    for name in ("slip", "guess"):
        ours, theirs = (
            ((fit[f"{name}_lower"] <= NOISE["high"]) & (fit[f"{name}_upper"] >= NOISE["high"])).mean(1)
            for fit in (svi, nuts)
        )
        row |= {
            f"{name} coverage, SVI": ours.mean(),
            f"{name} coverage, NUTS": theirs.mean(),
            f"{name} coverage, SE of the difference": (ours - theirs).std(ddof=1) / replications**0.5,
            f"{name} means, rms z": rms((svi[name] - nuts[name]) / nuts[f"{name}_sd"]),
            f"{name} SDs, median ratio": np.median(svi[f"{name}_sd"] / nuts[f"{name}_sd"]),
        }
    row["mastery, RMSE between them"] = rms((svi["scores"] - nuts["scores"])[..., :5])
    for method, fit in (("SVI", svi), ("NUTS", nuts)):
        figures = recovery(condition, fit["scores"])[:5]
        row |= {f"mastery {name}, {method}": figures[name].mean() for name in ("RMSE", "Cor")}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replications", type=int, default=30)
    parser.add_argument("--nuts", type=int, nargs=2, default=[7, 30], help="replications of pinc and of ho-pinc")
    options = parser.parse_args()
    results = {condition: stacked(condition, options.replications) for condition in CONDITIONS}
    converged = np.concatenate([result["converged"] for result in results.values()])
    print(f"{converged.sum()} of {len(converged)} fits converged; all are counted.")
    tables(pd.concat(recovery(condition, result["scores"]) for condition, result in results.items()))
    for model in MODELS:
        item_figure(model, results)
    rows = pd.DataFrame(map(against_nuts, MODELS, options.nuts)).set_index("model")
    report("SVI against NUTS: high quality, N = 1,000, 30 items", rows.T.reset_index())


if __name__ == "__main__":
    main()
