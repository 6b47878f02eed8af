"""What pincvi raises and warns."""


class InputError(ValueError):
    """The input cannot be used. The message says where the fault is and how to mend it."""


class FitWarning(UserWarning):
    """The fit finished, but part of it deserves less trust than usual."""


class InputWarning(UserWarning):
    """Part of a table was left out, as is usually meant."""


class BatchWarning(UserWarning):
    """The answers to some items depart from what the model expects, so the scores may be wrong."""
