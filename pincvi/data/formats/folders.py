"""A folder of Parquet files as one table."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.json

from pincvi.data.formats import streams
from pincvi.data.formats.arrow import PARQUET_SIGNATURE, PARQUET_SUFFIXES
from pincvi.data.formats.files import MAX_BYTES, open_file
from pincvi.data.formats.header import Clues
from pincvi.data.formats.opened import Opened
from pincvi.data.names import in_order, listing
from pincvi.data.notes import Notes
from pincvi.data.source import Source
from pincvi.errors import InputError

_DELTA_LOG = "_delta_log"
# Where Hudi, Iceberg, Spark's streams and Databricks record which of the files still belong to the table.
_OTHER_LOGS = (".hoodie", "metadata/*.metadata.json", "_spark_metadata", "_committed_vacuum*")
_NO_TABLE = re.compile(
    r"(?i)(readme|licen[cs]e|manifest|icon\r|~\$).*|.*(\.(ini|db|lnk|url|md|pdf|docx?|log|crc|md5|sha256)|identifier)"
)
_ACTIONS = pa.schema(
    {
        "add": pa.struct({"path": pa.string(), "deletionVector": pa.struct({"storageType": pa.string()})}),
        "remove": pa.struct({"path": pa.string()}),
        "protocol": pa.struct({"minReaderVersion": pa.int64(), "readerFeatures": pa.list_(pa.string())}),
    }
)
# Features of Delta's protocol under which the files hold just the table's rows. Deletion vectors must be unused.
_PLAIN_FEATURES = {"timestampNtz", "vacuumProtocolCheck", "v2Checkpoint", "deletionVectors", "variantType"}


def open_parts(path: Path, source: Source, clues: Clues) -> Iterator[Opened]:
    """The file, or each file of the folder. A subfolder such as school=north gives its files a column."""
    for part in table_files(path, clues.notes):
        table = open_file(part, source, clues)
        yield table if part == path else _with_partition(table, part.relative_to(path))


def table_files(path: Path, notes: Notes | None = None) -> list[Path]:
    """The files that hold a table: itself, or the Parquet files in a folder and below, with part 2 before part 10."""
    found = [path]
    if path.is_dir():
        found = sorted(_in_folder(path, notes or Notes(quiet=True)), key=lambda each: in_order(str(each)))
        if not found:
            raise InputError(f"The folder {path} holds no Parquet file. Check the path.")
    if (size := sum(each.stat().st_size for each in found if each.exists())) > MAX_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:,.0f} GB, and the limit is {MAX_BYTES / 1e9:,.0f} GB. Calibrate on a random "
            "sample of the people, and score the rest in parts."
        )
    return found


def _in_folder(folder: Path, notes: Notes) -> list[Path]:
    if (folder / _DELTA_LOG).is_dir():
        notes.tell(f"{folder} is a Delta table, so only the files of its latest version are read.")
        return _delta_files(folder)
    # Spark and Dask keep their bookkeeping under names that start with these.
    shown = (each for each in folder.rglob("*") if not any(p[0] in "._" for p in each.relative_to(folder).parts))
    files = sorted(filter(Path.is_file, shown))
    _require_no_log(folder, files)
    others = [each for each in files if not _is_parquet(each)]
    if strays := [each for each in others if not _NO_TABLE.fullmatch(each.name)]:
        raise InputError(f"{strays[0]} is no Parquet file, and a folder is read whole. Move it, or give one file.")
    if others:
        notes.tell(f"{folder}: {listing(each.name for each in others)} holds no table, and is left out.")
    return [each for each in files if each not in others]


def _is_parquet(path: Path) -> bool:
    """Hive and Athena give their files no suffix."""
    return path.suffix.lower() in PARQUET_SUFFIXES or (not path.suffix and streams.signature(path) == PARQUET_SIGNATURE)


def _require_no_log(folder: Path, files: list[Path]) -> None:
    """The folder may also be one partition of a table with a log, or hold such a table."""
    places = {folder, *(parent for each in files for parent in each.parents if folder in parent.parents)}
    inside = folder.resolve()
    while "=" in inside.name or inside.name == "data":
        places.add(inside := inside.parent)
    for place in sorted(places):
        logs = [found for pattern in (_DELTA_LOG, *_OTHER_LOGS) for found in place.glob(pattern)]
        logs += [each for each in place.glob("_committed_*") if b'"removed":["' in each.read_bytes()]
        if logs:
            raise _logged(folder, f"belongs to a table whose log, {logs[0]}, says which of its files still count")


def _delta_files(folder: Path) -> list[Path]:
    """Replays the log."""
    commits, live = sorted((folder / _DELTA_LOG).glob(20 * "[0-9]" + ".json")), dict[str, bool]()
    if [int(each.stem) for each in commits] != list(range(max(len(commits), 1))):
        raise _logged(folder, "is a Delta table whose log lacks its early commits")
    options = pyarrow.json.ParseOptions(explicit_schema=_ACTIONS, unexpected_field_behavior="ignore")
    for commit in commits:
        try:
            actions = pyarrow.json.read_json(str(commit), parse_options=options).flatten().to_pydict()
        except pa.ArrowInvalid:
            raise _logged(folder, f"is a Delta table whose commit {commit.name} is damaged") from None
        features = {feature for each in actions["protocol.readerFeatures"] for feature in each or ()} - _PLAIN_FEATURES
        if features or not {None, 1, 3}.issuperset(actions["protocol.minReaderVersion"]):
            raise _logged(folder, f"is a Delta table that uses {listing(sorted(features)) or 'column mapping'}")
        if any(actions["add.deletionVector"]):
            raise _logged(folder, "is a Delta table with deletion vectors")
        live |= dict.fromkeys(actions["remove.path"], False) | dict.fromkeys(actions["add.path"], True)
    files = [folder / unquote(name) for name, counts in live.items() if name and counts]
    if not all(folder.resolve() in each.resolve().parents for each in files):
        raise _logged(folder, "is a Delta table with files in other folders")
    return files


def _logged(folder: Path, cause: str) -> InputError:
    return InputError(f"{folder} {cause}, so deleted rows might be read. Export the table as plain Parquet or CSV.")


def _with_partition(table: Opened, part: Path) -> Opened:
    from pyarrow import dataset  # it is slow to import

    keys = [name for name, marked, _ in (each.partition("=") for each in part.parent.parts) if marked]
    keys = [name for name in dict.fromkeys(map(unquote, keys)) if name not in table.names]
    partitioning = dataset.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))  # as text, 007 stays 007
    values = dataset.get_partition_keys(partitioning.parse(f"/{part.as_posix()}"))
    added = range(len(table.names), len(table.names) + len(keys))

    def batches() -> Iterator[pd.DataFrame]:
        for batch in table.batches():
            constants = {column: values.get(key) or "" for column, key in zip(added, keys, strict=True)}
            yield pd.concat([batch, pd.DataFrame(constants, batch.index)], axis=1)

    return replace(table, names=[*table.names, *keys], batches=batches, partitions=added) if keys else table
