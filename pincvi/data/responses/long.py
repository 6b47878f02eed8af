"""Long tables, with a row for each answer: which columns hold the person, the item and the response."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pincvi.data import names
from pincvi.data.formats.opened import Opened
from pincvi.data.notes import Notes
from pincvi.data.q.matrix import QMatrix
from pincvi.data.responses import ids, score_columns
from pincvi.data.responses.coding import Coder
from pincvi.data.responses.wide import Wanted
from pincvi.data.source import Source
from pincvi.data.vocabulary import ITEM, POINTS, RAW, SCORE, headed, id_rank, is_id_name
from pincvi.errors import InputError

_SUREST_ITEM = r"item(_?id)?|task|question"
_NUMBERED = re.compile(r"(\D*)(\d{1,9})(\D*)")


@dataclass(frozen=True)
class LongLayout:
    person: int
    item: int
    response: int
    spare: dict[str, int]
    extra: list[str]
    ignored: list[str]  # names of items or people whose rows are passed over
    kept: list[str]  # ids that are people's, whatever they look like


def is_long(header: Sequence[str], source: Source, q: QMatrix) -> bool:
    if source.item is not None or source.response is not None:
        return True
    if not (headed(header, ITEM) and headed(header, f"{RAW}|{SCORE}|{POINTS}")):
        return False
    return not q.named or set(map(names.fold, header)).isdisjoint(map(names.fold, q.items))


def lay_out_long(table: Opened, source: Source, wanted: Wanted, coder: Coder, notes: Notes) -> LongLayout:
    given = table.require([source.id, source.item, source.response]) | table.find([*source.ignore, *source.keep])
    ignored = [name for name in source.ignore if name not in given]
    if misused := sorted(set(names.respell(ignored, wanted.q.items)).intersection(wanted.q.items)):
        raise InputError(
            f"{table.where}: {names.listing(misused)} is an item of {wanted.owner}, so it cannot be ignored."
        )
    spare = table.find(wanted.spare) | {name: given[name] for name in source.keep if name in given}
    free = [
        column for column, name in enumerate(table.names) if name and column not in (*given.values(), *spare.values())
    ]

    def named(word: str) -> list[int]:
        return [column for column in headed(table.names, word) if column in free]

    def settle(role: str, chosen: str | None, candidates: list[int]) -> int:
        if chosen is None and len(candidates) != 1:
            raise InputError(
                f"{table.where} is a long table, but which of its columns "
                f"{names.listing([table.names[each] for each in candidates] or filter(None, table.names))} holds the "
                f"{role} is unclear. Name it with `{role}` (--{role}{'-column' * (role != 'id')})."
            )
        column = candidates[0] if chosen is None else given[chosen]
        free[:] = [each for each in free if each != column]
        return column

    item = settle("item", source.item, named(_SUREST_ITEM) or named(ITEM))
    raw, scores = named(RAW), named(SCORE)
    if source.response is None and raw:
        if coder.coding.key is not None:
            scores = []
        elif scores and all(score_columns.varies_within(table, each, [item]) for each in scores):
            notes.warn(
                f"{table.where}: the scores are read from column {table.names[scores[0]]!r}, and not from "
                f"{table.names[raw[0]]!r}. Name another with `response` (--response-column)."
            )
            raw = []
        elif not scores:
            scores = score_columns.of_answers(table, item, raw[0], [each for each in free if each != raw[0]])
    response = settle("response", source.response, raw + scores or named(POINTS))
    # An unnamed first column holds the ids, unless a named one does: R and pandas write row numbers there. Beside
    # another column of ids, a bare "id" may number the rows too.
    likely = [each for each in free if is_id_name(table.names[each])]
    likely += [
        each
        for each in free
        if len(likely) == 1 and id_rank(table.names[likely[0]]) == 1 and id_rank(table.names[each]) == 3
    ]
    if source.id is None and not likely:
        ids.require_intact(table)
    own = [each for each in free if each not in table.partitions]
    person = settle("id", source.id, likely or own or list(free) or [0] * (not table.names[0]))
    spare = {name: column for name, column in spare.items() if column != person}
    kept = [name for name in source.keep if name not in given]
    return LongLayout(person, item, response, spare, [table.names[column] for column in free], ignored, kept)


def matched_q(tables: Iterable[tuple[Opened, LongLayout]], wanted: Wanted, notes: Notes) -> QMatrix:
    """A Q-matrix with no names, or only row numbers, takes those of items that are numbered, as 7 or Q7 is."""
    q, seen = wanted.q, set[str]()
    if q.named and not q.numbered:
        return q
    rows = len(q.items) + len(q.left_out)
    for table, layout in tables:
        for batch in table.batches():
            seen.update(names.as_text(batch[layout.item].drop_duplicates()).difference(["", *layout.ignored]))
            if seen & set(q.items) or not seen:
                return q
            if len(seen) >= len(q.items):
                break
        if len(seen) >= len(q.items):
            break
    parts = {int(found[2]): found for name in sorted(seen) if (found := _NUMBERED.fullmatch(name))}
    first = min([*parts, 1])
    if not seen:
        return q
    if len(set(map(names.pattern, seen))) > 1 or not parts or max(parts) >= first + rows:
        if q.named:
            return q
        raise InputError(
            f"{table.where}: {wanted.owner} has no item names, and the items {names.listing(sorted(seen))} are not "
            f"numbered from 1 to {rows}, so nothing says which row is whose. Name the items in the Q-matrix."
        )
    prefix, _, suffix = parts[min(parts)].groups()
    numbers = (first + row for row in range(rows) if row not in q.left_out.values())
    items = tuple(parts[number][0] if number in parts else f"{prefix}{number}{suffix}" for number in numbers)
    say = notes.warn if q.named or (first and rows not in parts) else notes.tell
    say(f"{table.where}: items match the rows of {wanted.owner} by number, and {items[0]!r} is the first.")
    return replace(q, items=items, named=True)
