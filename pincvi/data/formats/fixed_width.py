"""Answers written as a string, a character for each item: in a fixed-width file, or in one column of a table."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pincvi.data.cells import show
from pincvi.data.formats.opened import Opened, numbers, text_frame
from pincvi.data.formats.text import blocks
from pincvi.data.source import Source, option
from pincvi.errors import InputError

FIXED = "fixed-width text"
_GLIMPSE = 1000  # lines
_SPAN = re.compile(r"\s*(\d{1,6})\s*(?:[-–:]\s*(\d{1,6})\s*)?")


def is_fixed(source: Source) -> bool:
    """Whether its `answers` are positions, and no column's name or number."""
    given = source.answers or ""
    return not given.isdigit() and all(map(_SPAN.fullmatch, given.split(",")))


def open_fixed(path: Path, source: Source) -> Opened:
    answers = [place for part in str(source.answers).split(",") for place in _span(part)]
    fields = {str(name): _span(str(span)) for name, span in source.fields.items()}
    if source.id is not None and source.id not in fields:
        fields = {"id": _span(source.id), **fields}
    taken = [*answers, *(place for span in fields.values() for place in span)]
    if len(set(answers)) < len(answers) or set(answers) & set(taken[len(answers) :]):
        raise InputError(f"The positions of the answers, {source.answers}, overlap each other or a field. Mend them.")
    end = max(taken) + 1

    def batches() -> Iterator[pd.DataFrame]:
        closed = None  # whether the lines end where the last field does
        for line, block in blocks(path, source, int(bool(source.header))):
            given = pa.array(block.split(b"\n"), pa.string())
            lines = pc.utf8_rtrim_whitespace(given)
            lengths = pc.utf8_length(lines).to_numpy()
            if not lengths.any():
                continue
            if closed is None:
                closed = np.median(lengths[lengths > 0]) <= end
                _check_edges(lines[:_GLIMPSE].to_pylist(), answers, taken, path)
            shifted = pc.match_substring(lines, "\t").to_numpy(zero_copy_only=False) | (closed & (lengths > end))
            if shifted.any():
                raise InputError(
                    f"{path}: line {line + shifted.argmax()} holds a tab, or runs on past position {end}, so its "
                    "answers may be out of place. Line it up with the others, using spaces."
                )
            lines = lines.filter((lengths > 0) | (pc.utf8_length(given).to_numpy() >= end))
            spans = [*fields.values(), *(range(place, place + 1) for place in answers)]
            yield text_frame(pc.utf8_slice_codeunits(lines, span.start, span.stop) for span in spans)

    names, kind = [*fields, *numbers(len(answers))], f"{FIXED}, with the answers at {source.answers}"
    return Opened(str(path), kind, names, batches, range(len(fields), len(names)), placed=True)


def _check_edges(lines: list[str], answers: list[int], taken: list[int], path: Path) -> None:
    """Positions that are off by one leave a blank column at one end, and answers just beyond the other."""

    def filled(place: int) -> bool:
        return place >= 0 and any(line[place : place + 1].strip() for line in lines)

    for edge, beyond in ((answers[0], answers[-1] + 1), (answers[-1], answers[0] - 1)):
        if not filled(edge) and filled(beyond) and beyond not in taken:
            raise InputError(
                f"{path}: position {edge + 1} of the answers is blank on every line, and position {beyond + 1}, just "
                "outside them, is not. Count characters from 1; or, if they are right, name that position as a field."
            )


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


def _span(text: str) -> range:
    found = _SPAN.fullmatch(text)
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 0 < first <= last:
        raise InputError(
            f"{text!r} gives no positions in a fixed-width file, which {option('answers')} says this is. Count "
            "characters from 1, as in 12-23."
        )
    return range(first - 1, last)
