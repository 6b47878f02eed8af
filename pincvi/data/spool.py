"""Room for more data than memory should hold."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import IO, TypeVar

IN_MEMORY = 2**27  # bytes

T = TypeVar("T")


class Spool:
    """Keeps the first things put in it as they are, and the rest in a temporary file that has no name."""

    def __init__(self) -> None:
        self._held = 0

    def put(self, thing: T, size: int) -> Callable[[], T]:
        """A function that gives the thing back. It takes `size` bytes."""
        self._held += size
        if self._held <= IN_MEMORY:
            return lambda: thing
        try:
            place = self._file.seek(0, os.SEEK_END)
            pickle.dump(thing, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The responses do not fit in the temporary folder {tempfile.gettempdir()} ({error}). Make room "
                "there, or name another folder in the environment variable TMPDIR."
            ) from None

        def get() -> T:
            self._file.seek(place)
            return pickle.load(self._file)

        return get

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        weakref.finalize(self, file.close)
        return file
