"""Which rows are held out, to be scored as rows to predict."""

from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import Extent, Registry, Settings, nanoseconds, wrong
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.data.tables import Cells
from playhead.data.times import find_format, to_time
from playhead.history.clocks import Clock
from playhead.history.rounds import count_rounds

STOPPING_SHARE, STOPPING_ROWS = 0.1, 30_000


class Validation(Settings):
    kind: str
    live: bool = False
    """Whether validation rows see the earlier validation rows, as in `replay`."""

    def held(self, log: Log, clock: Clock, seed: int) -> Array:
        """The rows that no training row may see. Those of them that match the clock and have a label are scored."""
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

    def held(self, log: Log, clock: Clock, seed: int) -> Array:
        rounds = count_rounds(log.users.codes, clock.position(log), clock.matching(log))
        return (rounds > 0) & (rounds <= self.n)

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

    def held(self, log: Log, clock: Clock, seed: int) -> Array:
        position = clock.position(log)
        if self.after or isinstance(self.last, str):
            if not log.data.time or clock.kind == "order":
                raise InputError("validation: a cut at a time needs data.time and a clock that goes by it. Give rows.")
            cells = Cells("the cut", pa.array([self.after]), "validation.after", lambda _: "validation.after")
            written = find_format(cells, log.facts.formats.get(log.data.time))
            edge = to_time(cells, written)[0] if self.after else position.max() - nanoseconds(str(self.last))
            return _beyond(position, edge, clock)
        return _latest(position, self.last or round(self.share * len(log)), clock)

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        return _latest(clock.position(log), round(STOPPING_SHARE * len(log)), clock)


def _latest(position: Array, rows: int, clock: Clock) -> Array:
    place = max(0, len(position) - rows - 1)
    return _beyond(position, np.partition(position, place)[place], clock)


def _beyond(position: Array, edge: int, clock: Clock) -> Array:
    if block := clock.block():
        origin = clock.edge(int(position.max()))
        edge = origin + min(round((edge - origin) / block), (int(position.max()) - 1 - origin) // block) * block
    return position > edge


@VALIDATIONS.register
class Users(Validation):
    """All the rows of a random `share` of the users."""

    kind: str = "users"
    share: float = Field(0.2, gt=0, lt=1)

    def held(self, log: Log, clock: Clock, seed: int) -> Array:
        return _lowest(uniform(log.user_hashes(), f"validate {seed}"), self.share)

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        return uniform(log.user_hashes(), f"stop {seed}") < _stopping_share(log)


@VALIDATIONS.register
class Random(Validation):
    """A random `share` of the rows."""

    kind: str = "random"
    share: float = Field(0.2, gt=0, lt=1)

    def held(self, log: Log, clock: Clock, seed: int) -> Array:
        return _lowest(uniform(log.identity(), f"validate {seed}"), self.share)

    def stopping(self, log: Log, clock: Clock, seed: int) -> Array:
        return uniform(log.identity(), f"stop {seed}") < _stopping_share(log)


def _lowest(draws: Array, share: float) -> Array:
    """The rows that have a `share` of the distinct draws: at least one, however few there are."""
    distinct = np.unique(draws)
    return draws <= distinct[max(1, round(share * len(distinct))) - 1]
