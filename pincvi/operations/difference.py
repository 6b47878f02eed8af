"""Comparing two scorings of the same answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pincvi.calibration.cuts import CLASSES
from pincvi.calibration.record import Record, describe_fit, read_record, record_path, sha256
from pincvi.calibration.scores import Scores
from pincvi.data.cells import show
from pincvi.data.fingerprint import Fingerprint
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import listing, lost_zeros
from pincvi.data.output.display import plain_table
from pincvi.data.output.score_files import ScoreTable
from pincvi.data.source import Source
from pincvi.errors import InputError
from pincvi.terminal import as_printable

_MAX_SHOWN = 20  # changes
_DIRECTIONS = ("up", "down", "withheld", "given")


@dataclass(frozen=True, eq=False, repr=False)
class Difference:
    """A difference holds what :func:`~pincvi.diff` found between two sets of scores, and prints as a summary.

    Attributes:
        people: The number of people who are in both.
        summary: A row for each attribute. ``up``, ``down``, ``withheld`` and ``given`` count the changes of class in
            each direction, the last two where only one side has a class. ``mean_change``, ``rms_change`` and
            ``largest_change`` describe the changes in mean mastery.
        changes: A row for each person and attribute whose class changed, with the ``direction``, ``old_class``,
            ``new_class``, the ``old`` and ``new`` means, and their ``change``.
        shifts: The new mean less the old, by person and attribute.
        only_old: The ids that are only in the old scores.
        only_new: The ids that are only in the new scores.
        notes: Sentences on how the two were made differently, as far as their provenance says.
    """

    people: int
    summary: pd.DataFrame
    changes: pd.DataFrame
    shifts: pd.DataFrame
    only_old: pd.Index
    only_new: pd.Index
    notes: tuple[str, ...]

    @as_printable
    def __repr__(self) -> str:
        changed = self.changes.index.get_level_values(0).nunique()
        lines = [f"{changed:,} of the {self.people:,} people in both changed class on some attribute."]
        lines += ["This compares two scorings of the same answers. For two sittings, use `growth`."]
        lines += [
            f"Only in the {name} scores: {listing(ids[:6], 5) if len(ids) < 7 else f'{len(ids):,} people'}."
            for name, ids in (("old", self.only_old), ("new", self.only_new))
            if len(ids)
        ]
        parts = ["\n".join([*lines, *self.notes]), plain_table("By attribute", self.summary.reset_index(), 4)]
        if len(self.changes):
            some = len(self.changes) > _MAX_SHOWN
            title = (
                f"The {_MAX_SHOWN} largest of {len(self.changes):,} changes of class" if some else "Changes of class"
            )
            largest = self.changes.sort_values("change", key=abs, ascending=False, kind="stable")[:_MAX_SHOWN]
            parts.append(
                plain_table(title, largest.reset_index().astype({"old_class": object, "new_class": object}), 3)
            )
        return "\n\n".join(parts)


@dataclass(frozen=True)
class _Side:
    mean: pd.DataFrame
    codes: pd.DataFrame  # places in CLASSES; −1 for no class
    record: Record | None
    notes: list[str]


def diff(old: Scores | TableLike, new: Scores | TableLike) -> Difference:
    """Compares two scorings of the same answers, to find who changed class, in which direction and by how much.

    It shows what a new model, key or cut does. Between two sittings most of the difference of two scores is measurement
    error, so use :func:`~pincvi.growth` for those. People are matched by id, and both sets are held in memory.

    Args:
        old: The earlier :class:`~pincvi.Scores`, a file of them, or a DataFrame with the columns of such a file.
        new: The later scores, in any of those forms.

    Returns:
        A :class:`~pincvi.Difference`.

    Examples:
        >>> difference = pincvi.diff("scores.csv", "rescored.csv")
        >>> list(difference.changes)
        ['direction', 'old_class', 'new_class', 'old', 'new', 'change']
    """
    before, after = _read(old), _read(new)
    attributes = before.mean.columns.intersection(after.mean.columns, sort=False).rename("attribute")
    people = before.mean.index.intersection(after.mean.index, sort=False)
    only_old, only_new = (each.mean.index.difference(people, sort=False) for each in (before, after))
    notes = lost_zeros(only_old, only_new)
    for kind, common, axis in (("attribute", attributes, 1), ("person", people, 0)):
        if not len(common):
            first, second = (listing(each.mean.axes[axis][:3]) or "none" for each in (before, after))
            raise InputError(
                f"The scores have no {kind} in common: the old start with {first}, and the new with {second}. Give "
                f"two scorings of the same people, with the ids written alike.{''.join(f' {each}' for each in notes)}"
            )
    was, now, old_codes, new_codes = (
        each.reindex(people)[attributes].to_numpy() for each in (before.mean, after.mean, before.codes, after.codes)
    )
    shifts = pd.DataFrame(now - was, people, attributes)
    direction = np.select(
        [old_codes == new_codes, new_codes < 0, old_codes < 0, new_codes < old_codes], [-1, 2, 3, 1], 0
    )
    counts = {name: (direction == code).sum(0) for code, name in enumerate(_DIRECTIONS)}
    sizes = {
        "mean_change": shifts.mean(),
        "rms_change": np.sqrt((shifts**2).mean()),
        "largest_change": shifts.abs().max(),
    }
    cell = rows, columns = np.nonzero(direction >= 0)
    changes = {
        "direction": pd.Categorical.from_codes(direction[cell], _DIRECTIONS),
        "old_class": pd.Categorical.from_codes(old_codes[cell], dtype=CLASSES),
        "new_class": pd.Categorical.from_codes(new_codes[cell], dtype=CLASSES),
    } | {"old": was[cell], "new": now[cell], "change": (now - was)[cell]}
    notes += [
        f"Attribute {name!r} is in only one." for name in before.mean.columns.symmetric_difference(after.mean.columns)
    ]
    return Difference(
        len(people),
        pd.DataFrame(counts | sizes, attributes),
        pd.DataFrame(changes, pd.MultiIndex.from_arrays([people[rows], attributes[columns]])),
        shifts,
        only_old,
        only_new,
        (
            *notes,
            *before.notes,
            *after.notes,
            *(_notes(before.record, after.record) if before.record and after.record else ()),
        ),
    )


def _read(given: Scores | TableLike) -> _Side:
    record = None
    if isinstance(given, Scores):
        answers = {"fingerprint": str(Fingerprint(len(given._fit.q)).add(given._responses.signs))}
        record = describe_fit(given._fit) | {"options": given._options, "responses": answers}
        given = given.mean.join(given.classify().add_suffix("_class"))
    source = Source.of(given)
    if source.path and record_path(source.path).is_file():
        record = read_record(source.path)
    table = ScoreTable(source, record["options"].get("ids", ()) if record else ())
    if not (attributes := [name for name in table.columns if f"{name}_class" in table.columns]):
        raise InputError(
            f"{table.where} holds no scores: it has no pair of columns NAME and NAME_class. Give a file that 'pincvi "
            "score' wrote."
        )
    frame, codes = table.read(attributes, [f"{name}_class" for name in attributes]), {}
    for name in attributes:
        text = frame[f"{name}_class"].str.lower()
        codes[name] = CLASSES.categories.get_indexer(text)
        faults = {
            name: (~frame[name].between(0, 1), "a number from 0 to 1"),
            f"{name}_class": ((codes[name] < 0) & ~text.isin(["", "na"]), f"{', '.join(CLASSES.categories)} or empty"),
        }
        for column, (wrong, wanted) in faults.items():
            if wrong.any():
                raise InputError(
                    f"{table.where}: column {column!r} of person {show(wrong.idxmax())} should be {wanted}. Restore "
                    "the file, or score again."
                )
    if source.path and record and sha256(source.path) != record["scores"]["sha256"]:
        note = f"{source.path} is not the file that its provenance describes, so how it was made is unknown."
        return _Side(frame[attributes], pd.DataFrame(codes, frame.index), None, [note])
    return _Side(frame[attributes], pd.DataFrame(codes, frame.index), record, [])


def _notes(old: Record, new: Record) -> Iterator[str]:
    if (first := old["model"]["checksum"]) != (second := new["model"]["checksum"]):
        yield f"The model differs: {first[:12]}, then {second[:12]}."
    if len({each["responses"]["fingerprint"] for each in (old, new)}) > 1:
        yield (
            "The answers differ, or count differently. If they are from two sittings, these changes are mostly "
            "measurement error, and `growth` estimates the true ones."
        )
    was, now = (each | each["options"] | {"coding": each["coding"] | {"key": bool(each["key"])}} for each in (old, new))
    for name in ("method", "group", "cuts", "min_answered", "classes", "coding"):
        yield from _unequal(name, was.get(name), now.get(name))


def _unequal(name: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _unequal(f"{name}.{key}", old.get(key), new.get(key))
    elif (first := _words(old)) != (second := _words(new)):
        yield f"{name}: {first}, then {second}."


def _words(value: Any) -> str:
    text = (
        ", ".join(map(str, value)) if isinstance(value, list | tuple) else "given" if isinstance(value, dict) else value
    )
    return "none" if text in (None, "") else str(text)
