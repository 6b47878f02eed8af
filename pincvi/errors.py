"""What pincvi raises and warns."""

from pincvi.terminal import printable


class _Message(Exception):
    """It may quote a name from a user's file, and is often shown on a terminal."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(_Message, ValueError):
    """The input cannot be used. The message says where the fault is and how to mend it."""


class FitWarning(_Message, UserWarning):
    """The fit finished, but part of it deserves less trust than usual."""


class InputWarning(_Message, UserWarning):
    """A table was read as is usually meant, which may not be what this user meant."""


class BatchWarning(_Message, UserWarning):
    """The answers to some items depart from what the model expects, so the scores may be wrong."""
