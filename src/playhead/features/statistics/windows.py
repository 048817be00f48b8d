"""Aggregates over windows. Steps are grouped by key, so that a window slides over adjacent values.

Where states are kept between sweeps, the values that a later window may need are kept too, in a
chain for each key. A sweep puts those ahead of the key's own steps. So it costs what the windows of
its keys hold, and not what history does.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.paged import PagedArray
from playhead.base.prefetch import AHEAD, prefetch
from playhead.data.ids import Ids
from playhead.features.context import Stream, View
from playhead.features.output import transpose_rows
from playhead.features.state import KeptStates
from playhead.features.statistics import sliding
from playhead.features.statistics.sliding import FOLD, STEP, Hows

ALL_ROWS = 2**31
"""As a window's length in rows, it is all history."""
NEVER = np.iinfo(np.int64).min
KEPT_VALUE = np.dtype(
    [
        ("time", np.int64),
        ("value", np.float64),
        ("previous", np.int64),  # the place of the key's value before it, or 0 for none
        ("depth", np.int64),  # how many values the chain has up to here; 0 if it is still on disk
        ("latest", np.int64),  # the latest time among those
    ]
)


class Windows(NamedTuple):
    """Windows of one kind."""

    lengths: tuple[int, ...]
    """In nanoseconds, or in rows."""
    is_by_time: bool


class Groups(NamedTuple):
    """Steps, a key after another. Each key's are in their order."""

    keys: Array
    starts: Array
    """Where each key's steps begin, and then where the last end."""
    steps: Array
    """A `STEP` for each."""


def parse_how(how: str) -> tuple[int, float]:
    """Return an aggregate's code and, if it is a quantile, which. Raise ValueError for no such."""
    if how in sliding.CODES:
        return sliding.CODES[how], 0.0
    if how == "median":
        return sliding.QUANTILE, 0.5
    if re.fullmatch(r"p(100|\d\d?(\.\d+)?)", how):
        return sliding.QUANTILE, float(how[1:]) / 100
    choices = ", ".join([*sliding.CODES, "median"])
    raise ValueError(f"{how!r} is no aggregate. Choose from {choices}, or a quantile like p90.")


def aggregate(
    view: View, stream: Stream, ids: Ids, names: Sequence[str], windows: Windows, out: Array
) -> None:
    """Fill `out` with a line for each window and, within that, for each aggregate in `names`."""
    codes, quantiles = zip(*map(parse_how, names), strict=True)
    hows = Hows.of(np.array(codes), np.array(quantiles))
    times = view.log.when
    is_by_read = out.T.flags.c_contiguous
    by_read = out.T if is_by_read else np.empty(out.T.shape, np.float32)
    if windows.lengths == (ALL_ROWS,) and not hows.needs_ranks:
        # A summary of all history is a few numbers, so no value need be kept.
        state = view.state(ids, *sliding.EMPTY, name=f"summary for {names}")
        sliding.run_all_history(stream.steps, ids.codes, times, stream.values, hows, state, by_read)
    else:
        groups = _group_by_key(stream, ids, times)
        kept = Groups(groups.keys, np.zeros_like(groups.starts), groups.steps[:0])
        if isinstance(view.context.states, KeptStates):
            kept = _exchange_kept_values(view, ids, groups, windows, f"{windows} for {names}")
        lengths = np.array(windows.lengths)
        sliding.run_windows(
            kept.starts,
            kept.steps,
            groups.starts,
            groups.steps,
            lengths,
            windows.is_by_time,
            hows,
            by_read,
        )
    if not is_by_read:
        transpose_rows(by_read, np.arange(len(by_read), dtype=np.int32), out)


def _group_by_key(stream: Stream, ids: Ids, times: Array) -> Groups:
    if ids.size > 4 * len(ids.codes):  # a short sweep must not cost what all the keys do
        keys, codes = np.unique(ids.codes, return_inverse=True)
    else:
        keys = np.arange(ids.size)
        codes = ids.codes
    starts = np.zeros(len(keys) + 1, np.int64)
    steps = np.empty(len(stream.steps), STEP)
    _sort_steps(
        stream.steps, codes.astype(np.int32, copy=False), times, stream.values, starts, steps
    )
    return Groups(keys, starts, steps)


