"""Each additive or saturated item beside the simpler rules."""

import numpy as np
import pandas as pd
import torch
from scipy import stats

from pincvi.data.q.matrix import QMatrix
from pincvi.data.signs import as_dense
from pincvi.diagnostics.assessment.examinees import Examinees, Posteriors
from pincvi.statistics import simpler_rules
from pincvi.statistics.expectations import Expectations

LEVEL = 0.05


def rule_tests(people: Examinees, found: Posteriors, model: Expectations, q: QMatrix) -> tuple[pd.DataFrame, pd.Series]:
    """By item and rule, the test of each that is simpler than the item's own. And by item, the simplest to pass."""
    program, items = model.program, simpler_rules.tested_items(model.program)
    loss = counts = np.empty((0, 1 + len(simpler_rules.RULES)))
    if len(items):
        with torch.inference_mode(False), torch.enable_grad():
            signs = torch.as_tensor(as_dense(people.responses.signs), device=items.device)
            given = model.constrained, found.corner_weights, signs, people.weights / found.design_effect
            tensors = simpler_rules.losses(program, *(each.clone() for each in given))
        loss, counts = (each.cpu().numpy() for each in tensors)
    own = (program.corners.share_item == items[:, None]).sum(1, keepdim=True).cpu().numpy() + 2
    columns = {"parameters": counts, "loss": loss, "p": stats.chi2.sf(2 * loss, (counts[:, :1] - counts).clip(1))}
    index = pd.MultiIndex.from_product([q.item_index()[items.tolist()], simpler_rules.RULES], names=["item", "rule"])
    table = pd.DataFrame({name: each[:, 1:].ravel() for name, each in columns.items()}, index)
    table = table[((counts[:, 1:] < own) & (people.takers[items, None] > 0).cpu().numpy()).ravel()]
    passed = table[table["p"] >= LEVEL].sort_values(["parameters", "loss"]).reset_index("rule")["rule"]
    return table, passed[~passed.index.duplicated()].rename("simpler_rule")
