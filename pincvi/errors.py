"""What pincvi raises and warns."""

from pincvi.terminal import printable


class _Message(Exception):
    """It may quote a name from a user's file, and is often shown on a terminal."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(_Message, ValueError):
    """A ``ValueError`` that is raised for input that cannot be used.

    The message says where the fault is and how to mend it.
    """


class FitWarning(_Message, UserWarning):
    """A ``UserWarning`` that a fit finished, but deserves less trust than usual.

    For example, the fit did not converge, or the test measures an attribute too weakly to report.
    """


class InputWarning(_Message, UserWarning):
    """A ``UserWarning`` that a table may not have been read as it was meant.

    The message says what was assumed, such as that a column holds no item and was left out.
    """


class BatchWarning(_Message, UserWarning):
    """A ``UserWarning`` that the responses to some items depart from the model, so the scores may be wrong.

    The usual causes are a wrong key, swapped columns and leaked items.
    :attr:`Scores.departures <pincvi.Scores.departures>` lists the items.
    """
