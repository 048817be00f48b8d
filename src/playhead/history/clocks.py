"""Clocks: the one place that assigns ticks. A row sees the rows with a strictly smaller tick, and nothing else."""

from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from playhead.base.arrays import Array
from playhead.base.settings import Duration, Registry, Settings, as_list, nanoseconds, wrong
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.data.settings import Need
from playhead.history.rounds import count_rounds, first_of_runs

LATER = 2**32
"""Above every training tick, on the clocks whose rows to predict see all history."""

Where = dict[str, Annotated[tuple[bool | int | float | str | None, ...], BeforeValidator(as_list), Field(min_length=1)]]


class Ticks(NamedTuple):
    events: Array
    labels: Array
    """The tick at which each row's target and outcomes enter history. The same array, unless they come late."""

    def map(self, function: Any) -> "Ticks":
        events = function(self.events)
        return Ticks(events, events if self.labels is self.events else function(self.labels))

    def followed_by(self, later: "Ticks") -> "Ticks":
        events = np.concatenate([self.events, later.events])
        return Ticks(events, events if self.labels is self.events else np.concatenate([self.labels, later.labels]))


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
        ticks = LATER + (self._replay(rows) if live else np.zeros(len(rows), np.int64))
        return Ticks(ticks, ticks)

    def _replay(self, rows: Log) -> Array:
        return self.ticks(rows).events

    def matching(self, log: Log) -> Array:
        """The rows that may train and validate."""
        return np.ones(len(log), bool)

    def block(self) -> int | None:
        """The length of a block, in nanoseconds or rows."""
        return None

    def position(self, log: Log) -> Array:
        """What makes one row later than another, when a user's rounds are counted or the log is cut."""
        return log.when


CLOCKS = Registry[Clock]("clock")


def _block_ends(when: Array, end: int, length: int | None) -> Array:
    return when if length is None else end - (end - when) // length * length


@CLOCKS.register
class Time(Clock):
    """A row sees the rows with an earlier time or, with `refresh`, those of earlier blocks."""

    kind: str = "time"
    refresh: Duration | None = None
    delay: Duration | None = None

    def block(self) -> int | None:
        return nanoseconds(self.refresh) if self.refresh else None

    def ticks(self, log: Log) -> Ticks:
        return self.later_ticks(log, log, live=True)

    def later_ticks(self, log: Log, rows: Log, live: bool) -> Ticks:
        times = Ticks(rows.when, rows.when + nanoseconds(self.delay) if self.delay else rows.when)
        return times.map(lambda when: _block_ends(when, log.when.max(), self.block()))


@CLOCKS.register
class Order(Clock):
    """A row sees the rows above it in the file or, with `refresh`, those of earlier blocks of so many rows."""

    kind: str = "order"
    refresh: int | None = Field(None, gt=0)

    def block(self) -> int | None:
        return self.refresh

    def position(self, log: Log) -> Array:
        return np.arange(len(log))

    def ticks(self, log: Log) -> Ticks:
        ticks = _block_ends(np.arange(len(log)), len(log) - 1, self.refresh)
        return Ticks(ticks, ticks)

    def _replay(self, rows: Log) -> Array:
        return np.arange(len(rows)) // (self.refresh or 1)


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
        ticks = np.where(rounds > 0, -rounds, -rounds.max(initial=0) - 1)
        return Ticks(ticks, ticks)


@CLOCKS.register
class Folds(Clock):
    """A row sees the other folds. Its fold follows from its user, item and time, never from its label."""

    kind: str = "folds"
    n: int = Field(20, ge=2, le=100)
    has_order: ClassVar[bool] = False

    def ticks(self, log: Log) -> Ticks:
        ticks = (uniform(log.identity(), "folds") * self.n).astype(np.int64)
        return Ticks(ticks, ticks)

    def _replay(self, rows: Log) -> Array:
        return np.unique(rows.when, return_inverse=True)[1]
