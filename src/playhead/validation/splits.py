"""Which rows are held out, to be scored as rows to predict."""

from typing import Protocol, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import Extent, Registry, Settings, nanoseconds, wrong
from playhead.base.sorting import float_order, sorted_distinct
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.data.tables import Cells
from playhead.data.times import find_format, to_time
from playhead.history.clocks import Clock
from playhead.history.rounds import count_rounds

STOPPING_SHARE, STOPPING_ROWS = 0.1, 30_000


class Ranked(Protocol):
    """Integers in ascending order: an array or, on a cluster, what stands for one."""

    def __len__(self) -> int: ...
    def __getitem__(self, rank: int, /) -> int: ...


class Validation(Settings):
    kind: str
    live: bool = False
    """Whether validation rows see the earlier validation rows, as in `replay`."""

    def held(self, log: Log, clock: Clock, seed: int) -> Array:
        """The rows that no training row may see. Those of them that match the clock and have a label are scored."""
        marks = self.marks(log, clock, seed)
        return marks > self.edge(self.ranked(marks), log, clock)

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        """An integer for each row, which depends on the rows of its user alone."""
        raise NotImplementedError

    def ranked(self, marks: Array) -> Array:
        """What `edge` needs of the marks, in order."""
        return np.sort(marks)

    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        """The rows with a mark above it are held out."""
        raise NotImplementedError

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        """Of a model's own rows, a part shaped like the validation rows, which tells it when to stop."""
        raise NotImplementedError


VALIDATIONS = Registry[Validation]("validation")


def _stopping_share(log: Log) -> float:
    return min(STOPPING_SHARE, STOPPING_ROWS / len(log))


@VALIDATIONS.register
class LastN(Validation):
    """Each user's last `n` rounds."""

    kind: str = "last_n"
    n: int = Field(1, ge=1)
    live: bool = True

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        rounds = count_rounds(log.users.codes, clock.position(log), clock.matching(log))
        return (rounds > 0) & (rounds <= self.n)

    def ranked(self, marks: Array) -> Array:
        return np.zeros(0, np.int64)

    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        return 0

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        last = count_rounds(log.users.codes, clock.position(log), np.ones(len(log), bool)) <= self.n
        return last & (uniform(log.user_hashes(), f"stop {seed}") < _stopping_share(log) / last.mean())


@VALIDATIONS.register
class Cut(Validation):
    """The end of the log: its `last` days or rows, the rows `after` a time, or by default a `share` of its rows.

    Where the clock has blocks, the cut moves to the nearest edge.
    """

    kind: str = "cut"
    last: Extent | None = None
    after: str | None = None
    share: float = Field(0.2, gt=0, lt=1)
    periods: int = Field(1, ge=1, le=100)
    """More than one makes a rolling backtest: the cut is made again on what the one before it left."""

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.last and self.after:
            raise wrong("after", "give either `last` or `after`.")
        if self.after and self.periods > 1:
            raise wrong("periods", "needs `last` or `share`, the length of a period, in place of `after`.")
        return self

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        return clock.position(log)

    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        last = int(ranked[len(ranked) - 1])
        if (self.after or isinstance(self.last, str)) and (not log.data.time or clock.kind == "order"):
            raise InputError("validation: a cut at a time needs data.time and a clock that goes by it. Give rows.")
        if self.after:
            cells = Cells("the cut", pa.array([self.after]), "validation.after", lambda _: "validation.after")
            edge = to_time(cells, find_format(cells, log.facts.formats.get(str(log.data.time))))[0]
        elif isinstance(self.last, str):
            edge = last - nanoseconds(self.last)
        else:
            edge = ranked[max(0, len(ranked) - (self.last or round(self.share * len(ranked))) - 1)]
        if block := clock.block():
            origin = clock.edge(last)
            return origin + min(round((edge - origin) / block), (last - 1 - origin) // block) * block
        return edge

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        return Cut(share=STOPPING_SHARE).held(log, clock, seed)


class _Drawn(Validation):
    """The rows that have a `share` of the distinct draws: at least one, however few there are."""

    share: float = Field(0.2, gt=0, lt=1)

    def hashes(self, log: Log) -> Array:
        raise NotImplementedError

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        return -float_order(uniform(self.hashes(log), f"validate {seed}"))

    def ranked(self, marks: Array) -> Array:
        return sorted_distinct(marks)

    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        return ranked[len(ranked) - max(1, round(self.share * len(ranked)))] - 1

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        return uniform(self.hashes(log), f"stop {seed}") < _stopping_share(log)


@VALIDATIONS.register
class Users(_Drawn):
    """All the rows of a random `share` of the users."""

    kind: str = "users"

    def hashes(self, log: Log) -> Array:
        return log.user_hashes()


@VALIDATIONS.register
class Random(_Drawn):
    """A random `share` of the rows."""

    kind: str = "random"

    def hashes(self, log: Log) -> Array:
        return log.identity()
