"""Finding the stored events that enter history between two ticks.

That is possible on the time and the order clock, where a later event never has an earlier tick.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array
from playhead.data.log import Log
from playhead.history.clocks import Clock, Order, Ticks, Time
from playhead.history.events import Events
from playhead.history.store import EventStore


class Entered(NamedTuple):
    """How many events have entered history at some tick, and how many of their labels."""

    events: int
    labels: int


def has_flow(clock: Clock) -> bool:
    """Whether each event's tick follows from its own time or place."""
    return isinstance(clock, Time | Order) and not clock.together


@dataclass(frozen=True)
class Flow:
    """The stored events in the order of their ticks. An event's place in that is its *rank*.

    On the order clock, a tick here is the event's number. Blocks make no difference to rows to
    predict, which see all history.
    """

    clock: Clock
    store: EventStore

    def entered(self, tick: int | None) -> Entered:
        """Count what enters strictly before a tick. None stands for the very beginning."""
        if tick is None:
            return Entered(0, 0)
        if not isinstance(self.clock, Time):
            count = min(tick, len(self.store))
            return Entered(count, count)
        times = self.clock.first_times(tick, self.store.latest_time)
        return Entered(*self.store.by_time.times.search(times).tolist())

    def rows(self, start: int, stop: int) -> Array:
        """Return the numbers of the events with the ranks from `start` up to `stop`."""
        if isinstance(self.clock, Time):
            return self.store.by_time.rows.part(start, stop)
        return np.arange(start, stop, dtype=np.int32)

    def tick_at(self, rank: int) -> int:
        """Return the tick of the event with this rank."""
        if not isinstance(self.clock, Time):
            return rank
        return int(self._ticks_of_times(self.store.by_time.times.part(rank, rank + 1)).events[0])

    def first_tick_since(self, time: int) -> int:
        """Return the least tick that an event dated at or after this time has, or could get."""
        if isinstance(self.clock, Time):
            return int(self._ticks_of_times(np.array([time])).events[0])
        index = self.store.by_time
        start = int(index.times.search(np.array([time]))[0])
        return int(index.rows.part(start, len(self.store)).min(initial=len(self.store)))

    def earliest_time(self, tick: int) -> int | None:
        """Return the earliest time that a row with this tick or a later one can have, if any."""
        if not isinstance(self.clock, Time):
            return None
        return int(self.clock.first_times(tick, self.store.latest_time)[0])

    def ticks(self, log: Log, numbers: Array) -> Ticks:
        """Return the ticks of rows that have, or would get, these numbers in the store."""
        if isinstance(self.clock, Time):
            return self._ticks_of_times(log.when)
        numbers = numbers.astype(np.int64)
        return Ticks(numbers, numbers)

    def events(self, numbers: Array) -> Events:
        """Return the events with these ascending numbers."""
        is_all = len(numbers) == len(self.store)
        log = self.store.log if is_all else self.store.take(numbers)
        return Events(self.clock, log, self.ticks(log, numbers))

    def positions(self, log: Log, numbers: Array) -> Array:
        """Return what orders these events: their times or, on the order clock, their numbers."""
        return log.when if isinstance(self.clock, Time) else numbers.astype(np.int64)

    def at_positions(self, positions: Array) -> Array:
        """Return the events that have one of these positions."""
        return self.store.at_times(positions) if isinstance(self.clock, Time) else positions

    def _ticks_of_times(self, times: Array) -> Ticks:
        assert isinstance(self.clock, Time)
        return self.clock.ticks_at(Ticks(times, times), self.store.latest_time)
