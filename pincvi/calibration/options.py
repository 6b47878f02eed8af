"""Checks of the options that several calls share."""

from collections.abc import Collection
from numbers import Integral, Real

import numpy as np
import torch

from pincvi.errors import InputError
from pincvi.inference.process_group import ProcessGroup

_MAX_VALUES = 200


def choice(value: object, choices: Collection[str], what: str) -> str:
    name = value.strip().lower().replace("_", "-") if isinstance(value, str) else None
    if name is None or name not in choices:
        raise InputError(f"There is no {what} {value!r}. Choose from {', '.join(map(repr, choices))}.")
    return name


def whole_number(value: object, least: int, what: str) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} is {value!r}. Give a whole number of {least} or more.")
    return int(value)


def count(value: object, least: int) -> int:
    """Of plausible values."""
    if (number := whole_number(value, least, "The count of plausible values")) > _MAX_VALUES:
        raise InputError(f"The count of plausible values is {number:,}, and the limit is {_MAX_VALUES}. Give fewer.")
    return number


def generator(seed: object) -> np.random.Generator:
    return np.random.default_rng(whole_number(seed, 0, "The seed"))


def tails(level: object) -> tuple[float, float]:
    """The quantiles that bound a central interval."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"The interval's level is {level!r}. Give a number between 0 and 1, such as 0.9.")
    return (1 - float(level)) / 2, (1 + float(level)) / 2


def processes(device: torch.device, distributed: bool) -> ProcessGroup:
    if not distributed:
        return ProcessGroup(device)
    if not torch.distributed.is_initialized():
        raise InputError(
            "There is no process group. Call torch.distributed.init_process_group() in every process first."
        )
    return ProcessGroup(device, torch.distributed.get_rank(), torch.distributed.get_world_size())
