"""Visits: a key's events taken together until a pause, as the lines of one receipt are."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, override

import numpy as np
from pydantic import BeforeValidator

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import prefetch_key
from playhead.base.settings import UNITS, Duration, as_list, nanoseconds
from playhead.data.ids import Ids
from playhead.data.settings import Data
from playhead.features.context import FeatureContext, Stream, View
from playhead.features.generator import GENERATORS, Part, ValueStatistic, feature_name
from playhead.history.clocks import Clock

DAY = UNITS["d"]
VISITS = np.dtype(
    [
        ("count", np.float64),
        ("first_time", np.int64),
        ("start", np.int64),  # of the latest visit
        ("latest_time", np.int64),
        ("squared_gaps", np.float64),  # in days, from the start of one visit to that of the next
        ("total", np.float64),
        ("latest_total", np.float64),
    ]
)
OUTPUTS = ("visits", "tenure", "recency", "usual_gap", "irregularity", "overdue")
VALUE_OUTPUTS = ("visit_value", "latest_visit_value")
COUNT, TENURE, RECENCY, USUAL_GAP, IRREGULARITY, OVERDUE, VALUE, LATEST_VALUE, FIRST_RATE = range(9)
"""The places of the features. Each half-life then adds two rates."""


class OfVisits(ValueStatistic):
    """A statistic of visits. Without `of`, a visit's value is its number of events."""

    gap: Duration = "30m"
    """A longer pause ends a visit."""

    @property
    @override
    def reads_target(self) -> bool:
        return False

    @override
    def check(self, data: Data, clock: Clock) -> None:
        self.require_gaps(data, clock)

    def events(self, view: View) -> Stream:
        """Return the events with their values. One with a blank value is still a visit."""
        if not self.of:
            return Stream(view.events, np.ones(len(view.log)))
        stream = view.stream(self.of)
        values = np.nan_to_num(stream.values.astype(np.float64))
        is_late = stream.own is None and view.ticks.labels is not view.ticks.events
        return Stream(stream.steps if is_late else view.events, values)


@GENERATORS.register
class Visits(OfVisits):
    """Recency, frequency and value, where events with no pause over `gap` are one visit.

    `tenure` and `recency` are the days since the first and the latest event. `usual_gap` is the
    mean of the days between visits, `irregularity` their standard deviation over that mean, and
    `overdue` the recency over it. `visit_value` is the mean total of a visit. For each half-life,
    `visit_rate` and `value_rate` are the decayed count and total, per day of decayed tenure.
    """

    kind: str = "visits"
    half_life: Annotated[tuple[Duration, ...], BeforeValidator(as_list)] = ()

    example: ClassVar[dict[str, object]] = {"keys": ["user"], "of": "played", "half_life": "1h"}

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        options = [*self.options(), *self.filter_options]
        for key in self.all_keys():
            names = [feature_name(output, key, *self.filter_options) for output in OUTPUTS]
            names += [feature_name(output, key, *options) for output in VALUE_OUTPUTS]
            for half_life in self.half_life:
                decay = f"half-life {half_life}"
                names.append(feature_name("visit_rate", key, decay, *self.filter_options))
                names.append(feature_name("value_rate", key, decay, *options))
            yield Part(names, self.advance, key, uses=(self.of,) if self.of else ())

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        events = self.events(view)
        half_lives = np.array([nanoseconds(half_life) / DAY for half_life in self.half_life])
        state = view.records(ids, "visits", VISITS)
        zeros = [0] * max(1, 2 * len(half_lives))  # a state's lines cannot be empty
        decayed = view.state(ids, *zeros, name="decayed visits")
        times = view.log.when
        gap = nanoseconds(self.gap)
        _visits(events.steps, ids.codes, times, events.values, gap, half_lives, state, decayed, out)


@kernel
def fold_visits(
    rows: Array, keys: Array, times: Array, values: Array, gap: int, state: Array
) -> None:
    """Fold some rows into a state of `VISITS`."""
    for i, row in enumerate(rows):
        prefetch_key(state, keys, rows, i)
        _fold(state[keys[row]], times[row], values[row], gap)


@kernel
def _fold(visits: Any, time: int, value: float, gap: int) -> bool:
    """Fold one event in, and return whether it begins a visit."""
    is_first = visits.count == 0
    is_new = is_first or time - visits.latest_time > gap
    if is_first:
        visits.first_time = time
        visits.latest_time = time
    elif is_new:
        visits.squared_gaps += ((time - visits.start) / DAY) ** 2
    if is_new:
        visits.count += 1
        visits.start = time
        visits.latest_total = 0
    visits.latest_time = max(time, visits.latest_time)
    visits.total += value
    visits.latest_total += value
    return is_new


@kernel
def _visits(
    steps: Array,
    keys: Array,
    times: Array,
    values: Array,
    gap: int,
    half_lives: Array,
    state: Array,
    decayed: Array,
    out: Array,
) -> None:
    """`decayed` has a count and a total for each half-life, as of the start of the latest visit."""
    read = 0
    for i, step in enumerate(steps):
        prefetch_key(state, keys, steps, i)
        row = max(step, ~step)
        visits = state[keys[row]]
        sums = decayed[keys[row]]
        days = max(times[row] - visits.start, 0) / DAY
        if step < 0:
            _read(visits, sums, times[row], days, gap / DAY, half_lives, out[:, read])
            read += 1
            continue
        is_new = _fold(visits, times[row], values[row], gap)
        for k, half_life in enumerate(half_lives):
            if is_new:
                kept = 2.0 ** (-days / half_life)
                sums[2 * k] = sums[2 * k] * kept + 1
                sums[2 * k + 1] *= kept
            sums[2 * k + 1] += values[row]


@kernel
def _read(
    visits: Any, sums: Array, now: int, days: float, gap: float, half_lives: Array, out: Array
) -> None:
    """`days` have passed since the latest visit began. `gap` is in days too."""
    out[:] = np.nan
    out[COUNT] = visits.count
    if not visits.count:
        return
    tenure = max(now - visits.first_time, 0) / DAY
    recency = max(now - visits.latest_time, 0) / DAY
    out[TENURE] = tenure
    out[RECENCY] = recency
    gap_count = visits.count - 1
    if gap_count:
        usual_gap = (visits.start - visits.first_time) / DAY / gap_count
        out[USUAL_GAP] = usual_gap
        if gap_count > 1:
            out[IRREGULARITY] = np.sqrt(max(visits.squared_gaps / gap_count / usual_gap**2 - 1, 0))
        out[OVERDUE] = recency / usual_gap
    out[VALUE] = visits.total / visits.count
    out[LATEST_VALUE] = visits.latest_total
    for k, half_life in enumerate(half_lives):
        # The integral of the decay over the tenure. One gap more keeps a first visit's rate finite.
        observed = half_life / np.log(2) * (1 - 2.0 ** (-(tenure + gap) / half_life))
        scale = 2.0 ** (-days / half_life) / observed
        out[FIRST_RATE + 2 * k] = sums[2 * k] * scale
        out[FIRST_RATE + 2 * k + 1] = sums[2 * k + 1] * scale
