"""Finding the header among the first rows of a text file or a sheet."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median

from pincvi.data import cells
from pincvi.data.names import fold, in_order, listing, pattern
from pincvi.data.notes import Notes
from pincvi.data.vocabulary import is_caption
from pincvi.errors import InputError

TOP_ROWS = 64  # how far down it may be

Row = Sequence[str]


def _is_score(text: str) -> bool:
    return cells.SCORED(text) != cells.INVALID


@dataclass(frozen=True)
class Clues:
    """What the caller knows of a table before it is opened."""

    names: frozenset[str] = frozenset()  # folded: those that its header is likely to hold
    is_value: Callable[[str], bool] = _is_score  # whether a token belongs in its body
    codes: frozenset[str] = frozenset()  # tokens that have a declared meaning
    notes: Notes = field(default_factory=lambda: Notes(quiet=True))

    @classmethod
    def naming(cls, names: Iterable[str | None], notes: Notes | None = None) -> "Clues":
        return cls(frozenset(fold(name) for name in names if name), notes=notes or Notes(quiet=True))

    def count(self, row: Row) -> int:
        return len(self.names.intersection(map(fold, row)))

    def values(self, row: Row) -> list[str]:
        """The row's values, if they are at least half of its cells."""
        filled = list(filter(None, map(cells.token, row)))
        values = list(filter(self.is_value, filled))
        return values if 2 * len(values) >= len(filled) else []

    def is_body(self, row: Row) -> bool:
        """Items may be named as answers are, 1, 2, 3 or a, b, c, but each only once."""
        values, tokens = self.values(row), list(filter(None, map(cells.token, row)))
        # pandas names columns 0, 1, 2 and so on.
        counting = len(tokens) > 1 + bool(row and row[0]) and tokens == list(map(str, range(len(tokens))))
        named = len(set(values)) == len(values) and self.names.issuperset(values) and self.count(row) > 1
        return bool(values) and not (counting or named)


def find_header(
    rows: Sequence[Row], lines: Sequence[int], clues: Clues, headed: bool | None, where: str
) -> tuple[int, bool]:
    """The place of the table's first row, and whether that is a header. `headed` is the user's word on it.

    `lines` are the rows' numbers in the file.
    """
    filled = {number: row for number, row in enumerate(rows) if any(row)}
    if not filled:
        raise InputError(f"{where} is empty. Give a table with at least one row.")
    body = [number for number, row in filled.items() if clues.is_body(row)]
    first = None if headed is False else _by_names(filled, body, clues)
    if first is None:
        first, headed, doubt = _by_shape(rows, filled, body, clues, headed)
    else:
        values = clues.values(rows[first])
        doubt = (
            headed is None and len(values) >= clues.count(rows[first]) > 2 and values != sorted(values, key=in_order)
        )
        headed = True
    if doubt:
        raise InputError(
            f"{where}: row {lines[first]} may be a header, or someone's answers. Say which, with `header` (--header "
            "or --no-header)."
        )

    above = {number: next(filter(None, row)) for number, row in filled.items() if number < first}
    answers = [each for each in above if each in body and len(clues.values(rows[each])) > 1]
    if people := [
        each for each in answers if not is_caption(above[each]) and len(set(rows[each])) > 1 + (not rows[each][0])
    ]:
        raise InputError(
            f"{where}: line {listing(lines[each] for each in people)} holds answers, but stands above the header on "
            f"line {lines[first]}. Move it below the header if it is a person's, and otherwise remove it."
        )
    if above:
        say = clues.notes.warn if answers else clues.notes.tell
        say(
            f"{where}: line {listing(lines[each] for each in above)} ({listing(above.values())}) stands above the "
            "table, and is left out."
        )
    return first, headed


def _by_names(filled: dict[int, Row], body: list[int], clues: Clues) -> int | None:
    """The row that holds most of the known names."""
    counts: dict[int, int] = {}
    worded: dict[int, int] = {}  # by count of cells: the most names that a row of words has held so far
    for number, row in filled.items():
        cells = list(filter(None, map(fold, row)))
        if number in body:
            continue
        counts[number] = clues.count(row)
        if not any(map(str.isdigit, cells)):
            worded[len(cells)] = max(worded.get(len(cells), 0), counts[number])
        elif len(cells) in worded and all(map(str.isdigit, clues.names.intersection(cells))):
            # Where items are numbered, a row of a long table holds a few of their names by chance.
            few = 2 * counts[number] < sum(map(str.isdigit, clues.names))
            counts[number] *= not (few or worded[len(cells)] > 1)
    best = max(counts, key=counts.__getitem__, default=None)
    if best is None or counts[best] < 2 or (clues.values(filled[best]) and body and body[0] < best):
        return None
    return best


def _by_shape(
    rows: Sequence[Row], filled: dict[int, Row], body: list[int], clues: Clues, headed: bool | None
) -> tuple[int, bool, bool]:
    """The first row that is as long as the others, whether it is a header, and whether that is in doubt."""
    doubt = False
    # A row with nothing beyond its first cell is a title, and so is one several cells short of the others.
    lengths = {number: max(place for place, cell in enumerate(row) if cell) for number, row in filled.items()}
    least = max(median(lengths.values()) - 1, 1)
    first = next((number for number in filled if lengths[number] >= least or number in body), next(iter(filled)))
    if headed is None:
        headed, values = first not in body, clues.values(rows[first])
        # Whatever else it holds, a row that starts as the next does, such as with s1 before s2, is no header.
        starts = [pattern(row[0]) for number, row in filled.items() if number >= first][:2]
        if len(starts) == 2 and starts[0] == starts[1] and "#" in starts[0] != "#":
            headed = False
        else:
            doubt = not headed and not clues.names and len(set(values)) == len(values) > 3
    if not headed:  # a row that holds an id alone, or bare separators, is someone who answered nothing
        first = next(number for number, row in enumerate(rows) if len(row) >= len(rows[first]))
    return first, headed, doubt
