"""Several processes at work on one fit, through torch.distributed.

The first process runs the fit and asks the others for sums over their shares of the people. Only it decides anything,
so processes whose arithmetic differs in the last digit cannot part ways and wait for each other for ever.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    def share(self, people: int) -> slice:
        """This process's rows among so many."""
        return slice(people * self.rank // self.size, people * (self.rank + 1) // self.size)

    def lead(self, work: Callable[[], T], helper: object) -> T:
        """Every process returns the result of `work`. The first runs it, while the others serve its `ask`."""
        if self.size == 1:
            return work()
        if self.rank == 0:
            result = work()
            self._broadcast((None, result))
            return result
        while True:
            method, arguments = self._broadcast(None)
            if method is None:
                return arguments
            self.gather(getattr(helper, method)(*arguments))

    def ask(self, helper: object, method: str, *arguments: object) -> list[Any]:
        """What that method of each process's helper gives, in order of rank."""
        if self.size > 1:
            self._broadcast((method, arguments))
        return self.gather(getattr(helper, method)(*arguments))

    def gather(self, own: T) -> list[T]:
        """For the first process, every process's value; for the others, nothing."""
        if self.size == 1:
            return [own]
        parcels: list[Any] = [None] * self.size
        with self._on_own_gpu():
            torch.distributed.gather_object(_pack(own), None if self.rank else parcels)
        return [] if self.rank else [own, *map(self._unpack, parcels[1:])]

    def agree(self, own: str) -> bool:
        """Whether every process has the same value."""
        every = [own] * self.size
        if self.size > 1:
            with self._on_own_gpu():
                torch.distributed.all_gather_object(every, own)
        return len(set(every)) == 1

    def _broadcast(self, message: object) -> Any:
        parcels = [None if self.rank else _pack(message)]
        with self._on_own_gpu():
            torch.distributed.broadcast_object_list(parcels)
        return self._unpack(parcels[0]) if self.rank else message

    def _on_own_gpu(self) -> torch.cuda.device:
        """Under NCCL, torch sends objects from its current GPU, which is the first one until it is told otherwise."""
        return torch.cuda.device(self.device if self.device.type == "cuda" else -1)

    def _unpack(self, parcel: Any) -> Any:
        return torch.load(io.BytesIO(parcel), self.device, weights_only=False)  # onto this process's own GPU


def _pack(message: object) -> bytes:
    parcel = io.BytesIO()
    torch.save(message, parcel, pickle_protocol=5)
    return parcel.getvalue()
