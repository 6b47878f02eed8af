"""Choosing the device to work on."""

import os
import re
import warnings

import torch

from pincvi.errors import InputError

_EMBEDDED = (53, 62, 72, 87, 101)  # Jetson's compute capabilities, which run only the binaries built for them


def resolve_device(name: str | torch.device) -> torch.device:
    """The device that `name` stands for. "auto" takes a GPU that torch can run on, and otherwise the CPU."""
    if name == "auto":
        if not torch.cuda.is_available():
            return torch.device("cpu")
        try:
            return resolve_device("cuda")
        except InputError:
            return torch.device("cpu")
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"There is no device {name!r}. Choose 'auto', 'cpu', 'cuda' or one GPU, as in 'cuda:0'.")
    return device if device.type == "cpu" else _gpu(device)


def _gpu(device: torch.device) -> torch.device:
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no GPU '{device}' here. Use the device 'cpu', or install torch for CUDA.")
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own, of the card that is refused below
            index = _own_index() if device.index is None else device.index
            major, minor = torch.cuda.get_device_capability(index)
    except RuntimeError as error:  # as in a process forked from one that has used the GPU
        raise InputError(f"torch cannot use the GPU in this process ({error}). Use the device 'cpu'.") from None
    if not _has_kernels(10 * major + minor):
        raise InputError(
            f"This build of torch has no kernels for GPU {index}, of compute capability {major}.{minor}. Use the "
            "device 'cpu', or install a build for this card."
        )
    return torch.device("cuda", index)


def _own_index() -> int:
    """The processes that torchrun starts on a machine take its GPUs in turn, unless the program has chosen one."""
    return torch.cuda.current_device() or int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()


def _has_kernels(card: int) -> bool:
    """A binary (sm) runs on later cards of its major version, and PTX (compute) on any later card.

    A ROCm build lists neither, and is taken on trust.
    """
    builds = re.findall(r"(sm|compute)_(\d+)(a?)", " ".join(torch.cuda.get_arch_list()))

    def runs(kind: str, built: int, specific: bool) -> bool:
        if specific or (kind == "sm" and (card in _EMBEDDED or built in _EMBEDDED)):
            return built == card
        return built <= card and (kind == "compute" or built // 10 == card // 10)

    return not builds or any(runs(kind, int(built), bool(specific)) for kind, built, specific in builds)
