"""The progress bar of a fit."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from pincvi.inference.history import STAGES, Entry


@contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[Entry], None]]:
    """A listener that draws on stderr, if that is a terminal or a notebook."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    hidden = not (shown and (console.is_terminal or console.is_jupyter))
    bar = Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False)
    with nullcontext() if hidden else bar:  # in older versions of rich, a hidden one still ends with a line break
        task = bar.add_task("Fitting", total=len(STAGES))
        seen: Counter[str] = Counter()

        def listen(entry: Entry) -> None:
            # No stage knows its length, so each creeps towards its end.
            seen[entry.stage] += 1
            stage = STAGES.index(entry.stage)
            text = f"Fitting, {entry.stage}: {entry.measure} {entry.value:.3f}"
            bar.update(task, completed=stage + 1 - 0.6 ** seen[entry.stage], description=text)

        yield listen
