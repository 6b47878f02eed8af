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
def launched(device: str) -> Iterator[Process]:
    """Joins the process group, if torchrun started several processes. On GPUs each takes its own."""
    import torch

    from pincvi.calibration.options import resolve_device

    if not torch.distributed.is_torchelastic_launched() or os.environ["WORLD_SIZE"] == "1":
        yield Process()
        return
    on_gpus = resolve_device(device).type == "cuda"
    if on_gpus:
        torch.cuda.set_device(resolve_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    torch.distributed.init_process_group("nccl" if on_gpus else "gloo", timeout=_PATIENCE)
    try:
        process = Process(True, torch.distributed.get_rank() == 0)
        if not process.first:
            warnings.simplefilter("ignore")
        yield process
    finally:
        torch.distributed.destroy_process_group()
