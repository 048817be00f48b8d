"""What happened last under a key, and when."""

from typing import override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import prefetch_key
from playhead.base.settings import SECOND
from playhead.data.ids import Ids
from playhead.data.settings import Data
from playhead.features.context import View
from playhead.features.generator import GENERATORS, Statistic, ValueStatistic, require_order
from playhead.history.clocks import Clock


@GENERATORS.register
class Last(ValueStatistic):
    """The key's last `n` visible values: `last_1` is the latest."""

    kind: str = "last"
    n: int = Field(1, ge=1, le=100)

    @override
    def check(self, data: Data, clock: Clock) -> None:
        require_order(clock)

    @override
    def outputs(self) -> list[str]:
        return [f"last_{back}" for back in range(1, self.n + 1)]

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        blanks = [np.nan] * self.n
        state = view.state(ids, *blanks, dtype=np.float32, name="last values")
        _last(stream.steps, ids.codes, stream.values, state, out)


@kernel
def _last(steps: Array, keys: Array, values: Array, state: Array, out: Array) -> None:
    """A key's line of state has its values, the latest first."""
    read = 0
    for i, step in enumerate(steps):
        prefetch_key(state, keys, steps, i)
        key = keys[max(step, ~step)]
        if step >= 0:
            for back in range(len(out) - 1, 0, -1):
                state[key, back] = state[key, back - 1]
            state[key, 0] = values[step]
        else:
            for back in range(len(out)):
                out[back, read] = state[key, back]
            read += 1


@GENERATORS.register
class Since(Statistic):
    """Seconds since the key's earliest visible row (`since_first`) and since each of its latest `n`
    (`since_1`, ...).

    On the order clock, or with `together`, a visible row can be dated after this one. Its gap is 0.
    """

    kind: str = "since"
    n: int = Field(1, ge=1, le=100)

    @override
    def check(self, data: Data, clock: Clock) -> None:
        self.require_gaps(data, clock)

    @override
    def outputs(self) -> list[str]:
        return ["since_first", *(f"since_{back}" for back in range(1, self.n + 1))]

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        zeros = [0] * (self.n + 2)
        state = view.state(ids, *zeros, dtype=np.int64, name="times")
        _since(view.events, ids.codes, view.log.when, state, out)


@kernel
def _since(steps: Array, keys: Array, times: Array, state: Array, out: Array) -> None:
    """A key's line of state has a time for each output, and then the key's number of rows.

    The times are its earliest, and then its latest from the latest back. The line is not a record,
    since numba would compile this kernel again for each `n`.
    """
    earliest_column = 0
    count_column = len(out)
    read = 0
    for i, step in enumerate(steps):
        prefetch_key(state, keys, steps, i)
        row = max(step, ~step)
        key = keys[row]
        time = times[row]
        count = state[key, count_column]
        if step >= 0:
            if count == 0 or time < state[key, earliest_column]:
                state[key, earliest_column] = time
            # An insertion sort, since rows may enter out of the order of time.
            for back in range(1, count_column):
                if back > count or time > state[key, back]:
                    displaced = state[key, back]
                    state[key, back] = time
                    time = displaced
            state[key, count_column] = count + 1
        else:
            for output in range(len(out)):
                is_known = count >= max(output, 1)
                gap = max(time - state[key, output], 0)
                out[output, read] = gap / SECOND if is_known else np.nan
            read += 1
