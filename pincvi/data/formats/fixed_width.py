"""Fixed-width text, with a character for each answer."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pincvi.data.formats import streams
from pincvi.data.formats.header import Clues
from pincvi.data.formats.opened import Opened, numbers, text_frame
from pincvi.data.formats.text import blocks
from pincvi.data.source import Source, option
from pincvi.errors import InputError

FIXED = "fixed-width text"
_GLIMPSE = 1000  # lines
_MOSTLY = 0.8  # of the lines
_FILLER = "\0"  # stands for each further byte of a character
_END_OF_FILE = b"\x1a"  # as DOS programs write it
_SPAN = re.compile(r"\s*(\d{1,6})\s*(?:[-–:]\s*(\d{1,6})\s*)?")


def is_fixed(source: Source) -> bool:
    """Whether its `answers` are positions, and no column's name or number."""
    given = source.answers or ""
    return not given.isdigit() and all(map(_SPAN.fullmatch, given.split(",")))


def open_fixed(path: Path, source: Source, clues: Clues) -> Opened:
    answers = [place for part in str(source.answers).split(",") for place in _span(part)]
    fields = {str(name): _span(str(span)) for name, span in source.fields.items()}
    if source.id is not None and source.id not in fields:
        fields = {"id": _span(source.id), **fields}
    taken = [*answers, *(place for span in fields.values() for place in span)]
    if len(set(answers)) < len(answers) or set(answers) & set(taken[len(answers) :]):
        raise InputError(f"The positions of the answers, {source.answers}, overlap each other or a field. Mend them.")
    streams.require_text(path, source.encoding)
    spans = [*fields.values(), *(range(place, place + 1) for place in answers)]

    def batches() -> Iterator[pd.DataFrame]:
        ruler = None
        for first, block in blocks(path, source, int(bool(source.header))):
            if block.strip():
                given = pa.array(block.removesuffix(_END_OF_FILE).split(b"\n"), pa.string())
                ruler = ruler or _Ruler(given[:_GLIMPSE].to_pylist(), answers, taken, path, source, clues)
                lines, filled = ruler.in_step(given, first)
                cut = [pc.utf8_slice_codeunits(lines, span.start, span.stop) for span in spans]
                yield text_frame(pc.replace_substring(each, _FILLER, "") if filled else each for each in cut)

    names, kind = [*fields, *numbers(len(answers))], f"{FIXED}, with the answers at {source.answers}"
    return Opened(str(path), kind, names, batches, range(len(fields), len(names)), placed=True)


