"""What a target is given to run a kernel with."""

from typing import NamedTuple

import torch
from torch import Tensor


class Within(NamedTuple):
    """A pointer into the scratch memory. A view of that would take ten times as long to make."""

    start: int  # in float32 entries
    dtype: torch.dtype


class Launch(NamedTuple):
    workers: int
    memory: Tensor  # every worker's scratch
    arguments: list[Tensor | int | Within]  # the kernel's, after the first
