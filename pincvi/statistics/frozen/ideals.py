"""What people's other answers say of the items being calibrated.

An item's chance is guess + (1 − slip − guess) ρ, where the *ideal* response ρ depends on mastery alone. That is linear
in ρ, so the posterior mean of ρ is all that the item's likelihood needs of a person.
"""

import torch
from torch import Tensor

from pincvi.data.signs import Signs, as_dense
from pincvi.inference.plan import is_form
from pincvi.statistics.expectations import Expectations

_AT_ONCE = 2048  # people
_MAX_CELLS = 2**23  # nodes × items, of the ideals held at once
_MIN_LOG = -50.0


def ideals(model: Expectations, signs: Signs, needs: Tensor) -> Tensor:
    """(person, item), for the items that `needs` (item, attribute) describes."""
    rule, rows = model.program.rule, []
    for start in range(0, signs.shape[0], _AT_ONCE):
        weights, log_mastery = _nodes(model, signs[start : start + _AT_ONCE])
        log_mastery, none = log_mastery.clamp(min=_MIN_LOG), weights.new_zeros(())
        parts = needs.split(max(_MAX_CELLS // log_mastery[..., 0].numel(), 1))
        rows.append(
            torch.cat([(weights[:, None] @ rule.probability(log_mastery, q, none, none))[:, 0] for q in parts], 1)
        )
    return torch.cat(rows).double()


def _nodes(model: Expectations, signs: Signs) -> tuple[Tensor, Tensor]:
    """Weights (person, node) and log mastery (person or 1, node, attribute)."""
    scorer, at = model.scorer, model.constrained[None]
    if is_form(model.program.items, model.program.attributes):
        return model.weighted(as_dense(signs))
    if scorer.points is None:
        return model.grid.table(at).posterior(scorer.take(signs)).weights.T.float(), model.grid.nodes(at)[0].float()
    mean = scorer.encoder.moments(scorer.take(signs))[0]  # messages treat a bank's attributes as independent
    return mean.new_ones(len(mean), 1), mean.log()[:, None]