class _Ruler:
    """Learns from the first lines how long a line is and where it is blank, and holds every line to that."""

    def __init__(
        self, lines: list[str], answers: list[int], taken: list[int], path: Path, source: Source, clues: Clues
    ) -> None:
        self._path, self._notes, self._encoding = path, clues.notes, _byte_encoding(source.encoding)
        self._start, self._stop, self._end = min(answers), max(answers) + 1, max(taken) + 1
        lines = list(filter(str.strip, lines)) or [""]
        plain, filled = list(filter(str.isascii, lines)), list(map(self._filled, lines))
        if len(set(map(len, filled))) == 1 and (len(set(map(len, lines))) > 1 or len(lines[0]) < self._stop):
            plain = filled
        plain = plain if 2 * len(plain) > len(lines) else lines
        _check_edges(plain, answers, taken, path)
        self._length, alike = Counter(sorted(map(len, plain), reverse=True)).most_common(1)[0]
        self._regular = alike >= max(_MOSTLY * len(plain), 4) and self._length >= self._stop
        self._untrimmed = self._regular and any(len(line) == self._length and line[-1] == " " for line in plain)
        closed = np.median([len(line.rstrip()) for line in plain]) <= self._end
        self._longest = self._end if closed else self._length if self._regular else np.inf
        self._gap = self._start > 0 and _share_filled(plain, self._start - 1) <= 1 - _MOSTLY  # before the answers
        self._gap_is_free = self._gap and self._start - 1 not in taken
        self._by_bytes: bool | None = None  # until a line with a character beyond ASCII shows it
        self._said_short = False

    def in_step(self, lines: pa.Array, first: int) -> tuple[pa.Array, bool]:
        """The lines that hold someone, and whether they have fillers. `first` is the number of the first."""
        lines = self._counted_as_padded(lines, first)
        trimmed = pc.utf8_rtrim_whitespace(lines)
        length, held = _lengths(lines), _lengths(trimmed)
        short = (held > 0) & (length < (self._length if self._regular else self._stop))
        self._refuse(_flags(pc.match_substring(trimmed, "\t")), first, "holds a tab")
        self._refuse(held > self._longest, first, f"runs on past position {self._longest}")
        self._refuse(short[-1:], first + len(short) - 1, "is cut short, and the file ends there without a line break")
        moved = self._gap_is_free & _filled_at(lines, self._start - 1)
        self._refuse(short & (self._untrimmed | moved), first, "is shorter than the others")
        if short.any() and not self._said_short:
            self._said_short, say = True, self._notes.warn if self._regular else self._notes.tell
            say(
                f"{self._path}: line {first + short.argmax()} is the first to end early. What it lacks counts as "
                "blank; but if it has lost a character, its answers are out of place."
            )
        return lines.filter((held > 0) | (length >= self._end)), bool(self._by_bytes)

    def _counted_as_padded(self, lines: pa.Array, first: int) -> pa.Array:
        """Some programs pad a field to a count of bytes. Their lines get a filler for each further byte."""
        wide = ~_flags(pc.string_is_ascii(lines))
        if self._by_bytes is False or not wide.any():
            return lines
        own = lines.filter(wide)
        filled = pa.array(list(map(self._filled, own.to_pylist())), pa.string())
        if self._by_bytes is None:
            full = _lengths(own) >= (self._length if self._regular else self._stop)
            moved = self._gap & _filled_at(own, self._start - 1) & ~full
            unmoved = full | (self._gap & ~moved & _filled_at(own, self._start))
            # A line that is padded by characters, and trimmed of blank answers, may have the right bytes by chance.
            sure = self._regular and (self._untrimmed or len(own) > 1 or moved.any())
            if sure and not full.any() and (_lengths(filled) == self._length).all():
                self._notes.warn(f"{self._path} is padded by bytes, so positions count bytes and not characters.")
                self._by_bytes = True
            elif filled.equals(own) or (unmoved.any() and not moved.any()):
                self._by_bytes = False
            else:
                wide[wide] = ~unmoved & (_lengths(pc.utf8_rtrim_whitespace(filled)) > self._start)
                self._refuse(wide, first, "is short, and has characters that may have been counted as several")
        return pc.replace_with_mask(lines, pa.array(wide), filled) if self._by_bytes else lines

    def _filled(self, line: str) -> str:
        return "".join(each.ljust(len(each.encode(self._encoding)), _FILLER) for each in line)

    def _refuse(self, lines: NDArray[np.bool_], first: int, fault: str) -> None:
        if lines.any():
            raise InputError(
                f"{self._path}: line {first + lines.argmax()} {fault}, so its answers may be missing or out of place. "
                f"Line it up with the others, and fill it to position {max(self._length, self._end)} with spaces."
            )


def _byte_encoding(given: str | None) -> str:
    """No program pads UTF-16 by its bytes, but text that was padded in UTF-8 may have been converted to it."""
    return "utf-8" if given is None or codecs.lookup(given).name.startswith("utf") else given


def _check_edges(lines: list[str], answers: list[int], taken: list[int], path: Path) -> None:
    """Positions that are off by one leave a blank column at one end, and answers just beyond the other."""
    for edge, beyond in ((answers[0], answers[-1] + 1), (answers[-1], answers[0] - 1)):
        if not _share_filled(lines, edge) and _share_filled(lines, beyond) and beyond not in taken:
            raise InputError(
                f"{path}: position {edge + 1} of the answers is blank on every line, and position {beyond + 1}, just "
                "outside them, is not. Count characters from 1; or, if they are right, name that position as a field."
            )


def _share_filled(lines: list[str], place: int) -> float:
    return float(_filled_at(pa.array(lines), place).mean())


def _filled_at(lines: pa.Array, place: int) -> NDArray[np.bool_]:
    return _lengths(pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(lines, max(place, 0), place + 1))) > 0


def _lengths(lines: pa.Array) -> NDArray[np.int32]:
    return pc.utf8_length(lines).to_numpy()


def _flags(values: pa.Array) -> NDArray[np.bool_]:
    return values.to_numpy(zero_copy_only=False)


def _span(text: str) -> range:
    found = _SPAN.fullmatch(text)
    first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 0 < first <= last:
        raise InputError(
            f"{text!r} gives no positions in a fixed-width file, which {option('answers')} says this is. Count "
            "characters from 1, as in 12-23."
        )
    return range(first - 1, last)
