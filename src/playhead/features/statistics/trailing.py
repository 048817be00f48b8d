"""The number and sum of a key's values over a trailing span of time.

Each key's values form a chain, the latest to enter first. A link also sums up a *run*: itself and
the links just before it, 1, 3, 7, 15, ... in all, as in a skew-binary list. A read takes or passes
over whole runs, so it costs the logarithm of the window's length. Three things follow:

- A window adds up only the values inside it. One huge value spoils no later window, as it would a
  running total.
- Values may enter in any order of time. A read then opens each run that straddles an end of its
  window.
- A link never changes, so a sweep is taken back by restoring the chains' heads.
"""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.paged import PagedArray
from playhead.base.settings import nanoseconds
from playhead.data.ids import Ids
from playhead.features.context import Stream, View

LINK = np.dtype(
    [
        ("previous", np.int32),
        ("before_run", np.int32),  # the newest link that its run does not cover
        ("run_size", np.int64),  # 0 in a link that has not been read from disk
        ("value", np.float64),
        ("run_sum", np.float64),
        ("time", np.int64),
        ("run_earliest", np.int64),
        ("run_latest", np.int64),
        ("chain_latest", np.int64),
    ]
)
"""Link 0 is the empty end of every chain."""


class WindowSums(NamedTuple):
    """For each read, how many values its window has, and their sum."""

    counts: Array
    totals: Array


def trailing(view: View, stream: Stream, ids: Ids, span: str) -> WindowSums:
    """Sum up the visible rows that lie at most `span` before each read, and not after it."""
    times = view.log.when
    length = nanoseconds(span)
    steps = stream.steps
    if view.context.earliest_query is not None:  # what no window can reach need not be kept
        is_needed = times[steps] >= view.context.earliest_query - length
        steps = steps[is_needed | (steps < 0)]

    heads = view.state(ids, 0, dtype=np.int32, name="heads of chains")[:, 0]
    pool = view.pool(ids, "links", LINK)
    if not pool.is_loaded:
        _load_runs(pool, heads[ids.codes])
        _load_windows(pool, heads[view.own(ids.codes)], view.own(times), length)
    first_link = max(1, len(pool))
    pool.resize(first_link + len(steps) - len(view.rows))
    links = pool.values.view(LINK)
    sums = WindowSums(np.empty(len(view.rows)), np.empty(len(view.rows)))
    _trailing(steps, ids.codes, stream.values, times, length, heads, links, first_link, *sums)
    return sums


def _load_runs(pool: PagedArray, heads: Array) -> None:
    """Load the newest link of each run of these chains, which a new link may join."""
    while len(heads := np.unique(heads[heads > 0])):
        heads = pool.take(heads).view(LINK)["before_run"]


def _load_windows(pool: PagedArray, heads: Array, ends: Array, length: int) -> None:
    """Load the links that reading these windows passes."""
    while len(missing := _first_missing(pool.values.view(LINK), heads, ends, length)):
        pool.load(missing)


@kernel
def _first_missing(links: Array, heads: Array, ends: Array, length: int) -> Array:
    missing = np.empty(len(heads), np.int64)
    for read, head in enumerate(heads):
        _, _, missing[read] = _sum_window(links, head, ends[read] - length, ends[read])
    return missing[missing > 0]


@kernel
def _trailing(
    steps: Array,
    keys: Array,
    values: Array,
    times: Array,
    length: int,
    heads: Array,
    links: Array,
    next_link: int,
    counts: Array,
    totals: Array,
) -> None:
    read = 0
    for step in steps:
        if step >= 0:
            _add_link(links, next_link, heads[keys[step]], values[step], times[step])
            heads[keys[step]] = next_link
            next_link += 1
        else:
            end = times[~step]
            counts[read], totals[read], _ = _sum_window(
                links, heads[keys[~step]], end - length, end
            )
            read += 1


@kernel
def _sum_window(links: Array, head: int, start: int, end: int) -> tuple[int, float, int]:
    """Return the count and the sum; and 0, or the link that it stopped at since that is on disk."""
    count = 0
    total = 0.0
    place = head
    while place:
        link = links[place]
        if not link.run_size:
            return count, total, place
        if link.chain_latest < start:
            break
        if start <= link.run_earliest and link.run_latest <= end:
            count += link.run_size
            total += link.run_sum
            place = link.before_run
        elif link.run_latest < start or end < link.run_earliest:
            place = link.before_run
        else:
            if start <= link.time <= end:
                count += 1
                total += link.value
            place = link.previous
    return count, total, 0


@kernel
def _add_link(links: Array, place: int, head: int, value: float, time: int) -> None:
    """The new link is a run of its own, or joins the two runs before it if they are as long."""
    link = links[place]
    link.previous = head
    link.before_run = head
    link.run_size = 1
    link.value = value
    link.run_sum = value
    link.time = time
    link.run_earliest = time
    link.run_latest = time
    link.chain_latest = time
    if not head:
        return
    newest = links[head]
    link.chain_latest = max(time, newest.chain_latest)
    if newest.run_size == links[newest.before_run].run_size:
        for _ in range(2):
            run = links[link.before_run]
            link.before_run = run.before_run
            link.run_size += run.run_size
            link.run_sum += run.run_sum
            link.run_earliest = min(link.run_earliest, run.run_earliest)
            link.run_latest = max(link.run_latest, run.run_latest)