def _exchange_kept_values(
    view: View, ids: Ids, groups: Groups, windows: Windows, name: str
) -> Groups:
    """Return the kept values that these reads need, and keep the values that these steps fold."""
    heads = view.state(ids, 0, dtype=np.int64, name=f"heads of {name}")[:, 0]
    pool = view.pool(ids, f"values of {name}", KEPT_VALUE)
    longest = max(windows.lengths)
    most = ALL_ROWS if windows.is_by_time else longest
    first_reads = _first_read_times(groups.starts, groups.steps)
    is_read = first_reads != NEVER
    oldest = np.full(len(groups.keys), NEVER)
    if windows.is_by_time:
        oldest[is_read] = first_reads[is_read] - longest
    kept = _read_chains(pool, groups.keys, np.where(is_read, heads[groups.keys], 0), oldest, most)

    expired = NEVER
    if windows.is_by_time and view.context.earliest_query is not None:
        expired = view.context.earliest_query - longest
    pool.load(heads[groups.keys])
    size = max(1, len(pool))
    room = pool.reserve(size + len(groups.steps) - len(view.rows)).view(KEPT_VALUE)
    pool.resize(_extend_chains(*groups, expired, most, heads, room, size))
    return kept


def _read_chains(pool: PagedArray, keys: Array, heads: Array, oldest: Array, most: int) -> Groups:
    """Return each chain's last values, as fold steps: `most` of them, or back to a time."""
    cursors = heads.copy()
    counts = np.zeros(len(heads), np.int64)
    while len(missing := _walk(pool.values.view(KEPT_VALUE), cursors, counts, oldest, most)):
        pool.load(missing)
    starts = np.append(0, np.cumsum(counts))
    steps = np.empty(starts[-1], STEP)
    _copy_chains(pool.values.view(KEPT_VALUE), heads, starts, steps)
    return Groups(keys, starts, steps)


@kernel
def _sort_steps(
    steps: Array, keys: Array, times: Array, values: Array, starts: Array, out: Array
) -> None:
    """A counting sort, which fills `starts` and `out`."""
    for step in steps:
        starts[keys[max(step, ~step)] + 1] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    places = starts.copy()
    reads = 0
    for i, step in enumerate(steps):
        if i + AHEAD < len(steps):
            later = steps[i + AHEAD]
            prefetch(out, places[keys[max(later, ~later)]])
        row = max(step, ~step)
        sorted_step = out[places[keys[row]]]
        places[keys[row]] += 1
        sorted_step.time = times[row]
        sorted_step.value = values[row]
        sorted_step.read = reads if step < 0 else FOLD
        reads += step < 0


@kernel
def _first_read_times(starts: Array, steps: Array) -> Array:
    """Return the earliest time at which each key is read, or NEVER."""
    firsts = np.full(len(starts) - 1, NEVER)
    for group in range(len(firsts)):
        for step in steps[starts[group] : starts[group + 1]]:
            if step.read != FOLD and (firsts[group] == NEVER or step.time < firsts[group]):
                firsts[group] = step.time
    return firsts


@kernel
def _walk(chains: Array, cursors: Array, counts: Array, oldest: Array, most: int) -> Array:
    """Count back along each chain. Return the places at which a walk waits for the disk."""
    for group, place in enumerate(cursors):
        while place and chains[place].depth:
            if counts[group] == most or chains[place].latest < oldest[group]:
                place = 0
            else:
                counts[group] += 1
                place = chains[place].previous
        cursors[group] = place
    return cursors[cursors > 0]


@kernel
def _copy_chains(chains: Array, heads: Array, starts: Array, out: Array) -> None:
    for group, place in enumerate(heads):
        for i in range(starts[group + 1] - 1, starts[group] - 1, -1):
            out[i].time = chains[place].time
            out[i].value = chains[place].value
            out[i].read = FOLD
            place = chains[place].previous


@kernel
def _extend_chains(
    keys: Array,
    starts: Array,
    steps: Array,
    expired: int,
    most: int,
    heads: Array,
    chains: Array,
    size: int,
) -> int:
    """Append each key's last `most` values, but none older than `expired`. Return the new size."""
    for group, key in enumerate(keys):
        own = steps[starts[group] : starts[group + 1]]
        later_folds = 0
        for step in own:
            later_folds += step.read == FOLD
        for step in own:
            if step.read != FOLD:
                continue
            later_folds -= 1
            if later_folds >= most or step.time < expired:
                continue
            head = heads[key]
            kept = chains[size]
            kept.time = step.time
            kept.value = step.value
            kept.previous = head
            kept.depth = chains[head].depth + 1
            kept.latest = max(step.time, chains[head].latest) if head else step.time
            heads[key] = size
            size += 1
    return size
