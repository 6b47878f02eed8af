"""Answers written as a string, a character for each item, in one column of a table."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pincvi.data.cells import show
from pincvi.data.formats.opened import Opened, numbers, text_frame
from pincvi.errors import InputError


def spread(table: Opened, name: str, items: int) -> Opened:
    """The table with the strings in column `name` cut into a column for each item."""
    column = table.require([name])[name]
    others = [each for each in range(len(table.names)) if each != column]

    def batches() -> Iterator[pd.DataFrame]:
        done = 0
        for batch in table.batches():
            given = batch[column].astype("string").fillna("")
            strings = pa.array(given.where(given.str.len() == items, given.str.strip()).tolist(), pa.string())
            if (wrong := ~np.isin(pc.utf8_length(strings).to_numpy(), (0, items))).any():
                raise InputError(
                    f"{table.where}: data row {done + wrong.argmax() + 1} has the answers "
                    f"{show(given.iloc[wrong.argmax()])}, which are not {items}. Store them as text, with a character "
                    "for every item."
                )
            cut = text_frame(pc.utf8_slice_codeunits(strings, place, place + 1) for place in range(items))
            yield pd.concat([batch[others], cut.set_axis(batch.index)], axis=1, ignore_index=True)
            done += len(batch)

    names = [*(table.names[each] for each in others), *(f"{name}[{number}]" for number in numbers(items))]
    kind = f"{table.kind}; the answers are strings in column {name!r}"
    return replace(
        table, kind=kind, names=names, batches=batches, positional=range(len(others), len(names)), placed=True
    )
