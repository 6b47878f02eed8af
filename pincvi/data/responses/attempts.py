"""Choosing one row for each person, where a wide table has one for each attempt."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pincvi.data.notes import Notes
from pincvi.data.responses.batch import Responses, joined

_PEOPLE = 2**16  # in a batch


def one_each(
    batches: Iterable[tuple[Responses, NDArray[np.bool_]]], which: str, where: str, notes: Notes
) -> Iterator[Responses]:
    """The "first" or "last" row that has an answer, as each batch's flags say.

    An attempt with none, such as one in progress, counts only if the person has no other. People come in order of
    first appearance.
    """
    if not (read := list(batches)):
        return
    everyone, answered = joined([batch for batch, _ in read]), np.concatenate([flags for _, flags in read])
    order = np.lexsort((np.arange(len(answered)) * (1 if which == "first" else -1), ~answered))
    chosen = order[np.unique(everyone.people.factorize()[0][order], return_index=True)[1]]
    everyone = replace(everyone, notes=list(read[-1][0].notes))
    if left_out := len(order) - len(chosen):
        notes.tell(f"{where}: {left_out:,} further attempts are left out. Each person's {which} with an answer counts.")
        everyone = replace(everyone, notes=[*everyone.notes, notes.said[-1]])
    yield from (everyone.rows(chosen[start : start + _PEOPLE]) for start in range(0, len(chosen), _PEOPLE))
