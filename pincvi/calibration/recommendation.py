"""The model that a fit takes when none is named. docs/models.md gives the same advice."""

from typing import NamedTuple

from pincvi.calibration.model import Model
from pincvi.data.notes import LOG
from pincvi.data.q.matrix import QMatrix
from pincvi.inference.plan import learns_prior
from pincvi.models.populations.correlated import MAX_ATTRIBUTES, Correlated
from pincvi.models.populations.estimated_beta import EstimatedBeta


class Recommendation(NamedTuple):
    model: Model
    reason: str  # a whole sentence


def recommend(q: QMatrix, anchors: Model | None) -> Recommendation:
    """For a test of that shape, which may be linked to a fit of the model of the `anchors`. It logs the reason."""
    items, attributes = q.needs.shape
    if anchors is not None:
        model, why = anchors, "the anchors were fitted with it"
    elif attributes <= MAX_ATTRIBUTES and not learns_prior(items, attributes):
        model = Model(population=Correlated(), item_prior="learned")
        why = "it estimates how able these people are, and lets related skills inform each other"
    else:
        model = Model(population=EstimatedBeta(), item_prior="learned")
        many = f"{attributes} skills" if attributes > MAX_ATTRIBUTES else f"{items:,} items"
        why = f"it estimates how able these people are, and {many} are too many for corr-pinc"
    reason = f"No model was named, so this is {model.name}: {why}."
    LOG.info("%s", reason)
    return Recommendation(model, reason)
