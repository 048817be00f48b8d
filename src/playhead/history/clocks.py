"""Clocks: the one place that assigns ticks.

A row sees the rows with a strictly smaller tick, and nothing else.
"""

import datetime
from collections.abc import Callable
from typing import Annotated, ClassVar, NamedTuple, Self, override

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
A_MONDAY = datetime.date(1970, 1, 5)
"""Blocks at a time of day are counted from this date, so that weekly ones end on a Monday."""

Where = dict[
    str,
    Annotated[
        tuple[bool | int | float | str | None, ...], BeforeValidator(as_list), Field(min_length=1)
    ],
]
"""For each of some columns, the values that a row may have in it."""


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
    """The rule for which rows each row may see."""

    kind: str
    has_order: ClassVar[bool] = True
    """Whether a larger tick means later, at least for one user."""

    def needs(self) -> list[Need]:
        """Return the columns that the clock reads."""
        return []

    def ticks(self, log: Log) -> Ticks:
        """Return the ticks of a training log."""
        raise NotImplementedError

    def later_ticks(self, log: Log, rows: Log, live: bool) -> Ticks:
        """Return the ticks of rows to predict from `log`.

        If they are `live`, each also sees the earlier ones among them.
        """
        if live:
            among_themselves = self._replay(rows)
        else:
            at_once = np.zeros(len(rows), np.int64)
            among_themselves = Ticks(at_once, at_once)
        return among_themselves.map(lambda ticks: LATER + ticks)

    def _replay(self, rows: Log) -> Ticks:
        """Return ticks that order live rows among themselves."""
        return self.ticks(rows)

    def matching(self, log: Log) -> Array:
        """Mark the rows that may train and validate."""
        return np.ones(len(log), bool)

    def block(self) -> int | None:
        """Return the length of a block, in nanoseconds or rows, if there are blocks."""
        return None

    def edge(self, last: int) -> int:
        """Return one of the blocks' edges, for a log that ends at `last`."""
        return last

    def last_position(self, log: Log) -> int:
        """Return the position of the log's end, from which blocks are counted."""
        return log.end.when

    def position(self, log: Log) -> Array:
        """Return what makes one row later than another, for counting rounds or cutting the log."""
        return log.when


CLOCKS = Registry[Clock]("clock")


