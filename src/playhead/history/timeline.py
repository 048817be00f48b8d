"""Events and queries in the order of their ticks. The one place that decides what a query sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.sorting import inverse, sort_rows
from playhead.data.log import Log
from playhead.history.clocks import LATER, Clock, Ticks
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.history.sweep import Sweep


class Reads(NamedTuple):
    """The rows of a timeline that get features, and the sweeps that read them."""

    rows: Array
    """In the order in which their features are wanted. None is there twice."""
    sweeps: list[Sweep]


class _Audience(NamedTuple):
    """Rows of a timeline that may see the same events."""

    rows: Array
    visible: Array


@dataclass(frozen=True)
class Timeline:
    """The events' rows, and those of queries that are no events, sorted together."""

    clock: Clock
    log: Log
    ticks: Ticks
    origin: Array
    """Each row's number before sorting: the events', and then the other rows'."""
    event_count: int

    @classmethod
    def of(cls, events: Events, queries: Queries | None = None, orders_ties: bool = True) -> Self:
        """Sort the events, with the table of `queries` if that is another one.

        Without `orders_ties`, rows of one time keep the file's order, which is faster.
        """
        log = events.log
        ticks = events.ticks
        if queries is not None and not queries.are_events:
            log = log.followed_by(queries.table)
            ticks = ticks.followed_by(queries.ticks)
        origin = sort_rows(*sort_keys(events.clock, log, ticks.events, orders_ties))
        ordered = log.take(origin)

        def in_order(values: Array) -> Array:
            is_the_time = values is log.arrays.get("time")  # which is sorted already
            return ordered.when if is_the_time else gather(values, origin)

        return cls(events.clock, ordered, ticks.map(in_order), origin, len(events))

    @cached_property
    def places(self) -> Array:
        """Where each row went: the inverse of `origin`."""
        return inverse(self.origin)

    def marks(self, visible: Array | None = None) -> Array:
        """Mark the rows that are events or, given marks in the events' order, those events."""
        if visible is None:
            return self.origin < self.event_count
        others = np.zeros(len(self.origin) - self.event_count, bool)
        return gather(np.concatenate([visible, others]), self.origin)

    def in_order(self, queries: Queries) -> Queries:
        """Sort queries about events as the timeline is, so that the file's order plays no part."""
        if not queries.are_events:  # their task has put them in order
            return queries
        is_asked = np.zeros(self.event_count, bool)
        is_asked[queries.rows] = True
        return replace(queries, rows=self.origin[self.marks(is_asked)])

    def reads(self, *queries: Queries) -> Reads:
        """Plan the sweeps that answer these queries. No two may ask about the same row."""
        rows = []
        alike: dict[int, list[Array]] = {}  # by the marks of what they may see
        for part in queries:
            numbers = part.rows if part.are_events else part.rows + np.int32(self.event_count)
            rows.append(gather(self.places, numbers))
            alike.setdefault(id(part.visible), []).append(rows[-1])
        marks = {id(part.visible): part.visible for part in queries}
        audiences = [_Audience(np.concatenate(alike[key]), self.marks(marks[key])) for key in alike]
        return Reads(np.concatenate(rows), self._sweeps(audiences))

    def reads_at(self, rows: Array, visible: Array | None = None) -> Reads:
        """As `reads`, for rows and marks that are in the timeline's own order."""
        audience = _Audience(rows, self.marks() if visible is None else visible)
        return Reads(rows, self._sweeps([audience]))

    def _sweeps(self, audiences: Sequence[_Audience]) -> list[Sweep]:
        if len(audiences) > 1 and all(map(self._hides_only_its_future, audiences)):
            rows = np.concatenate([audience.rows for audience in audiences])
            audiences = [_Audience(rows, self.marks())]
        sweeps = [sweep for audience in audiences for sweep in self._sweeps_for(audience)]
        return [sweep for sweep in sweeps if len(sweep.reads)] or sweeps[-1:]

    def _hides_only_its_future(self, audience: _Audience) -> bool:
        """Whether the clock alone keeps them from the hidden events, as it does before a cut."""
        if not (self.clock.has_order and len(audience.rows)):
            return self.clock.has_order
        hidden = self.ticks.events[self.marks() & ~audience.visible]
        return bool((hidden >= self.ticks.events[audience.rows.max()]).all())

    def _sweeps_for(self, audience: _Audience) -> list[Sweep]:
        ticks = self.ticks.events
        history = rows_where(audience.visible)
        reads = self._ascending(audience.rows)
        if self.clock.has_order:
            return [Sweep(history, reads, ticks)]

        # On the folds clock, a row in a fold sees the other folds. Later rows see all before them.
        in_folds = reads[ticks[reads] < LATER]
        fold_history = history[ticks[history] < LATER]
        sweeps = []
        for fold in np.flatnonzero(np.bincount(ticks[in_folds])):
            other_folds = fold_history[ticks[fold_history] != fold]
            sweeps.append(Sweep(other_folds, in_folds[ticks[in_folds] == fold], ticks=None))
        return [*sweeps, Sweep(history, reads[len(in_folds) :], ticks)]

    def _ascending(self, rows: Array) -> Array:
        if len(rows) == len(self.log):
            return np.arange(len(rows), dtype=np.int32)
        is_read = np.zeros(len(self.log), bool)
        is_read[rows] = True
        return rows_where(is_read)


def sort_keys(clock: Clock, log: Log, ticks: Array, orders_ties: bool = True) -> list[Array]:
    """Return what a timeline sorts by: the tick, then the time, then `Log.tie_keys`.

    Rows that are still equal keep the file's order.
    """
    if clock.kind == "order":
        return [ticks]
    if clock.kind == "peel" and not log.data.time:
        return [ticks, log.places]
    keys = [ticks]
    if log.data.time and log.when is not ticks:
        keys.append(log.when)
    if orders_ties:
        keys += log.tie_keys()
    return keys
