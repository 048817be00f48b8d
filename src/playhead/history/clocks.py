"""Clocks: the one place that assigns ticks. A row sees the rows with a strictly smaller tick, and nothing else."""

import datetime
from collections.abc import Callable
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from playhead.base.arrays import Array, gather
from playhead.base.settings import (
    SECOND,
    Duration,
    Names,
    Registry,
    Settings,
    as_list,
    nanoseconds,
    wrong,
)
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.data.settings import Need
from playhead.history.keys import combine
from playhead.history.rounds import count_rounds, first_of_runs

LATER = 2**32
"""Above every training tick, on the clocks whose rows to predict see all history."""

Where = dict[
    str,
    Annotated[
        tuple[bool | int | float | str | None, ...], BeforeValidator(as_list), Field(min_length=1)
    ],
]


class Ticks(NamedTuple):
    """When each row enters history."""

    events: Array
    labels: Array
    """When its target and outcomes do. It is the very same array, unless they come late."""

    def map(self, function: Callable[[Array], Array]) -> Ticks:
        """Apply a function to both arrays, or once if they are the same."""
        events = function(self.events)
        if self.labels is self.events:
            return Ticks(events, events)
        return Ticks(events, function(self.labels))

    def take(self, rows: Array) -> Ticks:
        """Return the ticks of some rows."""
        return self.map(lambda ticks: gather(ticks, rows))

    def followed_by(self, later: Ticks) -> Ticks:
        """Return these ticks, and then those."""
        events = np.concatenate([self.events, later.events])
        if self.labels is self.events:
            return Ticks(events, events)
        return Ticks(events, np.concatenate([self.labels, later.labels]))

    def replacing(self, rows: Array, others: Ticks) -> Ticks:
        """Return these ticks, but with `others` for some rows."""
        if all(map(np.array_equal, self.take(rows), others, strict=True)):
            return self
        ticks = self.map(np.copy)
        ticks.labels[rows] = others.labels
        ticks.events[rows] = others.events
        return ticks


class Clock(Settings):
    kind: str
    has_order: ClassVar[bool] = True
    """Whether a larger tick means later, at least for one user."""

    def needs(self) -> list[Need]:
        return []

    def ticks(self, log: Log) -> Ticks:
        """The ticks of a training log."""
        raise NotImplementedError

    def later_ticks(self, log: Log, rows: Log, live: bool) -> Ticks:
        """The ticks of rows to predict from `log`. If they are `live`, they see the earlier ones among themselves."""
        at_once = np.zeros(len(rows), np.int64)
        return (self._replay(rows) if live else Ticks(at_once, at_once)).map(
            lambda ticks: LATER + ticks
        )

    def _replay(self, rows: Log) -> Ticks:
        return self.ticks(rows)

    def matching(self, log: Log) -> Array:
        """The rows that may train and validate."""
        return np.ones(len(log), bool)

    def block(self) -> int | None:
        """The length of a block, in nanoseconds or rows."""
        return None

    def edge(self, last: int) -> int:
        """One of the blocks' edges, for a log that ends at `last`."""
        return last

    def last_position(self, log: Log) -> int:
        """The position of the log's end, from which blocks are counted."""
        return log.end.when

    def position(self, log: Log) -> Array:
        """What makes one row later than another, when a user's rounds are counted or the log is cut."""
        return log.when


CLOCKS = Registry[Clock]("clock")


