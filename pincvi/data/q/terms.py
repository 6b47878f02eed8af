"""What every layout of a Q-matrix shares: its limits, and the words that head its columns."""

import re
from collections.abc import Sequence

from pincvi.data.names import fold
from pincvi.errors import InputError

MOST_ITEMS = 50_000
MOST_ATTRIBUTES = 500
ITEM = r"(item|task|question)s?[._-]?(id|name|no)?"
ATTRIBUTE = r"(attribute|skill|kc)s?[._-]?(id|name)?"
EITHER = f"{ITEM}|{ATTRIBUTE}"


def headed(header: Sequence[object], word: str) -> list[int]:
    """The columns whose names match the pattern `word`."""
    return [column for column, name in enumerate(header) if re.fullmatch(word, fold(str(name)))]


def check_size(items: int, attributes: int, where: str) -> None:
    for count, most, kind in ((items, MOST_ITEMS, "items"), (attributes, MOST_ATTRIBUTES, "attributes")):
        if count > most:
            raise InputError(
                f"{where} has {count:,} {kind}, and the limit is {most:,}. If its rows are attributes, give the "
                "`layout` 'transposed' (--q-layout); otherwise split the test."
            )
