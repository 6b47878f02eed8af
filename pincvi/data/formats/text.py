"""Delimited text files."""

import csv
import io
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from pincvi.data.cells import show
from pincvi.data.formats import streams
from pincvi.data.formats.header import TOP_ROWS, Clues, find_header
from pincvi.data.formats.opened import Opened, from_rows, numbers, text_frame
from pincvi.data.source import Source
from pincvi.data.vocabulary import is_note
from pincvi.errors import InputError

# In order of precedence: a comma may be a decimal mark, and a space may follow any of the others.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_LONGEST_LINE = 2**23  # characters
_BLOCK, _GLIMPSE = 2**23, 2**16
_MAX_QUOTED_LINES = 100
_CELL_LIMIT = threading.Lock()
_UNEVEN_SPACES = (b"  ", b"\t", b" \n", b"\n ")


def open_delimited(path: Path, source: Source, clues: Clues) -> Opened:
    streams.require_text(path, source.encoding)
    with streams.decoded(path, source.encoding) as text:
        lines = list(itertools.islice(_lines(text), TOP_ROWS))
    if any(len(line) >= _LONGEST_LINE - 1 for line in lines):
        raise InputError(f"{path} has a line of over {_LONGEST_LINE:,} characters, which is the limit. Shorten it.")
    readings = {separator: _top_rows(lines, separator) for separator in _SEPARATORS}
    separator = max(readings, key=lambda each: _merit([row for _, row in readings[each]], clues))
    rows = [row for _, row in readings[separator]]
    ends = [0, *(line for line, _ in readings[separator])]
    first, headed = find_header(rows, [end + 1 for end in ends], clues, source.header, str(path))
    skipped = ends[first + headed]
    body = [row for row in rows[first + headed :] if any(row)]

    names, width = list(rows[first]), _usual_width(body)[0]
    while len(names) > (width or len(names)) and not names[-1]:
        names.pop()
    if headed and all(len(row) > len(names) for row in body) and any(row[len(names)] for row in body):
        names.insert(0, "")  # R's write.table gives its row names no cell in the header
    if not headed:
        names = numbers(len(names))
        if not any(row[-1] for row in body) and len(names) > 1 and separator != " ":
            names[-1] = ""  # a separator at the end of every line, or an item that nobody took

    def batches() -> Iterator[pd.DataFrame]:
        parsed = (
            _whole_rows(block, separator, names, str(path), line) for line, block in blocks(path, source, skipped)
        )
        with ThreadPoolExecutor(1) as helper:  # it reads the next block while this one is marked
            coming = helper.submit(next, parsed, None)
            while (frame := coming.result()) is not None:
                coming = helper.submit(next, parsed, None)
                if len(frame):
                    yield frame

    kind = f"text separated by {_SEPARATORS[separator]}, " + (
        f"with its header on line {skipped}" if headed else "with no header"
    )
    return Opened(str(path), kind, names, batches, () if headed else range(len(names)))


def blocks(path: Path, source: Source, skipped: int) -> Iterator[tuple[int, bytes]]:
    """Runs of whole rows in UTF-8, after `skipped` lines, each with the number of its first line."""
    with streams.decoded(path, source.encoding) as text:
        lines, number = _lines(text), skipped + 1
        sizes = itertools.chain(2 * [_GLIMPSE], itertools.repeat(_BLOCK))  # so that a look at the first rows is cheap
        block = "".join(itertools.islice(lines, skipped, skipped + 1))
        while block := block + text.read(min(next(sizes), _BLOCK)) + text.readline(_LONGEST_LINE):
            for _ in range(_MAX_QUOTED_LINES):
                if not ('"' in block and block.count('"') % 2 and (more := text.readline(_LONGEST_LINE))):
                    break
                block += more
            yield number, (encoded := block.encode())
            number, block = number + int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n"))), ""


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    yield text.readline(_LONGEST_LINE).removeprefix("\ufeff")
    yield from iter(lambda: text.readline(_LONGEST_LINE), "")


def _rows(lines: Iterable[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each with the number of its last line."""
    if separator == " ":
        lines = (line.expandtabs(1).strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with _CELL_LIMIT:  # the module's limit on a cell, which an essay may pass, is global
        usual = csv.field_size_limit(2**31 - 1)
        try:
            return [(reader.line_num, row) for row in reader]
        finally:
            csv.field_size_limit(usual)


def _top_rows(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    return [(line, [cell.strip() for cell in row]) for line, row in _rows(lines, separator)]


def _merit(rows: list[list[str]], clues: Clues) -> tuple[int, int, int]:
    """Of a separator: how many known names it finds in one row, how many rows it splits alike, and into values."""
    width, alike = _usual_width([row for row in rows if any(row)])
    body = list(map(clues.is_body, rows))
    named = max((clues.count(row) for row, answers in zip(rows, body, strict=True) if not answers), default=0)
    return named * (named > 1), alike * (width > 1), sum(body) * (width > 1)


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest count of cells, the later one in a tie, and how many rows have it."""
    return next(iter(Counter(map(len, reversed(rows))).most_common(1)), (0, 0))


def _whole_rows(block: bytes, separator: str, names: list[str], where: str, line: int) -> pd.DataFrame:
    """Between two stray quotes, such as ditto marks, rows would vanish into one cell."""
    frame = _parse(block, separator, names, where, line)
    if b'"' in block and len(frame) < block.count(b"\n"):
        for _, column in frame.items():
            broken = column[column.str.contains("\n", regex=False)].tolist()
            if swallowed := [cell for cell in broken if cell.count(separator) >= max(len(names) - 2, 1)]:
                raise InputError(
                    f"{where}: a quotation mark joins several rows into the one cell {show(swallowed[0])}. Remove it, "
                    "or close it."
                )
    return frame


def _parse(block: bytes, separator: str, names: list[str], where: str, line: int) -> pd.DataFrame:
    """Arrow takes a regular block, and Python's reader, which is far slower, one with rows of uneven length."""
    uneven = separator == " " and any(each in b"\n%b\n" % block for each in _UNEVEN_SPACES)
    if not uneven and not (b'"' in block and f'{separator} "'.encode() in block):
        columns = numbers(len(names))
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block),
                pyarrow.csv.ReadOptions(column_names=columns),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in block),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string()), check_utf8=False),
            )
            return text_frame(table.columns)
        except pa.ArrowInvalid:
            pass
    least = 1 + max((column for column, name in enumerate(names) if name), default=0)
    rows = []
    for number, row in _rows(io.StringIO(block.decode()), separator):
        if len(row) != len(names):
            if not "".join(row).strip():
                continue
            note = len(row) == 1 and is_note(row[0])  # it is judged with the other rows
            if (len(row) < least and not note) or "".join(row[len(names) :]).strip():
                raise InputError(
                    f"{where}: line {line + number - 1} ({separator.join(row)[:40]!r}) has {len(row)} cells, but the "
                    f"table has {least} columns. Give every row one cell for each column, and remove any notes below "
                    "the table."
                )
            row += len(names) * [""]
        rows.append(row)
    return from_rows(rows, len(names))
