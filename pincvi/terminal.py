"""Text that is safe to show on a terminal, whatever names it holds."""

import functools
import re
import sys
from collections.abc import Callable
from typing import TextIO, TypeVar

T = TypeVar("T")

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # and those that reorder text


def printable(text: str) -> str:
    """The text with its control characters written out, as in \\x1b. Line breaks stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(message: object, stream: TextIO | None = None) -> None:
    """Prints to stdout or to `stream`. A character that its encoding lacks is written out too."""
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(printable(str(message)).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def as_printable(describe: Callable[[T], str]) -> Callable[[T], str]:
    """Decorates a `__repr__` or `__str__` that shows names."""
    return functools.wraps(describe)(lambda self: printable(describe(self)))
