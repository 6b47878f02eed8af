"""What a saved model says of how its people were sampled, grouped and linked."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Design:
    columns: dict[str, str | None] = field(default_factory=dict)  # by role: the name, if it was given by one
    groups: Sequence[str] = ()  # in order of label
    sizes: Sequence[int] = ()
    reference: int = 0
    clusters: int = 0
    cohorts: Sequence[str] = ("1",)  # this one, then those that it is linked to, latest first

    @property
    def spare(self) -> tuple[str, ...]:
        """Names of columns that may stand beside the items."""
        return tuple(filter(None, self.columns.values()))


def label_order(label: str) -> str:
    """A key that puts 2 before 10."""
    return label.zfill(40) if label.isdigit() else label
