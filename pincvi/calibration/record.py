"""The record beside a scores file, which says how it was made. docs/reference/file-format.md is its specification."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

import pincvi
from pincvi.calibration.fitted import Fitted
from pincvi.calibration.migrations import RECORD_VERSION, migrated_record
from pincvi.calibration.storage import described_coding
from pincvi.data.fingerprint import Fingerprint
from pincvi.data.formats.files import PathLike
from pincvi.data.formats.folders import table_files
from pincvi.data.output.destinations import RECORD, TABLE, check_output, whole_files
from pincvi.data.output.tables import draft_table
from pincvi.data.source import Source
from pincvi.errors import InputError

INPUTS = ("responses", "persons")
_ENDING = ".provenance.json"

Record: TypeAlias = dict[str, Any]


def record_path(scores: PathLike) -> Path:
    return Path(f"{scores}{_ENDING}")


def sha256(path: Path) -> str:
    """Of a file's bytes. For a folder, of its files' hashes in the order that they are read."""
    if path.is_dir():
        return hashlib.sha256("".join(map(sha256, table_files(path))).encode()).hexdigest()
    with path.open("rb") as file:
        return _digest(file)


def _digest(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()


class Input:
    """A table that is about to be read."""

    def __init__(self, table: object) -> None:
        self._source = Source.of(table) if isinstance(table, Source | str | os.PathLike) else None
        self.path = self._source.path if self._source else None
        self._before = self._state()

    def described(self) -> Record:
        """Once it has been read: its file, if it has one, and the options that it was read with."""
        if self._source is None:
            return {"options": {}}
        given = {each.name: getattr(self._source, each.name) for each in dataclasses.fields(self._source)[1:]}
        file = {"path": self.path.absolute(), "sha256": sha256(self.path)} if self.path and self.path.exists() else {}
        self.require_unchanged()
        return {"options": {name: value for name, value in given.items() if value not in (None, (), {})}} | file

    def require_unchanged(self) -> None:
        if self._state() != self._before:
            raise InputError(
                f"{self.path} was changed or replaced while it was being read. Run again once it is final."
            )

    def _state(self) -> list[tuple[object, ...]]:
        found = {each: each.stat() for each in table_files(self.path) if each.exists()} if self.path else {}
        return [(name, each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in found.items()]


def filed(fit: Fitted) -> Fitted:
    """The saved model that `fit` is or adjusts; failing that, itself."""
    return next((each for each in fit._lineage() if each._file), fit)


def describe_fit(fit: Fitted) -> Record:
    """A model that differs from its file only in how it codes and classifies is known by that file's checksum.

    The record travels with the scores, so it says only where the answer key came from.
    """
    contents, known, key = fit._contents, filed(fit), fit._contents.coding.key
    others = dict.fromkeys(each.checksum for each in fit._lineage() if each is not known)
    model = {"name": fit.model.name, "checksum": known.checksum, "variants": list(others)}
    own_key = all(each._contents.coding.key == key for each in fit._lineage())
    return {
        "model": model | {"revisions": len(contents.revisions)} | ({"path": known._file[1]} if known._file else {}),
        "cuts": dict(zip(contents.q.attributes, contents.cuts.T.tolist(), strict=True)),
        "min_answered": dict(zip(contents.q.attributes, contents.min_answered, strict=False)),
        "classes": {name: getattr(contents.classes, name) for name in ("require_answer", "report_all", "confidence")},
        "coding": {name: value for name, value in described_coding(contents.coding).items() if name != "key"},
        "key": None if key is None else "model" if own_key else "given",
    }


def write_scores(
    frames: Iterable[pd.DataFrame],
    path: PathLike,
    fit: Fitted,
    inputs: Iterable[Path | None],
    rest: Callable[[], Record],
    *,
    force: bool,
) -> None:
    """The `rest` of the record is asked for once the frames have been written.

    The hash is of the bytes that this call wrote, so a record can never vouch for another run's scores.
    """
    used, beside = [*inputs, *(each._file[1] for each in fit._lineage() if each._file)], record_path(path)
    check_output(path, TABLE, used)
    check_output(beside, RECORD, used, force=force)

    def plain(value: Any) -> Any:
        if isinstance(value, Path):  # from the record's folder, so that an archive can move as a whole
            near = value.anchor == beside.absolute().anchor
            return Path(os.path.relpath(value.resolve(), beside.parent.resolve()) if near else value).as_posix()
        return dict(value) if isinstance(value, Mapping | pd.Series) else value.item()

    with whole_files(path, beside) as (table, file):
        draft_table(frames, table, path, force=force)
        table.seek(0)
        record = {"record_version": RECORD_VERSION, "version": pincvi.__version__}
        record |= {"time": datetime.now(UTC).isoformat(timespec="seconds"), "scores": {"sha256": _digest(table)}}
        file.write(json.dumps(record | describe_fit(fit) | rest(), indent=2, default=plain).encode() + b"\n")


def describe_run(
    inputs: Mapping[str, Record], options: Record, people: int, fingerprint: Fingerprint, departures: pd.DataFrame
) -> Record:
    responses = inputs["responses"] | {"people": people, "fingerprint": str(fingerprint)}
    flagged = departures.reset_index().to_dict("records")
    return {**inputs, "responses": responses, "options": options, "departures": flagged}


def read_record(scores: PathLike) -> Record:
    """With paths that count from here."""
    if not (path := record_path(scores)).is_file():
        raise InputError(
            f"There is no {path}, which says how the scores were made. Keep it beside them, under their name."
        )
    try:
        record = json.loads(path.read_text("utf-8-sig"))
        if (version := record["record_version"]) > RECORD_VERSION:
            raise InputError(f"{path} has version {version}, from a newer pincvi. Upgrade pincvi.")
        _require_like(record := migrated_record(record), _SHAPE)
        for departure in record["departures"]:
            _require_like(departure, {"item": str})
        if record["key"] == "record":
            _require_like(record["coding"], {"key": dict | list})
        for part in (record.get(name, {}) for name in ("model", *INPUTS)):
            part |= {"path": Path(os.path.normpath(path.parent.resolve() / part["path"]))} if "path" in part else {}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(scores, error) from None
    return record


def damaged(scores: PathLike, error: Exception) -> InputError:
    return InputError(f"{record_path(scores)} is damaged ({type(error).__name__}: {error}). Restore it from a copy.")


_SHAPE = {
    "version": str,
    "time": str,
    "scores": {"sha256": str},
    "model": {"checksum": str, "variants": list},
    "responses": {"options": dict, "people": int, "fingerprint": str},
    "options": {"method": str, "allow_subset": bool, "person_fit": bool, "by_group": bool, "ids": list},
    **dict.fromkeys(("cuts", "min_answered", "coding", "classes"), dict),
    "key": str | None,
    "departures": list,
}


def _require_like(record: Record, shape: Mapping[str, Any]) -> None:
    for name, kind in shape.items():
        if isinstance(kind, dict):
            _require_like(record[name], kind)
        elif not isinstance(record[name], kind):
            raise TypeError(f"{name} holds {type(record[name]).__name__}")
