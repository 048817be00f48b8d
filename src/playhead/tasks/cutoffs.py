"""When a forecast's queries are asked."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import UNITS, as_duration, longest_unit, nanoseconds
from playhead.data.log import Activity

DAY = UNITS["d"]
LEAST_HISTORY = 0.5
"""The first cut-off has at least so many horizons of history."""


def first_midnight_after(time: int) -> int:
    """Return the start of the next day, in UTC."""
    return (time // DAY + 1) * DAY


def as_date(time: int) -> str:
    """Return a time in UTC: to the second or, at midnight, the date alone."""
    return str(np.datetime64(time, "ns").astype("datetime64[s]")).removesuffix("T00:00:00")


@dataclass(frozen=True)
class Cutoffs:
    """The stretch of time in which cut-offs and their horizons must lie."""

    start: int
    end: int
    """All events before this are in the log."""
    horizon: int

    @classmethod
    def within(cls, times: Array, counted_times: Array, horizon: str) -> Self:
        """`times` are the main log's, and `counted_times` those of the log whose events count."""
        length = nanoseconds(horizon)
        start = max(int(times.min()), int(counted_times.min()))
        end = min(_end_of(times, length), _end_of(counted_times, length))
        return cls(start, end, length)

    @property
    def last(self) -> int:
        """The cut-off of the last whole horizon, on which the models are validated."""
        return self.end - self.horizon

    def require_two_horizons(self) -> None:
        """Raise InputError unless a horizon to train on lies before the one to validate on."""
        length = max(0, self.end - self.start)
        longest = int(length / (2 + LEAST_HISTORY))
        if self.horizon <= longest:
            return
        problem = (
            f"forecast.horizon: the log runs from {as_date(self.start)} to {as_date(self.end)}, "
            "which is too short. It needs some history, a horizon to train on and one to validate"
        )
        longest -= longest % longest_unit(longest)
        if not longest:
            raise InputError(f"{problem}.")
        remedy = f"The longest horizon that it can bear is {as_duration(longest)}"
        raise InputError(f"{problem}. {remedy}.")

    def up_to(self, latest: int, count: int) -> list[int]:
        """Return evenly spaced cut-offs that end with `latest`: `count`, if there is room.

        They are half a horizon apart, or closer where the log is short.
        """
        unit = longest_unit(self.horizon // 4)
        room = latest - self.start - int(LEAST_HISTORY * self.horizon)
        step = min(self.horizon // 2, room // max(count - 1, 1))
        step = max(unit, self.horizon // 8, step)
        step -= step % unit
        count = min(count, room // step + 1)
        return [latest - step * back for back in reversed(range(count))]


def _end_of(times: Array, horizon: int) -> int:
    """Return the end of a log's last whole day or, for a short horizon, of its last whole hour."""
    last = int(times.max())
    rank = Activity.end_rank(len(times))
    near_last = int(np.partition(times, rank)[rank])
    if last - near_last > max(horizon, 30 * DAY):
        raise InputError(
            f"data.time: nearly all events are up to {as_date(near_last)}, and a few as late as "
            f"{as_date(last)}. Every user would seem to have left. Mend or remove those."
        )
    if not (times % DAY).any():  # with dates alone, the last one stands for its whole day
        return last + DAY
    return last - last % longest_unit(horizon)