class _Sequential(Clock):
    """A clock that follows the rows as they came, perhaps in blocks."""

    together: Names = ()
    """Columns, such as a request's id. A user's rows that agree on them share the first's tick."""

    @override
    def needs(self) -> list[Need]:
        return [Need(column, "id", "together") for column in self.together]

    def _grouped(self, log: Log, when: Array, counted: int | None = None) -> Ticks:
        """Return when each row's group begins, for its event, and when it ends, for its label.

        A group is the rows that are `together`, among the first `counted` and the row itself.
        """
        if not self.together:
            return Ticks(when, when)
        parts = [log.ids(name) for name in self.together]
        groups = combine([log.users, *parts])
        first = np.full(groups.size, when.max(initial=0))
        last = np.full(groups.size, when.min(initial=0))
        np.minimum.at(first, groups.codes[:counted], when[:counted])
        np.maximum.at(last, groups.codes[:counted], when[:counted])
        has_blank = np.any([part.codes == 0 for part in parts], axis=0)  # such a row is alone
        return Ticks(
            events=np.where(has_blank, when, np.minimum(first[groups.codes], when)),
            labels=np.where(has_blank, when, np.maximum(last[groups.codes], when)),
        )

    def _in_blocks(self, ticks: Ticks, edge: int) -> Ticks:
        """Round each tick up to the end of its block."""
        length = self.block()
        if length is None:
            return ticks
        return ticks.map(lambda when: edge - (edge - when) // length * length)


@CLOCKS.register
class Time(_Sequential):
    """A row sees the rows with an earlier time or, with `refresh`, those of earlier blocks."""

    kind: str = "time"
    refresh: Duration | None = None
    at: datetime.time | None = None
    """A time of day, in UTC, that fixes the blocks' edges.

    By default they are counted from the log's last time.
    """
    delay: Duration | None = None
    """Events count at once, but their labels and outcomes only for rows over this much later."""

    @model_validator(mode="after")
    def _check_at(self) -> Self:
        if self.at is not None and not self.refresh:
            raise wrong("at", "needs `refresh`, the length of a block.")
        return self

    @override
    def block(self) -> int | None:
        return nanoseconds(self.refresh) if self.refresh else None

    @override
    def edge(self, last: int) -> int:
        if self.at is None:
            return last
        edge = datetime.datetime.combine(A_MONDAY, self.at, self.at.tzinfo or datetime.UTC)
        return int(edge.timestamp()) * SECOND

    @override
    def position(self, log: Log) -> Array:
        return self._grouped(log, log.when).events

    @override
    def ticks(self, log: Log) -> Ticks:
        return self.ticks_at(self._grouped(log, log.when), log.end.when)

    @override
    def later_ticks(self, log: Log, rows: Log, live: bool) -> Ticks:
        both = log.followed_by(rows) if self.together else rows
        times = self._grouped(both, both.when, counted=None if live else len(log))
        start = len(both) - len(rows)
        return self.ticks_at(times.map(lambda when: when[start:]), log.end.when)

    def ticks_at(self, times: Ticks, last: int) -> Ticks:
        """Return the ticks of times, for a log that ends at `last`."""
        if self.delay:
            times = Ticks(times.events, times.labels + nanoseconds(self.delay))
        return self._in_blocks(times, self.edge(last))

    def first_times(self, tick: int, last: int) -> Array:
        """Return the earliest time of an event, and of a label, that enters at a tick or later."""
        start = tick
        if length := self.block():
            edge = self.edge(last)
            start = edge + (tick - 1 - edge) // length * length + 1
        delay = nanoseconds(self.delay) if self.delay else 0
        return np.array([start, start - delay])


@CLOCKS.register
class Order(_Sequential):
    """A row sees the rows above it in the file.

    With `refresh` it sees those of earlier blocks of so many rows.
    """

    kind: str = "order"
    refresh: int | None = Field(None, gt=0)

    @override
    def block(self) -> int | None:
        return self.refresh

    @override
    def last_position(self, log: Log) -> int:
        return log.end.place

    @override
    def position(self, log: Log) -> Array:
        return self._grouped(log, log.places).events

    @override
    def ticks(self, log: Log) -> Ticks:
        return self._in_blocks(self._grouped(log, log.places), log.end.place)

    @override
    def _replay(self, rows: Log) -> Ticks:
        return self._in_blocks(self._grouped(rows, np.arange(len(rows))), edge=-1)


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

    @override
    def needs(self) -> list[Need]:
        return [Need(column, "id", f"where.{column}") for column in self.where]

    @override
    def matching(self, log: Log) -> Array:
        matching = log.matches(self.where)
        return first_of_runs(log.users.codes, log.when, matching) if self.first else matching

    @override
    def ticks(self, log: Log) -> Ticks:
        rounds = count_rounds(log.users.codes, log.when, self.matching(log)).astype(np.int64)
        # Rows with no round come before all others. A shard cannot count other users' rounds, but
        # they are no more than the whole log's rows.
        most = log.part_of.place + 1 if log.part_of else rounds.max(initial=0)
        ticks = np.where(rounds > 0, -rounds, -most - 1)
        return Ticks(ticks, ticks)


@CLOCKS.register
class Folds(Clock):
    """A row sees the other folds.

    Its fold follows from its user, item and time, so copies of a row share one.
    """

    kind: str = "folds"
    n: int = Field(20, ge=2, le=100)
    has_order: ClassVar[bool] = False

    @override
    def ticks(self, log: Log) -> Ticks:
        ticks = (uniform(log.draws(), "folds") * self.n).astype(np.int64)
        return Ticks(ticks, ticks)

    @override
    def _replay(self, rows: Log) -> Ticks:
        ticks = np.unique(rows.when, return_inverse=True)[1]
        return Ticks(ticks, ticks)
