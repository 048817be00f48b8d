"""Sessions: a key's rows, divided at long pauses."""

from typing import override

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.settings import SECOND, Duration, nanoseconds
from playhead.data.ids import Ids
from playhead.data.settings import Data
from playhead.features.context import RUNNING_SUM, Overall, View
from playhead.features.generator import GENERATORS, ValueStatistic
from playhead.history.clocks import Clock

# A value can be blank, or enter history later than its row. So the rows and the values each have a
# state and a kernel of their own.
SESSION_ROWS = np.dtype(
    [
        ("count", np.int64),  # 0 only before the key's first row
        ("start", np.int64),
        ("number", np.int64),
        ("latest_time", np.int64),
    ]
)
SESSION_VALUES = np.dtype(
    [
        ("count", np.float64),
        ("total", np.float64),
        ("streak", np.float64),
        ("latest_time", np.int64),
    ]
)


@GENERATORS.register
class Session(ValueStatistic):
    """The key's present session: its rows since the last pause longer than `gap`.

    `session_position` counts the rows before this one, `session_length` the seconds since the first
    of them, and `session_number` the sessions before it. `session_mean` is their mean value.
    `streak` is the length of the session's latest run of values on one side of the mean of all:
    positive above it, negative below (a skip streak).
    """

    kind: str = "session"
    gap: Duration = "30m"

    @property
    @override
    def reads_target(self) -> bool:
        return False  # without values, it still has the position and the length

    @override
    def check(self, data: Data, clock: Clock) -> None:
        self.require_gaps(data, clock)

    @override
    def outputs(self) -> list[str]:
        return ["session_position", "session_length", "session_number", "session_mean", "streak"]

    @override
    def options(self) -> list[str]:
        return [*super().options(), f"gap {self.gap}"]

    @override
    def overall(self, data: Data) -> list[Overall]:
        return [_highs_of(self.of)]

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        positions, lengths, numbers, means, streaks = out
        times = view.log.when
        gap = nanoseconds(self.gap)

        rows = view.records(ids, "session rows", SESSION_ROWS)
        _session_rows(view.events, ids.codes, times, gap, rows, positions, lengths, numbers)

        stream = view.stream(self.of)
        (is_high,) = view.overall(_highs_of(self.of))
        values = view.records(ids, "session values", SESSION_VALUES)
        _session_values(
            stream.steps, ids.codes, stream.values, is_high, times, gap, values, means, streaks
        )


def _highs_of(of: str | None) -> Overall:
    return Overall(_highs, of, at_folds=True)


def _highs(view: View, of: str | None) -> Array:
    """Return, for each row, whether its value lies above the mean of all, once it has folded in."""
    stream = view.stream(of)
    out = np.zeros((1, len(view.log)), bool)
    state = view.records(None, "sums for streaks", RUNNING_SUM)
    _mark_highs(stream.steps, stream.values, state, out[0])
    return out


@kernel
def _mark_highs(steps: Array, values: Array, state: Array, is_high: Array) -> None:
    sums = state[0]
    for step in steps:
        if step >= 0:
            value = values[step]
            sums.count += 1
            sums.total += value
            mean = sums.total / sums.count
            # While all labels so far are alike, a 1 is still high and a 0 is still low.
            is_high[step] = value > mean or (value == mean and mean > 0)


@kernel
def _session_rows(
    steps: Array,
    keys: Array,
    times: Array,
    gap: int,
    state: Array,
    positions: Array,
    lengths: Array,
    numbers: Array,
) -> None:
    read = 0
    for step in steps:
        row = max(step, ~step)
        session = state[keys[row]]
        position = session.count
        start = session.start
        number = session.number
        now = times[row]
        if position == 0:
            start = now
        else:
            now = max(now, session.latest_time)  # a session's time never runs backwards
            if now - session.latest_time > gap:
                position = 0
                start = now
                number += 1
        if step >= 0:
            session.count = position + 1
            session.start = start
            session.number = number
            session.latest_time = now
        else:
            positions[read] = position
            lengths[read] = (now - start) / SECOND
            numbers[read] = number
            read += 1


@kernel
def _session_values(
    steps: Array,
    keys: Array,
    values: Array,
    is_high: Array,
    times: Array,
    gap: int,
    state: Array,
    means: Array,
    streaks: Array,
) -> None:
    read = 0
    for step in steps:
        row = max(step, ~step)
        session = state[keys[row]]
        count = session.count
        total = session.total
        streak = session.streak
        if times[row] - session.latest_time > gap:
            count = 0.0
            total = 0.0
            streak = 0.0
        if step >= 0:
            session.latest_time = max(times[row], session.latest_time) if count else times[row]
            session.count = count + 1
            session.total = total + values[row]
            session.streak = max(streak, 0) + 1 if is_high[row] else min(streak, 0) - 1
        else:
            means[read] = total / count
            streaks[read] = streak
            read += 1
