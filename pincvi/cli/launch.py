"""Running under torchrun."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

_PATIENCE = timedelta(days=7)  # the others wait while the first process works alone, or writes


@dataclass(frozen=True)
class Process:
    distributed: bool = False
    first: bool = True  # only the first writes and warns


@contextmanager
def launched() -> Iterator[Process]:
    """Joins the process group, if torchrun started several processes.

    They exchange only pickles, so gloo serves on GPUs too, and any number of processes can share a card.
    """
    import torch

    if not torch.distributed.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
        yield Process()
        return
    torch.distributed.init_process_group("gloo", timeout=_PATIENCE)
    process = Process(True, torch.distributed.get_rank() == 0)
    if not process.first:
        warnings.simplefilter("ignore")
    yield process
    # A process that has failed must not wait here for the others. It exits, and torchrun then stops them.
    torch.distributed.destroy_process_group()