class _Flowing(Clock):
    """A clock that follows the rows as they came, perhaps in blocks."""

    together: Names = ()
    """Columns, such as a request's id. A user's rows that agree on them share the tick of the first."""

    def needs(self) -> list[Need]:
        return [Need(column, "id", "together") for column in self.together]

    def _spans(self, log: Log, when: Array, counted: int | None = None) -> Ticks:
        """When each row's group begins and ends, among the first `counted` rows and the row itself."""
        if not self.together:
            return Ticks(when, when)
        parts = [log.ids(name) for name in self.together]
        groups = combine([log.users, *parts])
        is_alone = np.any([part.codes == 0 for part in parts], axis=0)
        first = np.full(groups.size, when.max(initial=0))
        last = np.full(groups.size, when.min(initial=0))
        np.minimum.at(first, groups.codes[:counted], when[:counted])
        np.maximum.at(last, groups.codes[:counted], when[:counted])
        ends = np.minimum(first[groups.codes], when), np.maximum(last[groups.codes], when)
        return Ticks(*(np.where(is_alone, when, end) for end in ends))

    def _in_blocks(self, ticks: Ticks, edge: int) -> Ticks:
        length = self.block()
        return (
            ticks
            if length is None
            else ticks.map(lambda when: edge - (edge - when) // length * length)
        )


@CLOCKS.register
class Time(_Flowing):
    """A row sees the rows with an earlier time or, with `refresh`, those of earlier blocks."""

    kind: str = "time"
    refresh: Duration | None = None
    at: datetime.time | None = None
    """A time of day, in UTC, that fixes the blocks' edges. By default they are counted from the log's last time."""
    delay: Duration | None = None
    """Events count at once, but their labels and outcomes only for rows more than this much later."""

    @model_validator(mode="after")
    def _check_at(self) -> Self:
        if self.at is not None and not self.refresh:
            raise wrong("at", "needs `refresh`, the length of a block.")
        return self

    def block(self) -> int | None:
        return nanoseconds(self.refresh) if self.refresh else None

    def edge(self, last: int) -> int:
        if self.at is None:
            return last
        day = datetime.date(1970, 1, 5)  # a Monday, so that weekly blocks end on one
        return (
            int(datetime.datetime.combine(day, self.at, self.at.tzinfo or datetime.UTC).timestamp())
            * SECOND
        )

    def position(self, log: Log) -> Array:
        return self._spans(log, log.when).events

    def ticks(self, log: Log) -> Ticks:
        return self.ticks_at(self._spans(log, log.when), log.end.when)

    def later_ticks(self, log: Log, rows: Log, live: bool) -> Ticks:
        both = log.followed_by(rows) if self.together else rows
        spans = self._spans(both, both.when, None if live else len(log))
        return self.ticks_at(spans.map(lambda when: when[len(both) - len(rows) :]), log.end.when)

    def ticks_at(self, times: Ticks, last: int) -> Ticks:
        """The ticks of times, for a log that ends at `last`."""
        delayed = (
            Ticks(times.events, times.labels + nanoseconds(self.delay)) if self.delay else times
        )
        return self._in_blocks(delayed, self.edge(last))

    def first_times(self, tick: int, last: int) -> Array:
        """Return the earliest time of an event, and of a label, that enters at a tick or later."""
        start = tick
        if length := self.block():
            edge = self.edge(last)
            start = edge + (tick - 1 - edge) // length * length + 1
        delay = nanoseconds(self.delay) if self.delay else 0
        return np.array([start, start - delay])


@CLOCKS.register
class Order(_Flowing):
    """A row sees the rows above it in the file or, with `refresh`, those of earlier blocks of so many rows."""

    kind: str = "order"
    refresh: int | None = Field(None, gt=0)

    def block(self) -> int | None:
        return self.refresh

    def last_position(self, log: Log) -> int:
        return log.end.place

    def position(self, log: Log) -> Array:
        return self._spans(log, log.places).events

    def ticks(self, log: Log) -> Ticks:
        return self._in_blocks(self._spans(log, log.places), log.end.place)

    def _replay(self, rows: Log) -> Ticks:
        return self._in_blocks(self._spans(rows, np.arange(len(rows))), -1)


@CLOCKS.register
class Peel(Clock):
    """A row sees what is left once its own round is peeled off every user."""

    kind: str = "peel"
    where: Where = Field(default_factory=dict)
    first: bool = False

    @model_validator(mode="after")
    def _check_first(self) -> Self:
        if self.first and not self.where:
            raise wrong("first", "needs `where`, to say which rows make a run.")
        return self

    def needs(self) -> list[Need]:
        return [Need(column, "id", f"where.{column}") for column in self.where]

    def matching(self, log: Log) -> Array:
        matching = log.matches(self.where)
        return first_of_runs(log.users.codes, log.when, matching) if self.first else matching

    def ticks(self, log: Log) -> Ticks:
        rounds = count_rounds(log.users.codes, log.when, self.matching(log)).astype(np.int64)
        most = log.part_of.place + 1 if log.part_of else rounds.max(initial=0)
        ticks = np.where(rounds > 0, -rounds, -most - 1)
        return Ticks(ticks, ticks)


@CLOCKS.register
class Folds(Clock):
    """A row sees the other folds. Its fold follows from its user, item and time, so copies of a row share one."""

    kind: str = "folds"
    n: int = Field(20, ge=2, le=100)
    has_order: ClassVar[bool] = False

    def ticks(self, log: Log) -> Ticks:
        ticks = (uniform(log.draws(), "folds") * self.n).astype(np.int64)
        return Ticks(ticks, ticks)

    def _replay(self, rows: Log) -> Ticks:
        ticks = np.unique(rows.when, return_inverse=True)[1]
        return Ticks(ticks, ticks)
