"""Scoring again as a file's provenance says, and comparing."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

import pincvi
from pincvi.calibration.devices import resolve_device
from pincvi.calibration.record import Record, damaged, read_record, sha256
from pincvi.calibration.result import Fit, load, require_fit
from pincvi.calibration.scores import Scores
from pincvi.data.fingerprint import Fingerprint
from pincvi.data.formats.files import PathLike
from pincvi.data.formats.memory import TableLike
from pincvi.data.names import listing, lost_zeros
from pincvi.data.output.display import plain_table
from pincvi.data.output.score_files import ScoreTable, joined_ids
from pincvi.data.output.tables import unescaped
from pincvi.data.responses.persons import Column
from pincvi.data.source import Source, option
from pincvi.errors import InputError, InputWarning
from pincvi.statistics.person_fit import LEVEL
from pincvi.terminal import as_printable

TOLERANCE = 1e-5  # of means, SDs and counts
_DERIVED_TOLERANCE = 2e-3  # of what is computed from those, relative where it exceeds 1
_MAX_LISTED, _MAX_SHOWN = 100_000, 20
_COLUMNS = ["id", "column", "recorded", "rescored"]

Finding = tuple[bool, str]


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """A verification holds what :func:`~pincvi.verify` found, prints as a report, and is true if the scores passed.

    Attributes:
        checks: A row for each check, with whether it ``passed`` and its ``finding`` in words.
        differences: A row for each cell that differs, by ``id`` and ``column``, with the ``recorded`` and the
            ``rescored`` value. It holds the first 100,000.
        record: The provenance that was written beside the scores, as a dict.
    """

    checks: pd.DataFrame
    differences: pd.DataFrame
    record: Record

    @property
    def passed(self) -> bool:
        """This says whether all the checks passed."""
        return bool(self.checks["passed"].all())

    def __bool__(self) -> bool:
        return self.passed

    @as_printable
    def __repr__(self) -> str:
        record = self.record
        lines = [
            f"Scored at {record['time']} by pincvi {record['version']} ({record['options']['method']}), and checked "
            f"by {pincvi.__version__}.",
            *(
                f"{'ok  ' if passed else 'FAIL'}  {name}: {finding}"
                for name, passed, finding in self.checks.itertuples()
            ),
        ]
        if flagged := [each["item"] for each in record["departures"]]:
            lines.append(f"When they were scored, the responses departed from the model on item {listing(flagged)}.")
        title = f"The first {_MAX_SHOWN} differences" if len(self.differences) > _MAX_SHOWN else "Differences"
        table = [plain_table(title, self.differences[:_MAX_SHOWN].reset_index(), 6)] if len(self.differences) else []
        return "\n\n".join(["\n".join(lines), *table, "Verified." if self.passed else "NOT VERIFIED."])


def verify(
    scores: PathLike,
    model: Fit | PathLike | None = None,
    responses: TableLike | None = None,
    *,
    key: Any = None,
    group: Column | None = None,
    persons: TableLike | None = None,
    device: str | torch.device = "auto",
) -> Verification:
    """Audits a file of scores, by checking the files' hashes and then scoring again and comparing every cell.

    It follows the provenance that was written beside the scores. Means and SDs must agree to 0.00001, and columns
    computed from them to 0.002, so that another machine or a later release passes.

    Args:
        scores: The path of the scores file.
        model: The fit that made the scores, or its file. By default it is the file that the provenance names.
        responses: The responses that were scored. By default they are the file that the provenance names.
        key: The answer key, as in :class:`~pincvi.Coding`, if the scores were made with another than the model's. The
            provenance holds no key.
        group: Each person's group, if the scores were made by group. By default it is the column that the provenance
            names.
        persons: The table of persons, if the scores were made with one. By default it is the file that the provenance
            names.
        device: The device to score on, named as in :func:`~pincvi.fit`.

    Returns:
        A :class:`~pincvi.Verification`, which is true if every check passed.

    Examples:
        >>> pincvi.verify("scores.csv").passed
        True
    """
    if isinstance(scores, Scores):
        raise InputError("Only a file of scores can be verified. Save them, and give its path.")
    if (path := (stored := Source.of(scores)).path) is None or not path.is_file():
        raise InputError(f"There is no scores file {path or type(scores).__name__}. Give the path of one.")
    record, device = read_record(path), resolve_device(device)
    model = _recorded(record["model"], "model") if model is None else model
    tables = {"responses": _source(record, "responses", responses, path)}
    if "persons" in record:
        tables["persons"] = _source(record, "persons", persons, path)
    group = record["options"].get("group") if group is None else group
    if record["options"]["by_group"] != (group is not None):
        raise InputError(f"The scores were {'not ' * (group is not None)}made by group. Give `group` as it was given.")

    checks = {"scores file": _same_bytes(path, record["scores"])}
    fit, checks["model"] = _model(model, record, device)
    for name, source in tables.items():
        if source.path and "sha256" in record[name]:
            checks[f"{name} file"] = _same_bytes(source.path, record[name])
    comparison, key = _Comparison(), _key(fit, record) if key is None and fit is not None else key
    try:
        if fit is not None:
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                checks |= comparison.run(stored, _as_recorded(fit, record, key), tables, group, record)
    except InputError as error:
        checks["scores"] = False, f"They cannot be scored again and compared. {error}"
    table = pd.DataFrame.from_dict(checks, "index", columns=["passed", "finding"]).rename_axis("check")
    return Verification(table, comparison.listed(), record)


def _recorded(part: Record, what: str) -> Path:
    if "path" not in part:
        raise InputError(f"The scores were made with the {what} in memory, not in a file. Give the {what}.")
    if not part["path"].exists():
        raise InputError(f"The {what} should be at {part['path']}, which is gone. Give the {what}.")
    return part["path"]


def _source(record: Record, name: str, given: TableLike | None, scores: Path) -> Source:
    """With the recorded options for reading, unless it comes with its own."""
    data = _recorded(record[name], name) if given is None else given
    try:
        source = data if isinstance(data, Source) else Source(data, **record[name]["options"])
    except (TypeError, KeyError) as error:
        raise damaged(scores, error) from None
    if source.path and not source.path.exists():
        raise InputError(f"There is no file {source.path}. Check the path.")
    return source


def _same_bytes(path: Path, part: Record) -> Finding:
    if sha256(path) == part["sha256"]:
        return True, f"{path} is as it was."
    return False, f"{path} has been changed or saved again, or is from another run."


def _model(model: Fit | PathLike, record: Record, device: torch.device) -> tuple[Fit | None, Finding]:
    wanted, path = record["model"]["checksum"], Source.of(model).path
    try:
        fit = load(path, device=device) if path else require_fit(model)
    except InputError as error:
        if not (path and path.is_file()):
            raise
        return None, (False, str(error))
    if {(found := fit.checksum), fit._contents.former_checksum} & {wanted, *record["model"]["variants"]}:
        return fit, (True, f"{path or 'It'} is model {found[:12]}, which made them.")
    kind = "a later revision" if wanted in set(fit.revisions["parent"]) else "another model"
    return fit, (False, f"Model {wanted[:12]} made them, and {path or 'this'} is {kind}, {found[:12]}.")


def _key(fit: Fit, record: Record) -> Any:
    """The answer key that the scores were made with. A later revision keeps its own."""
    model = record["model"]
    later = len(fit._contents.revisions) > model.get("revisions", 0)
    if record["key"] is None:
        return None
    if record["key"] == "model" or (later and fit.coding.key):
        return fit.coding.key
    if record["key"] == "record":
        return record["coding"]["key"]
    if [fit.checksum] == (model["variants"][:1] if "path" in model else [model["checksum"]]):
        return fit.coding.key  # this is the very fit that was given the key
    raise InputError(f"The scores were made with a key that the model does not hold. Give it as {option('key')}.")


def _as_recorded(fit: Fit, record: Record, key: Any) -> Fit:
    rule = {name: record["classes"].get(name) or False for name in ("require_answer", "report_all", "confidence")}
    fit = fit.with_coding(**record["coding"] | {"key": key}).with_classes(**rule)
    return fit.with_cuts(record["cuts"]).with_min_answered(record["min_answered"] or 0)


class _Comparison:
    def __init__(self) -> None:
        self._parts: list[pd.DataFrame] = []
        self._count = 0

    def run(
        self, stored: Source, fit: Fit, tables: dict[str, Source], group: Column | None, record: Record
    ) -> dict[str, Finding]:
        chosen, file = record["options"], ScoreTable(stored, record["options"]["ids"])
        passed = {name: chosen[name] for name in ("method", "allow_subset", "person_fit")}
        fingerprint, people, recorded = Fingerprint(len(fit.q)), 0, None
        for scores in fit.score_batches(
            tables["responses"], group=group, persons=tables.get("persons"), monitor=False, **passed
        ):
            fingerprint.add(scores._responses.signs)
            frame, people = _comparable(scores, chosen), people + len(scores)
            if recorded is None:
                numbers = frame.select_dtypes(float).columns.intersection(file.columns)
                recorded = file.read(numbers, frame.columns.intersection(file.columns).difference(numbers))
                met, odd = np.zeros(len(recorded), bool), frame.columns.symmetric_difference(file.columns)
            rows = recorded.index.get_indexer(frame.index)
            met[rows[rows >= 0]] = True
            self._note(frame.index[rows < 0], "(row)", "absent", "present")
            ties = {name: each[rows >= 0] for name, each in _ties(scores, frame)}
            self._compare(recorded.iloc[rows[rows >= 0]], frame[rows >= 0], fit, ties)
        assert recorded is not None
        self._note(recorded.index[~met], "(row)", "present", "absent")

        same = (people, str(fingerprint)) == (record["responses"]["people"], record["responses"]["fingerprint"])
        faults = [f"{self._count:,} of the cells or rows differ from what scoring gives now."] * bool(self._count)
        faults += lost_zeros(recorded.index[~met], self.listed().index.get_level_values("id"))
        faults += [f"Column {listing(odd)} is missing or added."] * bool(len(odd))
        return {
            "answers": (same, "They count as they did." if same else "They do not count as they did."),
            "scores": (not faults, " ".join(faults) or f"All {people:,} people's come out the same, to {TOLERANCE:g}."),
        }

    def listed(self) -> pd.DataFrame:
        table = pd.concat(self._parts) if self._parts else pd.DataFrame(columns=_COLUMNS)
        return table[:_MAX_LISTED].set_index(_COLUMNS[:2])

    def _compare(
        self, recorded: pd.DataFrame, rescored: pd.DataFrame, fit: Fit, ties: dict[str, NDArray[np.bool_]]
    ) -> None:
        primary = {
            name + ending for name in [*fit.q.columns, *fit._scorer.program.population.traits] for ending in ("", "_sd")
        }
        primary |= {"answered", *(f"{name}_answered" for name in fit.q.columns)}
        for name in rescored.columns.intersection(recorded.columns):
            was, now = recorded[name].to_numpy(), rescored[name].to_numpy()
            if now.dtype.kind == "f":
                allowed = (TOLERANCE if name in primary else _DERIVED_TOLERANCE) * np.fmax(np.abs(now), 1)
                equal = (np.abs(was - now) <= allowed) | (np.isnan(was) & np.isnan(now))
            else:
                equal = was == now
            wrong = ~(equal | ties.get(name, False))
            self._note(rescored.index[wrong], name, _as_text(was[wrong]), _as_text(now[wrong]))

    def _note(self, ids: pd.Index, column: str, recorded: object, rescored: object) -> None:
        if len(ids) and self._count < _MAX_LISTED:
            self._parts.append(pd.DataFrame(dict(zip(_COLUMNS, [ids, column, recorded, rescored], strict=True))))
        self._count += len(ids)


def _comparable(scores: Scores, chosen: Record) -> pd.DataFrame:
    """As `ScoreTable` would read it back."""
    frame = scores.to_frame(interval=chosen.get("interval"), above=chosen.get("above"))
    ids = joined_ids([pd.Series(frame.index.get_level_values(level)) for level in range(frame.index.nlevels)])
    columns = {
        name: column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "iuf" else unescaped(column).array
        for name, column in frame.items()
    }
    return pd.DataFrame(columns, ids)


def _ties(scores: Scores, rescored: pd.DataFrame) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """By column, where another machine's rounding may rightly have decided otherwise."""
    cuts, confidence = scores._fit._contents.cuts[:, None], scores._fit._contents.classes.confidence
    near = (np.abs(np.stack([scores._deciding, scores._deciding_if_wrong])[:, None] - cuts) < TOLERANCE).any((0, 1))
    if confidence:
        near |= np.abs(scores._probability - confidence) < _DERIVED_TOLERANCE / 10
    for place, name in enumerate(scores._attributes):
        yield from ((name + ending, np.asarray(near)[:, place]) for ending in ("_class", "_profile"))
    if "lz_p" in rescored:
        yield "misfit", np.abs(rescored["lz_p"].to_numpy() - LEVEL) < _DERIVED_TOLERANCE


def _as_text(values: np.ndarray) -> list[str]:
    if values.dtype.kind != "f":
        return values.tolist()
    return ["" if np.isnan(each) else "(no number)" if np.isinf(each) else f"{each:.7g}" for each in values]
