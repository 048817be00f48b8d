"""The level and the spread of a value by key."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import CACHED_BYTES, prefetch_key
from playhead.base.settings import Duration, Extent, seconds
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data
from playhead.features.context import Overall, View, prior_of
from playhead.features.generator import GENERATORS, ValueStatistic, require_order
from playhead.features.statistics.trailing import trailing
from playhead.history.clocks import Clock


@GENERATORS.register
class TargetMean(ValueStatistic):
    """(s + alpha·m) / (n + alpha), for n visible values with this key that sum to s, and m the mean of all visible.

    With `span`, n and s cover the rows at most that long ago.
    """

    kind: str = "target_mean"
    alpha: float = Field(10, ge=0)
    span: Duration | None = None

    def check(self, data: Data, clock: Clock) -> None:
        if self.span:
            self.require_gaps(data, clock)

    def minds_ties(self, log: Log) -> bool:
        return bool(self.of) or not log.is_classification

    def options(self) -> list[str]:
        return super().options() + ([f"last {self.span}"] if self.span else [])

    def overall(self, data: Data) -> list[Overall]:
        return [prior_of(self.of)]

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        prior = view.prior(self.of)
        if self.span:
            count, total = trailing(view, stream, ids, self.span)
            out[0] = prior
            np.divide(total + self.alpha * prior, count + self.alpha, out=out[0], where=count > 0)
        else:
            _mean(
                stream.steps,
                ids.codes,
                stream.values,
                prior,
                float(self.alpha),
                view.state(ids, 0, 0),
                out,
            )


@kernel
def _mean(
    steps: Array, keys: Array, values: Array, prior: Array, alpha: float, state: Array, out: Array
) -> None:
    # No branch on the kind of step, which ties make unpredictable, and no signed index, which needs a check.
    i = np.uint64(0)
    alpha = max(alpha, 1e-200)
    sums = state.reshape(-1)
    line = out.reshape(-1)
    is_large = state.nbytes > CACHED_BYTES
    for j in range(len(steps)):
        if is_large:
            prefetch_key(state, keys, steps, j)
        step = steps[np.uint64(j)]
        row = np.uint32(step ^ step >> 31)
        place = np.uint64(2 * keys[row])
        value = values[row]
        count = sums[place]
        total = sums[place + np.uint64(1)]
        line[i] = (total + alpha * prior[i]) / (count + alpha)
        sums[place] = count + (step >= 0)
        sums[place + np.uint64(1)] = total + (value if step >= 0 else 0)
        i += np.uint64(step < 0)


@GENERATORS.register
class DecayedMean(ValueStatistic):
    """As `target_mean`, but a value's weight halves every `half_life`: so many rows of the key, or a length of time."""

    kind: str = "decayed_mean"
    half_life: Extent = 5
    alpha: float = Field(2, gt=0)

    example: ClassVar[dict[str, object]] = {"keys": ["user", "item"]}

    def check(self, data: Data, clock: Clock) -> None:
        require_order(clock)
        if isinstance(self.half_life, str):
            self.require_gaps(data, clock)

    def options(self) -> list[str]:
        return [*super().options(), f"half-life {self.half_life}"]

    def overall(self, data: Data) -> list[Overall]:
        return [prior_of(self.of)]

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        state = view.state(ids, 0, 0, 0)
        if isinstance(self.half_life, str):
            times = view.context.seconds
            keep = 1.0
            rate = 1 / seconds(self.half_life)
        else:
            times = np.zeros(0)
            keep = 0.5 ** (1 / self.half_life)
            rate = 0.0
        prior = view.prior(self.of)
        _decayed(
            stream.steps,
            ids.codes,
            stream.values,
            prior,
            float(self.alpha),
            times,
            keep,
            rate,
            state,
            out,
        )


@kernel
def _decayed(
    steps: Array, keys: Array, values: Array, prior: Array, alpha: float, times: Array, keep: float, rate: float,
    state: Array, out: Array,
) -> None:  # fmt: skip
    i = 0
    for j, step in enumerate(steps):
        prefetch_key(state, keys, steps, j)
        row = max(step, ~step)
        key = keys[row]
        weight = state[key, 0]
        total = state[key, 1]
        now = times[row] if rate else 0.0
        if rate and weight:
            now = max(now, state[key, 2])
            decay = 2.0 ** ((state[key, 2] - now) * rate)
            weight = weight * decay
            total = total * decay
        if step >= 0:
            own = (
                2.0 ** ((times[row] - now) * rate) if rate and times[row] < now else 1.0
            )  # it may enter late
            state[key, 0] = weight * keep + own
            state[key, 1] = total * keep + own * values[row]
            state[key, 2] = now
        else:
            out[0, i] = (total + alpha * prior[i]) / (weight + alpha)
            i += 1


@GENERATORS.register
class Spread(ValueStatistic):
    """The `min`, `max` and standard deviation (`std`) of the key's visible values, and their number (`n`)."""

    kind: str = "spread"

    def outputs(self) -> list[str]:
        return ["min", "max", "std", "n"]

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        _spread(stream.steps, ids.codes, stream.values, view.state(ids, 0, 0, 0, 0, 0), out)


@kernel
def _spread(steps: Array, keys: Array, values: Array, state: Array, out: Array) -> None:
    i = 0
    for j, step in enumerate(steps):
        prefetch_key(state, keys, steps, j)
        key = keys[max(step, ~step)]
        count = state[key, 0]
        mean = state[key, 1]
        squares = state[key, 2]
        low = state[key, 3]
        high = state[key, 4]
        if step >= 0:
            value = values[step]
            state[key, 0] = count + 1
            state[key, 1] = mean + (value - mean) / (count + 1)
            state[key, 2] = squares + (value - mean) * (value - state[key, 1])  # Welford's update
            state[key, 3] = min(low, value) if count else value
            state[key, 4] = max(high, value) if count else value
        else:
            out[0, i] = low if count else np.nan
            out[1, i] = high if count else np.nan
            out[2, i] = np.sqrt(squares / (count - 1)) if count > 1 else np.nan
            out[3, i] = count
            i += 1
