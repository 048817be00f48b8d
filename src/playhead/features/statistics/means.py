"""The level and the spread of a value by key."""

from typing import ClassVar, NamedTuple, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import CACHED_BYTES, prefetch_key
from playhead.base.settings import Duration, Extent, seconds
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data
from playhead.features.context import RUNNING_SUM, Overall, View, prior_of
from playhead.features.generator import GENERATORS, ValueStatistic, require_order
from playhead.features.statistics.trailing import trailing
from playhead.history.clocks import Clock

LEAST_ALPHA = 1e-200
"""Stands for an `alpha` of 0, so that a new key gets the prior and not 0 / 0."""
DECAYED_SUM = np.dtype(
    [
        ("weight", np.float64),
        ("total", np.float64),
        ("time", np.float64),  # in seconds: the other two have decayed up to then
    ]
)
SPREAD = np.dtype(
    [
        ("count", np.float64),
        ("mean", np.float64),
        ("squares", np.float64),  # the sum of the squared deviations from the mean
        ("minimum", np.float64),
        ("maximum", np.float64),
    ]
)


@GENERATORS.register
class TargetMean(ValueStatistic):
    """(s + alpha·m) / (n + alpha), for n visible values with this key that sum to s, and m the mean
    of all visible.

    With `span`, n and s cover the rows at most that long ago.
    """

    kind: str = "target_mean"
    alpha: float = Field(10, ge=0)
    span: Duration | None = None

    @override
    def check(self, data: Data, clock: Clock) -> None:
        if self.span:
            self.require_gaps(data, clock)

    @override
    def minds_ties(self, log: Log) -> bool:
        # Only a sum of zeros and ones is sure to round alike in any order.
        return bool(self.of) or not log.is_classification

    @override
    def options(self) -> list[str]:
        options = super().options()
        if self.span:
            options.append(f"last {self.span}")
        return options

    @override
    def overall(self, data: Data) -> list[Overall]:
        return [prior_of(self.of)]

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        prior = view.prior(self.of)
        if self.span:
            counts, totals = trailing(view, stream, ids, self.span)
            out[0] = prior
            smoothed_totals = totals + self.alpha * prior
            np.divide(smoothed_totals, counts + self.alpha, out=out[0], where=counts > 0)
        else:
            state = view.records(ids, "sums", RUNNING_SUM)
            _mean(stream.steps, ids.codes, stream.values, prior, float(self.alpha), state, out[0])


@kernel
def _mean(
    steps: Array, keys: Array, values: Array, prior: Array, alpha: float, state: Array, out: Array
) -> None:
    """This loop is tuned by hand, as `counts._count` is. Time any change to it.

    - It has no separate paths for folds and reads, whose order ties make unpredictable. Every step
      writes a mean, but only a read moves on in `out`, so what a fold wrote is overwritten. The
      last step is a read, so nothing is written past the end. Every step adds to the state, and a
      read adds 0.
    - Its indexes are unsigned, since numba tests each signed one for being negative.
    """
    read = np.uint64(0)
    alpha = max(alpha, LEAST_ALPHA)
    is_large = state.nbytes > CACHED_BYTES
    for i in range(len(steps)):
        if is_large:
            prefetch_key(state, keys, steps, i)
        step = steps[np.uint64(i)]
        row = np.uint32(step ^ (step >> 31))  # flips the bits of a negative step
        sums = state[np.uint64(keys[row])]
        value = values[row]
        count = sums.count
        total = sums.total
        out[read] = (total + alpha * prior[read]) / (count + alpha)
        sums.count = count + (step >= 0)
        sums.total = total + (value if step >= 0 else 0)
        read += np.uint64(step < 0)


class Decay(NamedTuple):
    """How weights fade: by rows or by time. The default of each field turns its way off."""

    kept_per_row: float = 1.0
    halvings_per_second: float = 0.0


@GENERATORS.register
class DecayedMean(ValueStatistic):
    """As `target_mean`, but a value's weight halves every `half_life`: so many rows of the key, or
    a length of time.
    """

    kind: str = "decayed_mean"
    half_life: Extent = 5
    alpha: float = Field(2, gt=0)

    example: ClassVar[dict[str, object]] = {"keys": ["user", "item"]}

    @override
    def check(self, data: Data, clock: Clock) -> None:
        require_order(clock)
        if isinstance(self.half_life, str):
            self.require_gaps(data, clock)

    @override
    def options(self) -> list[str]:
        return [*super().options(), f"half-life {self.half_life}"]

    @override
    def overall(self, data: Data) -> list[Overall]:
        return [prior_of(self.of)]

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        state = view.records(ids, "decayed sums", DECAYED_SUM)
        if isinstance(self.half_life, str):
            times = view.context.seconds
            decay = Decay(halvings_per_second=1 / seconds(self.half_life))
        else:
            times = np.zeros(0)
            decay = Decay(kept_per_row=0.5 ** (1 / self.half_life))
        prior = view.prior(self.of)
        alpha = float(self.alpha)
        _decayed(stream.steps, ids.codes, stream.values, prior, alpha, times, decay, state, out[0])


@kernel
def _decayed(
    steps: Array,
    keys: Array,
    values: Array,
    prior: Array,
    alpha: float,
    times: Array,
    decay: Decay,
    state: Array,
    out: Array,
) -> None:
    rate = decay.halvings_per_second
    read = 0
    for i, step in enumerate(steps):
        prefetch_key(state, keys, steps, i)
        row = max(step, ~step)
        sums = state[keys[row]]
        weight = sums.weight
        total = sums.total
        now = times[row] if rate else 0.0
        if rate and weight:
            now = max(now, sums.time)
            kept = 2.0 ** ((sums.time - now) * rate)
            weight *= kept
            total *= kept
        if step >= 0:
            own_weight = 1.0
            if rate and times[row] < now:  # it enters after a later row, so it has faded already
                own_weight = 2.0 ** ((times[row] - now) * rate)
            sums.weight = weight * decay.kept_per_row + own_weight
            sums.total = total * decay.kept_per_row + own_weight * values[row]
            sums.time = now
        else:
            out[read] = (total + alpha * prior[read]) / (weight + alpha)
            read += 1


@GENERATORS.register
class Spread(ValueStatistic):
    """The `min`, `max` and standard deviation (`std`) of the key's visible values, and their number
    (`n`).
    """

    kind: str = "spread"

    @override
    def outputs(self) -> list[str]:
        return ["min", "max", "std", "n"]

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        stream = view.stream(self.of)
        state = view.records(ids, "spreads", SPREAD)
        _spread(stream.steps, ids.codes, stream.values, state, *out)


@kernel
def _spread(
    steps: Array,
    keys: Array,
    values: Array,
    state: Array,
    minimums: Array,
    maximums: Array,
    deviations: Array,
    counts: Array,
) -> None:
    read = 0
    for i, step in enumerate(steps):
        prefetch_key(state, keys, steps, i)
        spread = state[keys[max(step, ~step)]]
        count = spread.count
        if step >= 0:
            value = values[step]
            # Welford's update, which loses no precision where the mean is large.
            from_old_mean = value - spread.mean
            spread.count = count + 1
            spread.mean += from_old_mean / (count + 1)
            spread.squares += from_old_mean * (value - spread.mean)
            spread.minimum = min(spread.minimum, value) if count else value
            spread.maximum = max(spread.maximum, value) if count else value
        else:
            minimums[read] = spread.minimum if count else np.nan
            maximums[read] = spread.maximum if count else np.nan
            deviations[read] = np.sqrt(spread.squares / (count - 1)) if count > 1 else np.nan
            counts[read] = count
            read += 1
