"""Printing what the library logs of how it read a table."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pincvi.data.notes import LOG
from pincvi.terminal import say


class _Printer(logging.Handler):
    """A command may read a table twice, and says each thing once."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := record.getMessage()) not in self._said:
            self._said.add(text)
            say(f"Note: {text}", sys.stderr)


@contextmanager
def notes_shown(shown: bool) -> Iterator[None]:
    level, handlers = LOG.level, LOG.handlers
    LOG.setLevel(logging.INFO)
    LOG.handlers = [_Printer() if shown else logging.NullHandler()]
    try:
        yield
    finally:
        LOG.setLevel(level)
        LOG.handlers = handlers
