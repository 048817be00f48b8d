"""The kernels that slide a window along one key's values.

Sums, extremes and moments come from a *summary*, and two summaries merge into one. A window is
split into a front and a back. The front has a summary for each of its suffixes, and the back a
single one that grows. Once the window has left the front, all of it becomes the new front. So a
step costs the same for any length of window. Nothing is ever subtracted, so a huge value spoils no
later window.

Quantiles and `distinct` come from a count of each rank of value in the window. A Fenwick tree over
those counts finds the k-th value in logarithmic time.
"""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import AHEAD, prefetch, prefetch_key

COUNT, SUM, MEAN, MIN, MAX, STD, TREND, DISTINCT, QUANTILE = range(9)
CODES = {
    "count": COUNT,
    "sum": SUM,
    "mean": MEAN,
    "min": MIN,
    "max": MAX,
    "std": STD,
    "trend": TREND,
    "distinct": DISTINCT,
}
FOLD = -1
STEP = np.dtype(
    [
        ("time", np.int64),
        ("value", np.float64),
        ("read", np.int32),  # its number among the sweep's reads, or FOLD
    ]
)
NANOSECONDS_PER_DAY = 86400e9


class Hows(NamedTuple):
    """The aggregates to compute."""

    codes: Array
    quantiles: Array
    needs_moments: bool
    needs_ranks: bool

    @classmethod
    def of(cls, codes: Array, quantiles: Array) -> Hows:
        """Note which of the costlier parts these aggregates need."""
        wanted = set(codes.tolist())
        return cls(
            codes, quantiles, bool(wanted & {STD, TREND}), bool(wanted & {DISTINCT, QUANTILE})
        )


class Summary(NamedTuple):
    """Of some values x at the days t. The last five fields are kept only for `std` and `trend`."""

    size: float
    total: float
    minimum: float
    maximum: float
    mean_x: float
    mean_t: float
    xx: float
    """The sum of the products of two deviations from those means, as are the next two."""
    tt: float
    tx: float


EMPTY = Summary(0.0, 0.0, np.inf, -np.inf, 0.0, 0.0, 0.0, 0.0, 0.0)


@kernel
def _single(time: int, value: float) -> Summary:
    return Summary(1.0, value, value, value, value, time / NANOSECONDS_PER_DAY, 0.0, 0.0, 0.0)


@kernel
def _merge(a: Summary, b: Summary, needs_moments: bool) -> Summary:
    size = a.size + b.size
    total = a.total + b.total
    minimum = min(a.minimum, b.minimum)
    maximum = max(a.maximum, b.maximum)
    if not needs_moments or not size:
        return Summary(size, total, minimum, maximum, 0.0, 0.0, 0.0, 0.0, 0.0)
    # The pairwise update of Chan, Golub and LeVeque.
    dx = b.mean_x - a.mean_x
    dt = b.mean_t - a.mean_t
    share = b.size / size
    weight = a.size * share
    xx = a.xx + b.xx + dx * dx * weight
    tt = a.tt + b.tt + dt * dt * weight
    tx = a.tx + b.tx + dt * dx * weight
    return Summary(
        size, total, minimum, maximum, a.mean_x + dx * share, a.mean_t + dt * share, xx, tt, tx
    )


@kernel
def _load(lines: Array, i: int) -> Summary:
    return Summary(
        lines[i, 0], lines[i, 1], lines[i, 2], lines[i, 3], lines[i, 4],
        lines[i, 5], lines[i, 6], lines[i, 7], lines[i, 8],
    )  # fmt: skip


@kernel
def _store(summary: Summary, lines: Array, i: int) -> None:
    for field in range(len(summary)):
        lines[i, field] = summary[field]


@kernel
def _finish(summary: Summary, code: int) -> float:
    if code == COUNT:
        return summary.size
    if code == SUM:
        return summary.total
    if not summary.size:
        return np.nan
    if code == MEAN:
        return summary.total / summary.size
    if code == MIN:
        return summary.minimum
    if code == MAX:
        return summary.maximum
    if code == STD:
        return np.sqrt(summary.xx / (summary.size - 1))
    return summary.tx / summary.tt


@kernel
def run_all_history(
    steps: Array, keys: Array, times: Array, values: Array, hows: Hows, state: Array, out: Array
) -> None:
    """Follow the steps with a summary for each key, and write `out[read, how]`."""
    read = 0
    for i, step in enumerate(steps):
        prefetch_key(state, keys, steps, i)
        key = keys[max(step, ~step)]
        summary = _load(state, key)
        if step >= 0:
            single = _single(times[step], np.float64(values[step]))
            _store(_merge(summary, single, hows.needs_moments), state, key)
        else:
            for column, code in enumerate(hows.codes):
                out[read, column] = _finish(summary, code)
            read += 1


@kernel
def run_windows(
    kept_starts: Array,
    kept: Array,
    starts: Array,
    steps: Array,
    lengths: Array,
    is_by_time: bool,
    hows: Hows,
    out: Array,
) -> None:
    """For each key, slide each window along its kept values and then its steps."""
    longest = (np.diff(kept_starts) + np.diff(starts)).max() if len(steps) else 0
    events = np.empty(longest, STEP)
    suffixes = np.empty((longest, len(EMPTY)))
    sorted_values = np.zeros(0)
    for group in range(len(starts) - 1):
        own = steps[starts[group] : starts[group + 1]]
        if not len(own):
            continue
        earlier = kept[kept_starts[group] : kept_starts[group + 1]]
        if len(earlier):
            own = np.concatenate((earlier, own))
        if hows.needs_ranks:
            sorted_values = np.unique(own["value"][own["read"] == FOLD])
        for number, length in enumerate(lengths):
            first = number * len(hows.codes)
            _slide(own, length, is_by_time, hows, sorted_values, events, suffixes, out, first)


