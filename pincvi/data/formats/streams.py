"""The bytes and the text of a file that may be compressed."""

import io
import lzma
import re
from pathlib import Path
from typing import IO

import pyarrow as pa

from pincvi.data.source import option
from pincvi.errors import InputError

_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
_GLIMPSE = 2048  # characters
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_MARKUP = re.compile(r"\W{0,3}\s*(<(\?xml|!doctype|html|head|meta|table)|%PDF)", re.IGNORECASE)


def signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _CODECS


def _bytes(path: Path) -> IO[bytes]:
    codec = _CODECS.get(path.suffix.lower())
    return lzma.open(path) if codec == "xz" else pa.input_stream(str(path), codec)


def decoded(path: Path, encoding: str | None) -> io.TextIOWrapper:
    """Any line end becomes \\n."""
    return io.TextIOWrapper(_bytes(path), encoding=encoding or "utf-8")


def require_text(path: Path, encoding: str | None) -> None:
    """Names what the file is instead, so that its encoding does not get the blame."""
    with _bytes(path) as file:
        head = file.read(_GLIMPSE)
    text = head.decode(encoding or "utf-8", "replace")
    if _MARKUP.match(text):
        raise InputError(f"{path} is a web page, XML or PDF, whatever its name says. Save its table as .xlsx or CSV.")
    if len(_CONTROL.findall(text)) <= max(len(text) / 50, 2):
        return
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or not (any(head[::2]) and any(head[1::2])):
        raise InputError(f"{path} holds text in UTF-16. Give its {option('encoding')} as utf-16, or save it as UTF-8.")
    raise InputError(
        f"{path} holds binary data, and its name is not that of a binary format that pincvi reads. If it is "
        "compressed or a workbook, give it the right ending, such as .csv.gz or .xlsx. Otherwise save it as CSV."
    )
