"""Which rows are held out, to be scored as rows to predict."""

from typing import Any, Protocol, Self, override

import numpy as np
from pydantic import Field, model_validator

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import Extent, Registry, Settings, nanoseconds, wrong
from playhead.base.sorting import float_order, sorted_distinct
from playhead.data.arrow import as_arrow, plain
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.data.tables import Cells
from playhead.data.times import find_format, to_time
from playhead.history.clocks import Clock, Ticks, Time
from playhead.history.rounds import count_rounds

STOPPING_SHARE = 0.1
STOPPING_ROWS = 30_000
"""Where early-stopping rows are drawn at random, about this many are enough."""
WIDER_SHARES = (0.3, 0.4, 0.5)
NO_LABELLED_ROW = "validation: it holds out no labelled row. Hold out more, or choose another kind."


class Ranked(Protocol):
    """Integers in ascending order: an array or, on a cluster, what stands for one."""

    def __len__(self) -> int: ...
    def __getitem__(self, rank: int, /) -> int: ...


class Validation(Settings):
    """A rule for which rows are held out."""

    kind: str
    live: bool = False
    """Whether validation rows see the earlier validation rows, as in `replay`."""

    def held(self, log: Log, clock: Clock, seed: int) -> Array:
        """Return a mask of the rows that no training row may see.

        Those of them that match the clock and have a label are scored. The rule comes in three
        steps so that a cluster can follow it too: each worker marks its own users' rows, and only
        the edge depends on all of them.
        """
        marks = self.marks(log, clock, seed)
        return marks > self.edge(self.ranked(marks, log), log, clock)

    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        """Return an integer for each row, which depends on the rows of its user alone."""
        raise NotImplementedError

    def ranked(self, marks: Array, log: Log) -> Array:
        """Return the marks that `edge` needs, in ascending order."""
        return np.sort(marks)

    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        """Return the mark above which rows are held out."""
        raise NotImplementedError

    def wider(self) -> list[Self]:
        """Return validations of this kind that hold out more, the smallest first."""
        return [self.model_copy(update={"share": share}) for share in WIDER_SHARES]

    def label_deadline(self, held: Log, whole: Log, clock: Clock) -> int | None:
        """Return the tick before which a label must be known to be trained on, if there is one."""
        return None

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        """Return a mask of a model's early-stopping rows, shaped like the validation rows."""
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

    @override
    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        is_scorable = clock.matching(log) & log.is_labelled
        rounds = count_rounds(log.users.codes, clock.position(log), is_scorable)
        return (rounds > 0) & (rounds <= self.n)

    @override
    def ranked(self, marks: Array, log: Log) -> Array:
        return np.zeros(0, np.int64)

    @override
    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        return 0

    @override
    def wider(self) -> list[Self]:
        return [self.model_copy(update={"n": self.n * times}) for times in (2, 4, 8)]

    @override
    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        rounds = count_rounds(log.users.codes, clock.position(log), np.ones(len(log), bool))
        is_last = rounds <= self.n
        share_of_users = _stopping_share(log) / is_last.mean()
        return is_last & (uniform(log.user_hashes(), f"stop {seed}") < share_of_users)


@VALIDATIONS.register
class Cut(Validation):
    """The end of the log: its `last` days or rows, or the rows `after` a time.

    By default it is a `share` of the log's labels. Where the clock has blocks, the cut moves to the
    nearest edge.
    """

    kind: str = "cut"
    last: Extent | None = None
    after: str | None = None
    share: float = Field(0.2, gt=0, lt=1)
    periods: int = Field(1, ge=1, le=100)
    """More than one makes a rolling backtest: the cut is made again on what the one before it
    left."""

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.last and self.after:
            raise wrong("after", "give either `last` or `after`.")
        if self.after and self.periods > 1:
            raise wrong(
                "periods", "needs `last` or `share`, the length of a period, in place of `after`."
            )
        return self

    @override
    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        return clock.position(log)

    @override
    def ranked(self, marks: Array, log: Log) -> Array:
        return np.sort(marks if self.last or self.after else marks[log.is_labelled])

    @override
    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        if not len(ranked):
            raise InputError(NO_LABELLED_ROW)
        is_at_a_time = self.after or isinstance(self.last, str)
        if is_at_a_time and (not log.data.time or clock.kind == "order"):
            raise InputError(
                "validation: a cut at a time needs data.time and a clock that goes by it. "
                "Give rows."
            )
        end = int(ranked[len(ranked) - 1])
        edge = self._exact_edge(ranked, end, log)
        block = clock.block()
        if not block:
            return edge
        # Count blocks from an edge of the clock's. The cut must stay before the last row.
        origin = clock.edge(clock.last_position(log))
        nearest = round((edge - origin) / block)
        latest = (end - 1 - origin) // block
        return origin + min(nearest, latest) * block

    def _exact_edge(self, ranked: Ranked, end: int, log: Log) -> int:
        """Return the edge that the settings ask for. `end` is the highest of the marks."""
        if self.after:
            return parse_time(self.after, "validation.after", log)
        if isinstance(self.last, str):
            return end - nanoseconds(self.last)
        held_count = self.last or round(self.share * len(ranked))
        last_kept = max(0, len(ranked) - held_count - 1)
        # The last time alone may have more rows than were asked for. Then all of them are held out.
        return min(ranked[last_kept], end - 1)

    @override
    def wider(self) -> list[Self]:
        return [cut.model_copy(update={"last": None, "after": None}) for cut in super().wider()]

    @override
    def label_deadline(self, held: Log, whole: Log, clock: Clock) -> int | None:
        # A model in use is trained before the period begins, so it lacks the labels that are still
        # on their way.
        if not isinstance(clock, Time):
            return None
        start = clock.position(held).min(keepdims=True)
        return int(clock.ticks_at(Ticks(start, start), whole.end.when).events[0])

    @override
    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        return Cut(share=STOPPING_SHARE).held(log, clock, seed)


def parse_time(given: Any, setting: str, log: Log) -> int:
    """Read a setting as a time, knowing the format of the log's own times."""
    cells = Cells("the time", plain(as_arrow([given])), setting, lambda _: setting)
    log_format = log.facts.formats.get(str(log.data.time))
    return int(to_time(cells, find_format(cells, log_format))[0])


class _Drawn(Validation):
    """The rows that have a `share` of the distinct draws: at least one, however few there are."""

    share: float = Field(0.2, gt=0, lt=1)

    def hashes(self, log: Log) -> Array:
        """Return a hash for each row. Rows with the same hash are held out together."""
        raise NotImplementedError

    @override
    def marks(self, log: Log, clock: Clock, seed: int) -> Array:
        # Negated, so that the lowest draws have the highest marks and are held out.
        return -float_order(uniform(self.hashes(log), f"validate {seed}"))

    @override
    def ranked(self, marks: Array, log: Log) -> Array:
        return sorted_distinct(marks)

    @override
    def edge(self, ranked: Ranked, log: Log, clock: Clock) -> int:
        held_count = max(1, round(self.share * len(ranked)))
        return ranked[len(ranked) - held_count] - 1

    @override
    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        return uniform(self.hashes(log), f"stop {seed}") < _stopping_share(log)


@VALIDATIONS.register
class Users(_Drawn):
    """All the rows of a random `share` of the users."""

    kind: str = "users"

    @override
    def hashes(self, log: Log) -> Array:
        return log.user_hashes()


@VALIDATIONS.register
class Random(_Drawn):
    """A random `share` of the rows. Copies of a row stay on one side."""

    kind: str = "random"

    @override
    def hashes(self, log: Log) -> Array:
        return log.draws()
