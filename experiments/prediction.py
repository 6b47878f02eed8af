"""How well a sparse bank predicts held-out answers under each item prior, on ASSISTments 2009.

python experiments/prediction.py
"""

import warnings

import numpy as np
import pandas as pd
from common import data_folder, report, timed
from scipy import stats

import pincvi


def chances(fit: pincvi.Fit, mastery: pd.DataFrame, pairs: pd.DataFrame) -> np.ndarray:
    """At the posterior means. Someone who gave no answer has the population's."""
    items, needs = fit.items.loc[pairs["item_id"]], fit.q.loc[pairs["item_id"]].to_numpy(bool)
    product = mastery.reindex(pairs["user_id"], fill_value=0.5).to_numpy().prod(1, where=needs)
    return (items["guess"] + (1 - items["slip"] - items["guess"]) * product).to_numpy()


def main() -> None:
    warnings.simplefilter("ignore")  # thousands of items have one taker or none
    folder, rows = data_folder() / "assistments09", []
    pairs = pd.read_csv(folder / "valid.csv", dtype={"user_id": str, "item_id": str})
    right = pairs["score"].to_numpy() == 1
    for prior in ("uniform", "learned"):
        model = pincvi.Model(population=pincvi.IndependentBeta(), item_prior=prior)
        fit, seconds = timed(pincvi.fit, folder / "train.csv", folder / "item.csv", model=model)
        chance = chances(fit, fit.score(folder / "train.csv", monitor=False).mean, pairs)
        area = stats.mannwhitneyu(chance[right], chance[~right]).statistic / (right.sum() * (~right).sum())
        loss = -np.log(np.where(right, chance, 1 - chance)).mean()
        rows.append({"prior": prior, "seconds": seconds, "converged": fit.converged, "AUC": area, "log loss": loss})
    report("pinc on valid.csv", pd.DataFrame(rows), 3)


if __name__ == "__main__":
    main()
