"""What a Q-matrix leaves hard or impossible to measure, whatever the responses."""

from collections import defaultdict

import numpy as np

from pincvi.data.names import listing
from pincvi.data.q.matrix import QMatrix

_MIN_ITEMS = 3


def q_weaknesses(q: QMatrix) -> dict[str, str]:
    """Findings, by kind."""
    attributes, needs, found = np.array(q.attributes), q.needs.astype(bool), {}
    alike = defaultdict(list)
    for name, column in zip(q.attributes, needs.T, strict=True):
        alike[column.tobytes()].append(name)
    if twins := [listing(group) for group in alike.values() if len(group) > 1]:
        found["duplicate attributes"] = (
            f"The same items need the attributes {'; and '.join(twins)}, so no answers can tell them apart. Merge "
            "them, or add items that need only one."
        )
    if (few := needs.sum(0) < _MIN_ITEMS).any():
        found["few items"] = (
            f"Fewer than {_MIN_ITEMS} items need attribute {listing(attributes[few])}, which leaves their slip and "
            "guess unidentified. Add items."
        )
    if (shared := ~needs[needs.sum(1) == 1].any(0)).any():
        found["no item of its own"] = (
            f"No item needs attribute {listing(attributes[shared])} alone, so some profiles that differ in it answer "
            "alike. Add such an item."
        )
    return found
