"""Writing files so that each appears whole or not at all, and replaces only a file of its own kind."""

import errno
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pincvi.data.formats.arrow import PARQUET_SUFFIXES
from pincvi.data.formats.files import PathLike
from pincvi.data.source import option
from pincvi.errors import InputError

_END = 2**24  # bytes at each end of a file in which its mark is sought


@dataclass(frozen=True)
class Kind:
    """A kind of output."""

    name: str
    recognises: Callable[[Path], bool]


def _has_mark(opening: bytes, mark: bytes, path: Path) -> bool:
    """The file starts with the pattern `opening`, so an archive that holds one of the kind is not of the kind."""
    with path.open("rb") as file:
        head = file.read(_END)
        file.seek(max(path.stat().st_size - _END, 0))
        return bool(re.match(opening, head, re.DOTALL | re.IGNORECASE)) and (mark in head or mark in file.read())


MODEL = Kind("a pincvi model", partial(_has_mark, rb".{8}\{", b'{"__metadata__":{"pincvi":'))
ONNX = Kind("a scorer that pincvi exported", partial(_has_mark, b"\x08", b"\n\x06pincvi\x12"))  # its metadata's key
REPORT = Kind("a pincvi report", partial(_has_mark, b"<!doctype html", b"<footer>Made with pincvi "))
RECORD = Kind("the provenance of scores", partial(_has_mark, rb"\W*\{", b'"record_version"'))
TABLE = Kind("a table", lambda path: True)  # its kind is judged by `write_table`, once its columns are known


def check_output(path: PathLike, kind: Kind, inputs: Iterable[Path | None] = (), *, force: bool = False) -> None:
    """Refuses an output that cannot be written, or would replace one of the `inputs` or a file of another kind.

    `force` waives only the last of these.
    """
    if kind is TABLE and Path(path).suffix.lower() not in (".csv", ".xlsx", *PARQUET_SUFFIXES):
        raise InputError(f"Cannot tell which format to write {path} in. End the name with .csv, .parquet or .xlsx.")
    target, used = _target(path), {each.resolve() for each in inputs if each}
    if target in used:
        raise InputError(f"Writing {path} would replace another file of this command. Choose another name.")
    if used & set(target.parents):
        raise InputError(f"{path} is inside the folder of responses, which is read whole. Choose another place.")
    if not force and target.exists() and target.stat().st_size and not kind.recognises(Path(path)):
        raise InputError(
            f"{path} exists and is not {kind.name}, so writing there would destroy it. Choose another name, or "
            f"replace it with {option('force')}."
        )


@contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends without an exception."""
    with whole_files(path) as (file,):
        yield file


@contextmanager
def whole_files(*paths: PathLike) -> Iterator[list[BinaryIO]]:
    """Files that can be read back, and that take their places together once all of them are on the disk."""
    targets = list(map(_target, paths))
    drafts = [target.with_name(f".{uuid.uuid4().hex}.part") for target in targets]
    try:
        with ExitStack() as stack:
            yield [stack.enter_context(_drafting(*pair)) for pair in zip(drafts, targets, strict=True)]
        _rename(drafts, targets)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"There is no room for {paths[0]} ({error.strerror}). Any earlier file of that name is intact."
        ) from None
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def _target(path: PathLike) -> Path:
    """The file that writing to `path` would make or replace."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InputError(f"Cannot write {path}: there is no writable folder {target.parent}. Create it first.")
    return target


def _rename(drafts: list[Path], targets: list[Path]) -> None:
    """Ctrl-C between two renames takes effect after the last."""
    try:
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    except KeyboardInterrupt:
        for draft, target in zip(drafts, targets, strict=True):
            if draft.exists() and not drafts[0].exists():
                draft.replace(target)
        raise


@contextmanager
def _drafting(draft: Path, target: Path) -> Iterator[BinaryIO]:
    """On Linux's local disks the file has no name until it is whole, so that even a killed process leaves nothing."""
    mode = target.stat().st_mode & 0o777 if target.exists() else 0o666
    try:
        descriptor, named = os.open(draft.parent, os.O_TMPFILE | os.O_RDWR, mode), False
    except (AttributeError, OSError):
        descriptor, named = os.open(draft, os.O_CREAT | os.O_RDWR | getattr(os, "O_BINARY", 0), mode), True
    with os.fdopen(descriptor, "w+b") as file:
        yield file
        file.flush()
        os.fsync(descriptor)
        if not named:  # given any directory descriptor, Python follows the link under /proc
            os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
    if target.exists():
        draft.chmod(mode)
