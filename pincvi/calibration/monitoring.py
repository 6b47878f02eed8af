"""What is wrong with a batch as a whole: items that depart from the model, and blanks that nobody has explained."""

import warnings
from collections.abc import Sequence

import pandas as pd
import torch

from pincvi.calibration.fitted import Fitted
from pincvi.data.responses.batch import Responses
from pincvi.data.signs import Signs
from pincvi.data.source import option
from pincvi.errors import BatchWarning, InputWarning
from pincvi.kernels.launching import without_compiling
from pincvi.numerics.precision import full_precision
from pincvi.statistics.monitor import MIN_PEOPLE, Departure, Selection

_MAX_NAMED = 8  # items in a warning


class BatchMonitor:
    """Watches one input, which may come in pieces. Departures are sought only if they are `wanted`."""

    def __init__(self, fit: Fitted, wanted: bool = True) -> None:
        self._fit, self._with_blanks = fit, 0
        self._sample = Selection(*fit._contents.q.needs.shape) if wanted else None
        self.departures: list[Departure] = []
        self.findings: dict[str, str] = {}  # by kind, once it has judged

    def add(self, responses: Responses) -> None:
        self._with_blanks += len(responses.with_blanks)
        if self._sample:  # a table of patterns is judged as the people that it stands for
            for repeated, _ in self._fit._contents.design.counted({}, None).attach([responses]):
                self.add_signs(repeated.observed)

    def add_signs(self, signs: Signs) -> None:
        """Answers to the model's items, as calibration counts them."""
        if self._sample:
            self._sample.add(signs)

    def judge(self) -> None:
        """Warns of what it finds."""
        if self._sample and self._sample.signs.shape[0] >= MIN_PEOPLE:
            with full_precision(), torch.inference_mode(), without_compiling(True):
                self.departures = self._fit._monitor(self._sample.signs)
        if self._with_blanks:
            self.findings["unexplained blanks"] = message = (
                f"There are blanks in {self._with_blanks:,} of the rows, and the model was not calibrated on blanks. "
                "They count as not administered, and a class that would differ if they were wrong is withheld. Say "
                f"what a blank means with {option('blank')}: omitted, or not-administered."
            )
            warnings.warn(message, InputWarning, stacklevel=2)
        if self.departures:
            self.findings["departures"] = message = _described(self.table())
            warnings.warn(message, BatchWarning, stacklevel=2)

    def table(self) -> pd.DataFrame:
        return departure_table(self.departures, self._fit._contents.q.items)


def departure_table(found: Sequence[Departure], items: Sequence[str]) -> pd.DataFrame:
    rows = [(items[each.item], each.kind, each.people, each.observed, each.expected) for each in found]
    return pd.DataFrame(rows, columns=["item", "kind", "people", "observed", "expected"]).set_index("item")


def _described(table: pd.DataFrame) -> str:
    def described(item: str, kind: str, observed: float, expected: float) -> str:
        if kind == "unrelated":
            return f"{item!r} ({observed:.0%} right, and the abler do little or no better)"
        return f"{item!r} ({observed:.0%} right, where {expected:.0%} is expected)"

    named = [described(*row) for row in table[["kind", "observed", "expected"]][:_MAX_NAMED].itertuples()]
    more = f", and {len(table) - _MAX_NAMED} more" * (len(table) > _MAX_NAMED)
    causes = "whether it has leaked" if list(table["kind"]) == ["easier"] else "the key"
    causes += ", and whether columns are swapped or shifted" * (len(table) > 1)
    causes += " or items have leaked" * (len(table) > 1 and "easier" in set(table["kind"]))
    return (
        f"The responses depart from the model on item {', '.join(named)}{more}. Before using these scores, check "
        f"{causes}."
    )
