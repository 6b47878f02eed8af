"""The paper's study of ECPE (Tables 4 and 5, Figures 4 and 5), by NUTS and by SVI.

    python experiments/paper_ecpe.py

Each fit is kept under experiments/results/, so an interrupted run resumes. Delete that folder after changing the
library. The figures go to docs/figures/. Where PINCVI_DATA is set, NUTS is also compared with the reference.
"""

import os

import numpy as np
import pandas as pd
from accuracy import parameter_errors
from common import RESULTS, ecpe_reference, kept, report, timed
from figures import COLOURS, panels, save
from paper_printed import INDICES, MASTERY, PROFILES
from scipy.special import expit

import pincvi

HALF = pincvi.Model(population=pincvi.IndependentBeta(a=0.5, b=0.5))
MODELS = {"pinc": "pinc", "pinc-half": HALF, "ho-pinc": "ho-pinc", "dina": "dina", "ho-dina": "ho-dina"}
FOLDS = 5


def fitted(name: str, method: str) -> tuple[pincvi.Fit, float]:
    path = RESULTS / f"ecpe_{method}_{name}.pincvi"

    def work() -> dict[str, np.ndarray]:
        fit, seconds = timed(pincvi.fit, *pincvi.datasets.ecpe(), model=MODELS[name], method=method)
        RESULTS.mkdir(exist_ok=True)
        fit.save(path)
        return {"seconds": np.array(seconds)}

    seconds = float(kept(path.stem, work)["seconds"])
    return pincvi.load(path), seconds


def mixing(name: str) -> dict[str, object]:
    fit, seconds = fitted(name, "nuts")
    table = fit.parameters
    row = {
        "model": name,
        "seconds": seconds,
        "draws a chain": fit.to_datatree()["posterior"].sizes["draw"],
        "R-hat": table["r_hat"].max(),
        "bulk ESS": table["ess_bulk"].min(),
        "tail ESS": table["ess_tail"].min(),
        "divergences": fit.divergences,
    }
    return row | (parameter_errors(table, ecpe_reference(name)[0]) if "PINCVI_DATA" in os.environ else {})


def table_4(method: str, responses: pd.DataFrame, folds: int | None) -> None:
    comparison = pincvi.compare({name: fitted(name, method)[0] for name in MODELS}, responses, folds=folds)
    ours = comparison.conditional[INDICES.columns]
    report(f"Table 4 by {method}", ours.join((ours - INDICES).add_suffix(" less paper")).reset_index(), 1)
    print(f"Items on which each has the least -2LCPO: {comparison.items.idxmin(axis=1).value_counts().to_dict()}")
    report(f"Marginal indices by {method}", comparison.to_frame().filter(regex="^(marginal|held)").reset_index(), 2)


def table_5(method: str, responses: pd.DataFrame) -> None:
    people = responses.loc[list(MASTERY)]
    mastery, profile = (
        fitted("ho-pinc", method)[0].score(people).mean,
        fitted("ho-dina", method)[0].score(people).profile,
    )
    columns = {
        "off the paper by": np.abs(mastery - np.array(list(MASTERY.values()))).max(axis=1),
        "ho-dina": profile.astype(str).agg("".join, axis=1),
        "paper": ["".join(map(str, each)) for each in PROFILES.values()],
    }
    report(f"Table 5 by {method}", mastery.assign(**columns).reset_index())


def figure_4() -> None:
    figure, axes = panels(1, 2, sharex=True)
    for axis, parameter in zip(axes, ("slip", "guess"), strict=True):
        for name, colour in zip(("ho-pinc", "ho-dina"), COLOURS, strict=True):
            nuts, svi = (fitted(name, method)[0].items[parameter] for method in ("nuts", "svi"))
            items = np.arange(1, len(nuts) + 1)
            axis.plot(items, nuts, "o", color=colour, markerfacecolor="none", markersize=8, label=f"{name}, NUTS")
            axis.plot(items, svi, ".", color=colour, label=f"{name}, SVI")
        axis.set(title=parameter, xlabel="item", ylim=(-0.02, 0.9))
    axes[0].legend(ncols=2)
    save(figure, "ecpe-items")


def figure_5(responses: pd.DataFrame) -> None:
    """HO-PINC's mastery, beside the chance of mastery that HO-DINA gives a person's θ."""
    mastery = fitted("ho-pinc", "nuts")[0].score(responses).mean
    chance = chance_of_mastery(fitted("ho-dina", "nuts")[0], responses)
    figure, axes = panels(1, 3, sharey=True)
    for axis, attribute in zip(axes, mastery, strict=True):
        order = mastery[attribute].to_numpy().argsort()
        for table, name, colour in ((chance, "ho-dina", COLOURS[1]), (mastery, "ho-pinc", COLOURS[0])):
            axis.plot(table[attribute].to_numpy()[order], ".", color=colour, markersize=2, label=name)
        axis.set(title=attribute, xlabel="examinees, in order of ho-pinc's estimate")
    axes[0].set_ylabel("probability of mastery")
    axes[0].legend(markerscale=5)
    save(figure, "ecpe-mastery")
    columns = {"ho-pinc variance": mastery.var(), "ho-dina variance": chance.var(), "Cor": mastery.corrwith(chance)}
    report("Figure 5", pd.DataFrame(columns).reset_index(), 3)


def chance_of_mastery(fit: pincvi.Fit, responses: pd.DataFrame) -> pd.DataFrame:
    """The posterior mean of logistic(slope × θ − intercept), at the posterior means of the parameters."""
    slope, intercept = fit.population["mean"].to_numpy().reshape(2, -1)
    theta = np.linspace(-6, 6, 241)
    chance = expit(np.outer(theta, slope) - intercept)
    profiles = np.indices(len(slope) * [2]).reshape(len(slope), -1).T
    prior = np.where(profiles[:, None], chance, 1 - chance).prod(-1) * np.exp(-(theta**2) / 2)
    right = np.where((profiles[:, None] >= fit.q.to_numpy()).all(-1), 1 - fit.items["slip"], fit.items["guess"])
    answers = responses.to_numpy()
    weights = np.exp(answers @ np.log(right).T + (1 - answers) @ np.log1p(-right).T) @ prior
    return pd.DataFrame(weights @ chance / weights.sum(1, keepdims=True), responses.index, fit.q.columns)


def main() -> None:
    responses = pincvi.datasets.ecpe().responses
    report("NUTS", pd.DataFrame(map(mixing, MODELS)), 3)
    for method, folds in (("nuts", None), ("svi", FOLDS)):
        table_4(method, responses, folds)
        table_5(method, responses)
    figure_4()
    figure_5(responses)


if __name__ == "__main__":
    main()
