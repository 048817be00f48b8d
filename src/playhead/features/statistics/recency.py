"""What happened last under a key, and when."""

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import prefetch_key
from playhead.base.settings import SECOND, Duration, nanoseconds
from playhead.data.ids import Ids
from playhead.data.settings import Data
from playhead.features.context import Overall, View
from playhead.features.generator import GENERATORS, Statistic, ValueStatistic, require_order
from playhead.history.clocks import Clock


@GENERATORS.register
class Last(ValueStatistic):
    """The key's last `n` visible values: `last_1` is the latest."""

    kind: str = "last"
    n: int = Field(1, ge=1, le=100)

    def check(self, data: Data, clock: Clock) -> None:
        require_order(clock)

    def outputs(self) -> list[str]:
        return [f"last_{back}" for back in range(1, self.n + 1)]

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        _last(
            stream.steps,
            ids.codes,
            stream.values,
            view.state(ids, *[np.nan] * self.n, dtype=np.float32),
            out,
        )


@kernel
def _last(steps: Array, keys: Array, values: Array, state: Array, out: Array) -> None:
    i = 0
    for j, step in enumerate(steps):
        prefetch_key(state, keys, steps, j)
        key = keys[max(step, ~step)]
        if step >= 0:
            for back in range(len(out) - 1, 0, -1):
                state[key, back] = state[key, back - 1]
            state[key, 0] = values[step]
        else:
            for back in range(len(out)):
                out[back, i] = state[key, back]
            i += 1


@GENERATORS.register
class Since(Statistic):
    """Seconds since the key's earliest visible row (`since_first`) and since each of its latest `n` (`since_1`, ...).

    On the order clock, or with `together`, a visible row can be dated after this one. Its gap is 0.
    """

    kind: str = "since"
    n: int = Field(1, ge=1, le=100)

    def check(self, data: Data, clock: Clock) -> None:
        self.require_gaps(data, clock)

    def outputs(self) -> list[str]:
        return ["since_first", *(f"since_{back}" for back in range(1, self.n + 1))]

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        _since(
            view.events,
            ids.codes,
            view.log.when,
            view.state(ids, *[0] * (self.n + 2), dtype=np.int64),
            out,
        )


@kernel
def _since(steps: Array, keys: Array, times: Array, state: Array, out: Array) -> None:
    # A key's state is its earliest time, then its latest times from the latest back, then how many rows it has had.
    earliest = 0
    seen = len(out)
    read = 0
    for j, step in enumerate(steps):
        prefetch_key(state, keys, steps, j)
        row = max(step, ~step)
        key = keys[row]
        time = times[row]
        if step >= 0:
            if state[key, seen] == 0 or time < state[key, earliest]:
                state[key, earliest] = time
            for back in range(
                1, seen
            ):  # an insertion sort, since rows may enter out of the order of time
                if back > state[key, seen] or time > state[key, back]:
                    displaced = state[key, back]
                    state[key, back] = time
                    time = displaced
            state[key, seen] += 1
        else:
            for back in range(seen):
                is_known = state[key, seen] >= max(back, 1)
                out[back, read] = max(time - state[key, back], 0) / SECOND if is_known else np.nan
            read += 1


@GENERATORS.register
class Session(ValueStatistic):
    """The key's present session: its rows since the last pause longer than `gap`.

    `session_position` counts the rows before this one, `session_length` the seconds since the first of them, and
    `session_number` the sessions before it. `session_mean` is their mean value. `streak` is the length of the
    session's latest run of values on one side of the mean of all: positive above it, negative below (a skip streak).
    """

    kind: str = "session"
    gap: Duration = "30m"

    def check(self, data: Data, clock: Clock) -> None:
        self.require_gaps(data, clock)

    def outputs(self) -> list[str]:
        return ["session_position", "session_length", "session_number", "session_mean", "streak"]

    def options(self) -> list[str]:
        return [*super().options(), f"gap {self.gap}"]

    def overall(self, data: Data) -> list[Overall]:
        return [Overall(_highs, self.of, at_folds=True)]

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        times = view.log.when
        gap = nanoseconds(self.gap)
        _session_events(
            view.events, ids.codes, times, gap, view.state(ids, 0, 0, 0, 0, dtype=np.int64), out
        )
        latest = view.state(ids, 0, dtype=np.int64)
        state = view.state(ids, 0, 0, 0)
        (is_high,) = view.overall(Overall(_highs, self.of, at_folds=True))
        _session_values(
            stream.steps, ids.codes, stream.values, is_high, times, gap, latest, state, out
        )


def _highs(view: View, of: str | None) -> Array:
    """For each row, whether its value lies above the mean of all, once it has folded in."""
    stream = view.stream(of)
    out = np.zeros((1, len(view.log)), bool)
    _high(stream.steps, stream.values, view.state(None, 0, 0), out[0])
    return out


@kernel
def _high(steps: Array, values: Array, state: Array, out: Array) -> None:
    for step in steps:
        if step >= 0:
            state[0, 0] += 1
            state[0, 1] += values[step]
            mean = state[0, 1] / state[0, 0]
            out[step] = values[step] > mean or (values[step] == mean and mean > 0)


@kernel
def _session_events(
    steps: Array, keys: Array, times: Array, gap: int, state: Array, out: Array
) -> None:
    i = 0
    for step in steps:
        row = max(step, ~step)
        key = keys[row]
        position = state[key, 0]
        start = state[key, 1]
        number = state[key, 2]
        now = (
            max(times[row], state[key, 3]) if position else times[row]
        )  # a session's time never runs backwards
        if position == 0 or now - state[key, 3] > gap:
            position, start, number = 0, now, number + (position > 0)
        if step >= 0:
            state[key, 0] = position + 1
            state[key, 1] = start
            state[key, 2] = number
            state[key, 3] = now
        else:
            out[0, i] = position
            out[1, i] = (now - start) / SECOND
            out[2, i] = number
            i += 1


@kernel
def _session_values(
    steps: Array, keys: Array, values: Array, is_high: Array, times: Array, gap: int, latest: Array, state: Array,
    out: Array,
) -> None:  # fmt: skip
    i = 0
    for step in steps:
        row = max(step, ~step)
        key = keys[row]
        count = state[key, 0]
        total = state[key, 1]
        streak = state[key, 2]
        if times[row] - latest[key, 0] > gap:
            count = total = streak = 0.0
        if step >= 0:
            latest[key, 0] = max(times[row], latest[key, 0]) if count else times[row]
            state[key, 0] = count + 1
            state[key, 1] = total + values[row]
            state[key, 2] = max(streak, 0) + 1 if is_high[row] else min(streak, 0) - 1
        else:
            out[3, i] = total / count
            out[4, i] = streak
            i += 1
