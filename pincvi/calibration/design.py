"""What a saved model says of how its people were sampled, grouped and linked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pincvi.data.formats.memory import TableLike
from pincvi.data.responses.persons import Column, Persons
from pincvi.errors import InputError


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

    def counted(self, given: Mapping[str, Column | None], table: TableLike | None) -> Persons:
        """The `given` roles of any people. The fit's column of counts is used again if their table has it."""
        return Persons(given, table, self.columns.get("count"))

    def persons(self, given: Mapping[str, Column | None], table: TableLike | None) -> Persons:
        """Of the `given` roles, just those that the fit had. A column that it knew by name need not be given again."""
        sources = {role: self.columns.get(role) if source is None else source for role, source in given.items()}
        for role, source in sources.items():
            if (source is None) == (role in self.columns):
                remedy = "Give it again." if source is None else "Leave it out."
                raise InputError(
                    f"The model was fitted {'with' if source is None else 'without'} a {role} for each person. {remedy}"
                )
        return Persons(sources, table)
