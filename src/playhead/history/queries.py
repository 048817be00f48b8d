"""Queries: rows that ask for features. Each sees the events before it, and is no event itself."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from playhead.base.arrays import Array, gather
from playhead.data.log import Log
from playhead.history.clocks import Ticks
from playhead.history.events import Events
from playhead.history.in_log import ticks_in_log


@dataclass(frozen=True)
class Queries:
    """Some rows of a table, each of which asks about a user, and perhaps an item, at a tick.

    A row keeps its number in the table all the way to its prediction.
    """

    table: Log
    """What the queries ask about and, in training, their labels and weights."""
    ticks: Ticks
    """For each row of the table: when it is asked, and when its label becomes known."""
    rows: Array
    """The rows that are asked, in the order in which their features are wanted."""
    are_events: bool = False
    """Whether the table is the events' own log. The engine then needs no second copy of it."""
    visible: Array | None = None
    """Marks the only events that they may see, as where others are held out. None for all."""

    @classmethod
    def of(cls, table: Log, ticks: Ticks) -> Self:
        """Ask about every row of a table that is not the events' log."""
        return cls(table, ticks, np.arange(len(table), dtype=np.int32))

    @classmethod
    def about(cls, events: Events, rows: Array, visible: Array | None = None) -> Self:
        """Ask about some events, each at its own tick, just before it enters history."""
        return cls(events.log, events.ticks, rows, are_events=True, visible=visible)

    @classmethod
    def to_predict(cls, events: Events, table: Log) -> Self:
        """Ask about rows to predict. One that is among the events takes its own tick there."""
        ticks = events.clock.later_ticks(events.log, table, live=False)
        own_ticks = ticks_in_log(events.clock, events.log, events.ticks.events, table)
        return cls.of(table, ticks.map(lambda later: np.minimum(later, own_ticks)))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def log(self) -> Log:
        """The rows that are asked, as a log of their own."""
        return self.table.take(self.rows)

    @property
    def labels(self) -> Array:
        """Each query's label."""
        return gather(self.table.target, self.rows)

    @property
    def weights(self) -> Array | None:
        """Each query's weight, if the table has weights."""
        return None if self.table.weights is None else gather(self.table.weights, self.rows)

    def take(self, places: Array) -> Self:
        """Return the queries at these places."""
        return replace(self, rows=self.rows[places])
