"""When a forecast's queries are asked."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import UNITS, as_duration, longest_unit, nanoseconds

DAY = UNITS["d"]
RECENT_EVENTS = 100_000
MOST_STRAYS = 3
"""So many of the last events may be misdated or, if that is more, a thousandth of the recent."""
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
        require_no_stray_end(times, length)
        start = max(int(times.min()), int(counted_times.min()))
        end = _end_of(times, length)
        # A sparse log may just be in one of its pauses. After a longer silence, it has ended.
        if counted_times is not times:
            longest_pause = np.diff(np.unique(counted_times)).max(initial=0)
            if end - counted_times.max() > longest_pause:
                end = min(end, _end_of(counted_times, length))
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
        unit = longest_unit(self.horizon)
        room = latest - self.start - int(LEAST_HISTORY * self.horizon)
        step = min(self.horizon // 2, room // max(count - 1, 1))
        step = max(unit, self.horizon // 8, step)
        step -= step % unit
        count = min(count, room // step + 1)
        return [latest - step * back for back in reversed(range(count))]


def require_no_stray_end(times: Array, horizon: int) -> None:
    """Raise InputError if a few events come after a far longer silence than the log has had."""
    first = max(0, len(times) - RECENT_EVENTS)
    recent = np.sort(np.partition(times, first)[first:])
    pauses = np.diff(recent)
    strays = max(MOST_STRAYS, len(recent) // 1000)
    if len(pauses) < 10 * strays:
        return
    place = len(pauses) - strays + int(pauses[-strays:].argmax())
    if pauses[place] > max(3 * pauses[:-strays].max(), min(horizon // 4, 30 * DAY), DAY):
        raise InputError(
            f"data.time: nearly all events are up to {as_date(int(recent[place]))}, and a few as "
            f"late as {as_date(int(recent[-1]))}. Every user would seem to have left. Mend or "
            "remove those or, for a trained run, name the cut-off with --at."
        )


def silence_before(time: int, times: Array) -> int:
    """Return how long before a time a log ends. With dates alone, it ends with its last day."""
    last = int(times.max())
    return time - (last + DAY if _has_dates_alone(times) else last)


def _has_dates_alone(times: Array) -> bool:
    return not (times[-RECENT_EVENTS:] % DAY).any()


def _end_of(times: Array, horizon: int) -> int:
    """Return the end of a log's last whole day or, for a short horizon, of its last whole hour."""
    last = int(times.max())
    if _has_dates_alone(times):
        return last + DAY
    return last - last % longest_unit(horizon)
