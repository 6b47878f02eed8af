"""Finding the header among the first rows of a text file or a sheet."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from pincvi.data import cells
from pincvi.data.names import fold, in_order, pattern
from pincvi.errors import InputError

TOP_ROWS = 64  # how far down it may be
_MOST_ROWS_ABOVE = 2  # that look like people's, such as a key or each item's points

Row = Sequence[str]


def _is_score(text: str) -> bool:
    return cells.SCORED(text) != cells.INVALID


@dataclass(frozen=True)
class Clues:
    """What the caller knows of a table before it is opened."""

    names: frozenset[str] = frozenset()  # folded: those that its header is likely to hold
    is_value: Callable[[str], bool] = _is_score  # whether a token belongs in its body
    codes: frozenset[str] = frozenset()  # tokens that have a declared meaning

    @classmethod
    def naming(cls, names: Iterable[str | None]) -> "Clues":
        return cls(frozenset(fold(name) for name in names if name))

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
        counting = len(tokens) > 1 + bool(row[0] if row else 0) and tokens == list(
            map(str, range(len(tokens)))
        )  # as pandas names columns
        named = len(set(values)) == len(values) and self.names.issuperset(values) and self.count(row) > 1
        return bool(values) and not (counting or named)


def find_header(rows: Sequence[Row], clues: Clues, headed: bool | None, where: str) -> tuple[int, bool]:
    """The number of the table's first row, and whether that is a header. `headed` is the user's word on it."""
    filled = {number: row for number, row in enumerate(rows) if any(row)}
    if not filled:
        raise InputError(f"{where} is empty. Give a table with at least one row.")
    body = [number for number, row in filled.items() if clues.is_body(row)]
    if headed is not False:
        counts = {number: clues.count(row) for number, row in filled.items() if number not in body}
        best = max(counts, key=counts.__getitem__, default=None)
        if best is not None and counts[best] > 1:
            above, values = sum(number < best for number in body), clues.values(rows[best])
            if above <= (0 if values else _MOST_ROWS_ABOVE):
                if headed is None and len(values) >= counts[best] > 2 and values != sorted(values, key=in_order):
                    raise _doubt(where, best)
                return best, True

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
        elif not headed and not clues.names and len(set(values)) == len(values) > 3:
            raise _doubt(where, first)
    if not headed:  # a row that holds an id alone, or bare separators, is someone who answered nothing
        first = next(number for number, row in enumerate(rows) if len(row) >= len(rows[first]))
    return first, headed


def _doubt(where: str, row: int) -> InputError:
    return InputError(
        f"{where}: row {row + 1} may be a header, or someone's answers. Say which, with `header` (--header or "
        "--no-header)."
    )
