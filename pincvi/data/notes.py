"""What a reader says of the things that it left out or decided."""

import logging
import warnings

from pincvi.errors import InputWarning

LOG = logging.getLogger("pincvi")


class Notes:
    """Says each thing once. One that is `quiet` only collects, for a table that is read again or merely looked at."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.said: list[str] = []
        self._quiet = quiet

    def warn(self, text: str, summary: str | None = None) -> None:
        """Of something that the user may have meant otherwise. Its `summary` is collected in its place."""
        if self._is_news(summary or text):
            warnings.warn(text, InputWarning, stacklevel=2)

    def tell(self, text: str) -> None:
        """Of something harmless, or asked for. The commands print it, and Python logs it."""
        if self._is_news(text):
            LOG.info("%s", text)

    def _is_news(self, text: str) -> bool:
        if new := text not in self.said:
            self.said.append(text)
        return new and not self._quiet
