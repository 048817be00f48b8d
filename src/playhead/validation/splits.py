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
from playhead.history.clocks import Clock, Ticks, Time
from playhead.history.rounds import count_rounds

STOPPING_SHARE = 0.1
STOPPING_ROWS = 30_000
WIDER_SHARES = (0.3, 0.4, 0.5)
NO_LABELLED_ROW = "validation: it holds out no labelled row. Hold out more, or choose another kind."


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
        return marks > self.edge(self.ranked(marks, log), log, clock)

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        """An integer for each row, which depends on the rows of its user alone."""
        raise NotImplementedError

    def ranked(self, marks: Array, log: Log) -> Array:
        """What `edge` needs of the marks, in order."""
        return np.sort(marks)

    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        """The rows with a mark above it are held out."""
        raise NotImplementedError

    def wider(self) -> list[Self]:
        """Validations of this kind that hold out more, the smallest first."""
        return [self.model_copy(update={"share": share}) for share in WIDER_SHARES]

    def label_deadline(self, held: Log, whole: Log, clock: Clock) -> int | None:
        """The tick before which a label must be known for a model to train on it, if there is one."""
        return None

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        """Of a model's own rows, a part shaped like the validation rows, which tells it when to stop."""
        raise NotImplementedError


VALIDATIONS = Registry[Validation]("validation")


def _stopping_share(log: Log) -> float:
    return min(STOPPING_SHARE, STOPPING_ROWS / len(log))


@VALIDATIONS.register
class LastN(Validation):
    """Each user's last `n` labelled rounds, and whatever they did after those."""

    kind: str = "last_n"
    n: int = Field(1, ge=1)
    live: bool = True

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        rounds = count_rounds(
            log.users.codes, clock.position(log), clock.matching(log) & log.is_labelled
        )
        return (rounds > 0) & (rounds <= self.n)

    def ranked(self, marks: Array, log: Log) -> Array:
        return np.zeros(0, np.int64)

    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        return 0

    def wider(self) -> list[Self]:
        return [self.model_copy(update={"n": self.n * times}) for times in (2, 4, 8)]

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        last = count_rounds(log.users.codes, clock.position(log), np.ones(len(log), bool)) <= self.n
        return last & (
            uniform(log.user_hashes(), f"stop {seed}") < _stopping_share(log) / last.mean()
        )


@VALIDATIONS.register
class Cut(Validation):
    """The end of the log: its `last` days or rows, the rows `after` a time, or by default a `share` of its labels.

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
            raise wrong(
                "periods", "needs `last` or `share`, the length of a period, in place of `after`."
            )
        return self

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        return clock.position(log)

    def ranked(self, marks: Array, log: Log) -> Array:
        return np.sort(marks if self.last or self.after else marks[log.is_labelled])

    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        if not len(ranked):
            raise InputError(NO_LABELLED_ROW)
        last = int(ranked[len(ranked) - 1])
        if (self.after or isinstance(self.last, str)) and (
            not log.data.time or clock.kind == "order"
        ):
            raise InputError(
                "validation: a cut at a time needs data.time and a clock that goes by it. Give rows."
            )
        if self.after:
            cells = Cells(
                "the cut", pa.array([self.after]), "validation.after", lambda _: "validation.after"
            )
            edge = to_time(cells, find_format(cells, log.facts.formats.get(str(log.data.time))))[0]
        elif isinstance(self.last, str):
            edge = last - nanoseconds(self.last)
        else:
            edge = ranked[max(0, len(ranked) - (self.last or round(self.share * len(ranked))) - 1)]
            edge = min(
                edge, last - 1
            )  # where the last time alone has more rows than were asked for
        if block := clock.block():
            origin = clock.edge(clock.last_position(log))
            return (
                origin + min(round((edge - origin) / block), (last - 1 - origin) // block) * block
            )
        return edge

    def wider(self) -> list[Self]:
        return [cut.model_copy(update={"last": None, "after": None}) for cut in super().wider()]

    def label_deadline(self, held: Log, whole: Log, clock: Clock) -> int | None:
        """A model in use is trained before the period begins, so it lacks the labels that are still on their way."""
        if not isinstance(clock, Time):
            return None
        start = clock.position(held).min(keepdims=True)
        return int(clock.ticks_at(Ticks(start, start), whole.end.when).events[0])

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        return Cut(share=STOPPING_SHARE).held(log, clock, seed)


class _Drawn(Validation):
    """The rows that have a `share` of the distinct draws: at least one, however few there are."""

    share: float = Field(0.2, gt=0, lt=1)

    def hashes(self, log: Log) -> Array:
        raise NotImplementedError

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        return -float_order(uniform(self.hashes(log), f"validate {seed}"))

    def ranked(self, marks: Array, log: Log) -> Array:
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
    """A random `share` of the rows. Copies of a row stay on one side."""

    kind: str = "random"

    def hashes(self, log: Log) -> Array:
        return log.draws()
