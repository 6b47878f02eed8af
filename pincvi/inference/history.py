"""The record of a calibration's steps, and of what went wrong in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

STAGES = ("minibatch", "mode", "uncertainty", "check", "hmc", "nuts", "encoder")  # that entries are recorded under


@dataclass(frozen=True)
class Entry:
    stage: str  # one of STAGES
    step: int  # counted within the stage
    measure: str  # what the stage watches to know when to stop
    value: float


@dataclass
class History:
    listener: Callable[[Entry], None] = lambda entry: None
    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why the fit did not converge, each with its remedy

    def record(self, stage: str, step: int, measure: str, value: float) -> None:
        self.entries.append(Entry(stage, step, measure, value))
        self.listener(self.entries[-1])

    def record_steps(self, stage: str, before: int, measure: str, values: Sequence[float]) -> None:
        """Records a value for each of the steps that follow the step `before`."""
        for step, value in enumerate(values, before + 1):
            self.record(stage, step, measure, value)
