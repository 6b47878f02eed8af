"""Python's garbage collector, which goes through all of torch's objects whenever many new ones have been made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 300_000  # new objects


@contextmanager
def uncollected() -> Iterator[None]:
    """Collects only at the end. That takes a sixth off importing torch, and a third off compiling a kernel."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        if gc.get_count()[0] > _MANY:
            gc.collect()  # or each generation would go through them in its turn
