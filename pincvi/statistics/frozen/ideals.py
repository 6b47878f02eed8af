"""What people's other answers say of the items being calibrated.

An item's chance is guess + (1 − slip − guess) ρ, where the *ideal* response ρ depends on mastery alone. That is linear
in ρ, so the posterior mean of ρ is all that the item's likelihood needs of a person.
"""

import torch
from torch import Tensor

from pincvi.data.signs import Signs
from pincvi.statistics.expectations import Expectations

_MAX_CELLS = 2**23  # nodes × items, of the ideals held at once
_MIN_LOG = -50.0


def ideals(model: Expectations, signs: Signs, needs: Tensor) -> Tensor:
    """(person, item), for the items that `needs` (item, attribute) describes."""
    rule, rows = model.program.rule, []
    for start in range(0, signs.shape[0], model.at_once):
        weights, log_mastery = model.weighted(signs[start : start + model.at_once])
        log_mastery, none = log_mastery.clamp(min=_MIN_LOG), weights.new_zeros(())
        parts = needs.split(max(_MAX_CELLS // log_mastery[..., 0].numel(), 1))
        rows.append(
            torch.cat([(weights[:, None] @ rule.probability(log_mastery, q, none, none))[:, 0] for q in parts], 1)
        )
    return torch.cat(rows).double()
