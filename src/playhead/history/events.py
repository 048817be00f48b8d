"""Events: the rows that enter history, each at the tick that the clock gives it."""

from dataclasses import dataclass
from typing import Self

from playhead.base.arrays import Array
from playhead.data.log import Log
from playhead.history.clocks import Clock, Ticks


@dataclass(frozen=True)
class Events:
    """A log under a clock, in the order of its file."""

    clock: Clock
    log: Log
    ticks: Ticks

    @classmethod
    def of(cls, clock: Clock, log: Log) -> Self:
        """Return the events of a training log."""
        return cls(clock, log, clock.ticks(log))

    def __len__(self) -> int:
        return len(self.log)

    def take(self, rows: Array) -> Self:
        """Return some of the events, with the ticks that they have here."""
        return type(self)(self.clock, self.log.take(rows), self.ticks.take(rows))