@kernel
def _slide(
    steps: Array,
    length: int,
    is_by_time: bool,
    hows: Hows,
    sorted_values: Array,
    events: Array,
    suffixes: Array,
    out: Array,
    first_column: int,
) -> None:
    """Slide one window along one key's steps. `events` and `suffixes` are room to work in."""
    codes, quantiles, needs_moments, needs_ranks = hows
    count = 0  # of the events that have entered, which lie in the order of time if `is_by_time`
    low = 0  # the window is events[low:high]
    high = 0
    front = 0  # suffixes[i] sums up events[i:middle], for i from `front` on
    middle = 0
    back = EMPTY  # it sums up events[middle:high]
    ranks = _new_ranks(sorted_values) if needs_ranks else np.zeros((2, 0), np.int32)

    for i in range(len(steps)):
        step = steps[i]
        if step.read == FOLD:
            place = count
            while is_by_time and place and events[place - 1].time > step.time:
                events[place] = events[place - 1]
                place -= 1
            events[place] = step
            count += 1
            if place < high:  # it has come late, and lands inside the window or before it
                if place < low:
                    low += 1
                elif needs_ranks:
                    _count(ranks, sorted_values, step.value, 1)
                high += 1
                front = count  # which makes the next read build a new front
            continue

        if i + AHEAD < len(steps):
            prefetch(out, steps[i + AHEAD].read)
        if is_by_time:
            new_low = _first_from(events, count, low, step.time - length)
            new_high = _first_from(events, count, high, step.time + 1)
        else:
            new_low = max(0, count - length)
            new_high = count
        if needs_ranks:
            _count_range(ranks, sorted_values, events, new_low, low)
            _count_range(ranks, sorted_values, events, high, new_high)

        if front <= new_low < middle and high <= new_high:
            for place in range(high, new_high):
                single = _single(events[place].time, events[place].value)
                back = _merge(back, single, needs_moments)
        else:
            front = new_low
            middle = new_high
            back = EMPTY
            _sum_suffixes(events, front, middle, needs_moments, suffixes)
        low = new_low
        high = new_high

        summary = _merge(_load(suffixes, low), back, needs_moments) if low < high else EMPTY
        for number in range(len(codes)):
            code = codes[number]
            if code == DISTINCT:
                result = float(ranks[COUNTS, len(sorted_values)])
            elif code == QUANTILE:
                result = _quantile(ranks, sorted_values, high - low, quantiles[number])
            else:
                result = _finish(summary, code)
            out[step.read, first_column + number] = result


@kernel
def _first_from(events: Array, count: int, near: int, time: int) -> int:
    """Return the place of the first event at or after a time, by walking from a place near it."""
    while near < count and events[near].time < time:
        near += 1
    while near and events[near - 1].time >= time:
        near -= 1
    return near


@kernel
def _sum_suffixes(events: Array, start: int, end: int, needs_moments: bool, out: Array) -> None:
    summary = EMPTY
    for place in range(end - 1, start - 1, -1):
        summary = _merge(_single(events[place].time, events[place].value), summary, needs_moments)
        _store(summary, out, place)


# The two lines of `ranks`. COUNTS has how often the window holds each of the key's sorted values,
# and last how many of those counts are not 0. TREE is the Fenwick tree over them, from place 1 on.
COUNTS = 0
TREE = 1


@kernel
def _new_ranks(sorted_values: Array) -> Array:
    return np.zeros((2, len(sorted_values) + 1), np.int32)


@kernel
def _count(ranks: Array, sorted_values: Array, value: float, change: int) -> None:
    rank = np.searchsorted(sorted_values, value)
    was_there = ranks[COUNTS, rank] != 0
    ranks[COUNTS, rank] += change
    ranks[COUNTS, len(sorted_values)] += (ranks[COUNTS, rank] != 0) - was_there
    node = rank + 1
    while node <= len(sorted_values):
        ranks[TREE, node] += change
        node += node & -node


@kernel
def _count_range(ranks: Array, sorted_values: Array, events: Array, start: int, end: int) -> None:
    """Count in the events from `start` up to `end` or, if `end` is the less, count them out."""
    change = 1 if start < end else -1
    for place in range(min(start, end), max(start, end)):
        _count(ranks, sorted_values, events[place].value, change)


@kernel
def _quantile(ranks: Array, sorted_values: Array, size: int, quantile: float) -> float:
    if not size:
        return np.nan
    position = quantile * (size - 1)
    below = sorted_values[_rank_at(ranks, int(position))]
    if position == int(position):
        return below
    above = sorted_values[_rank_at(ranks, int(position) + 1)]
    return below + (above - below) * (position - int(position))


@kernel
def _rank_at(ranks: Array, position: int) -> int:
    """Return the rank of the value at a position in the sorted window, by descending the tree."""
    nodes = ranks.shape[1]
    stride = 1
    while 2 * stride < nodes:
        stride *= 2
    rank = 0
    while stride:
        if rank + stride < nodes and ranks[TREE, rank + stride] <= position:
            rank += stride
            position -= ranks[TREE, rank]
        stride //= 2
    return rank
