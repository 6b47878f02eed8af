"""Keeping float32 arithmetic at its full precision, whatever the calling program has asked of torch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_DEVICES = ("cpu", "cuda")


@contextmanager
def full_precision() -> Iterator[None]:
    """Turns off autocast, TF32 and bfloat16 products, and afterwards restores them. It also serves as a decorator.

    TF32 moves a score by about 3e-4, where a saved model promises 1e-5.
    """
    with ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, _DEVICES):
            stack.enter_context(torch.autocast(device, enabled=False))
        _PIN.acquire()
        stack.callback(_PIN.release)
        yield


class _Pin:
    """torch's settings belong to the whole process, so the first thread in sets them and the last one out restores."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._restore: Callable[[], None] = lambda: None

    def acquire(self) -> None:
        with self._lock:
            if not self._holders:
                self._restore = _use_ieee()
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore()


def _use_ieee() -> Callable[[], None]:
    """Returns the function that undoes it. Convolutions and recurrent layers matter only to a user's own encoder."""
    backends: Any = torch.backends
    on_cpu = backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn
    if not torch.cuda.is_available() and all(each.fp32_precision == "none" for each in on_cpu):
        return lambda: None  # as torch starts; setting it all would take a tenth as long as scoring one examinee
    products = backends.cuda.matmul, backends.mkldnn.matmul
    layers = backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.conv, backends.mkldnn.rnn
    before, overall, cudnn = [(each, each.fp32_precision) for each in (*products, *layers)], "highest", True
    # torch has older settings for the same things, and raises wherever it finds the two kinds at odds.
    with suppress(RuntimeError):
        overall = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    backends.cudnn.allow_tf32 = False
    for each in layers:
        each.fp32_precision = "ieee"

    def restore() -> None:
        torch.set_float32_matmul_precision(overall)
        backends.cudnn.allow_tf32 = cudnn
        for each, precision in before:
            each.fp32_precision = "none"  # a setting that followed a more general one goes on following it
            if each.fp32_precision != precision:
                each.fp32_precision = precision

    return restore


_PIN = _Pin()
