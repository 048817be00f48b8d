"""From the file's order to the timeline's: ticks, perhaps in shards by user, and then a sort."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, kernel
from playhead.base.sorting import as_int64, sort_rows
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.distributed import reading
from playhead.distributed.partitions import Partition, collect, discard
from playhead.distributed.reading import Job
from playhead.distributed.workers import Shared, Workers
from playhead.history.clocks import Ticks, Time
from playhead.history.in_log import ticks_in_log
from playhead.history.timeline import sort_keys

TICK = "@tick"
LABEL_TICK = "@label tick"
"""This array is there only if labels come late."""
PAST = "@past"
"""Marks the rows of the training file."""
LATER = "@later"
"""Marks the rows to predict."""
MOST_CELLS = 2**26
"""The limit on a slice's rows × features."""
SAMPLED_PER_SLICE = 200


def shuffle_by_user(workers: Workers, shared: Shared, slices: list[Partition]) -> list[Partition]:
    """Return shards that each hold all the rows of some users, in the file's order."""
    pieces = workers.map("shuffling by user", _shuffle_by_user, shared, slices, count=len(slices))
    return collect(pieces)


def _shuffle_by_user(job: Job, partition: Partition, count: int) -> list[Partition]:
    users = job.read_columns(partition, job.schema.data.user_column).users
    return partition.shuffle(job.folder, shards_of(users.codes, count), count)


def shards_of(codes: Array, count: int) -> Array:
    """Return which of `count` shards each code belongs in, as if at random."""
    draws = uniform(np.arange(codes.max(initial=0) + 1, dtype=np.uint64), "shard")
    return gather((draws * count).astype(np.uint16), codes)


def with_ticks(job: Job, partition: Partition) -> Partition:
    """Return rows of the training file with their ticks, and flagged as `PAST`."""
    ticks = job.config.the_clock.ticks(job.log(partition.read()))
    added = _tick_arrays(ticks) | {PAST: np.ones(len(partition), bool)}
    return partition | Partition.write(job.folder, added)


def _tick_arrays(ticks: Ticks) -> Arrays:
    if ticks.labels is ticks.events:
        return {TICK: ticks.events}
    return {TICK: ticks.events, LABEL_TICK: ticks.labels}


def later_slices(
    workers: Workers,
    shared: Shared,
    job: Job,
    past: list[Partition],
    later: Log,
    wanted: Array,
    live: bool = False,
) -> list[Partition]:
    """Write rows to predict as slices, placed after the `past`, which must have its ticks.

    The rows that `wanted` marks are flagged as `LATER`, and will get features.
    """
    clock = job.config.the_clock
    ticks = clock.later_ticks(job.schema, later, live)
    if not live and not isinstance(clock, Time):
        # A row that is in the log too may see only what it saw there.
        rows = Partition.write(job.folder, later.arrays)
        found = workers.map("finding rows", _ticks_in_partition, shared, past, later=rows)
        earliest = np.min(found, axis=0)
        ticks = ticks.map(lambda values: np.minimum(values, earliest))
    places = job.rows + np.arange(len(later))
    arrays = later.arrays | _tick_arrays(ticks) | {"place": places, LATER: wanted}
    partition = Partition.write(job.folder, arrays)
    size = reading.SLICE_ROWS
    return [partition.cut(start, start + size) for start in range(0, len(later), size)]


def _ticks_in_partition(job: Job, partition: Partition, later: Partition) -> Array:
    arrays = partition.read()
    return ticks_in_log(job.config.the_clock, job.log(arrays), arrays[TICK], job.log(later.read()))


def slice_rows(features: int) -> int:
    """Return how many rows a slice may have, for its features to fit in a worker's memory."""
    return min(reading.SLICE_ROWS, MOST_CELLS // max(features, 1))


class _Keyed(NamedTuple):
    """A partition with the keys that its rows sort by."""

    partition: Partition
    sample: Array
    """The keys of some of its rows, as rows × keys."""


def sort_into_timeline(
    workers: Workers,
    shared: Shared,
    partitions: list[Partition],
    rows: int,
    orders_ties: bool = True,
) -> list[Partition]:
    """Return the rows as slices of the timeline, of about so many `rows` each.

    This is a sample sort: a sample of the sort keys gives the slices' edges, the rows are shuffled
    by those, and each slice is sorted on its own. A flag that a partition lacks is false there.
    """
    total = sum(map(len, partitions))
    count = max(math.ceil(total / rows), min(workers.threads, len(partitions)))
    keyed = workers.map(
        "keying",
        _with_sort_keys,
        shared,
        filter(len, partitions),
        names=sorted({name for partition in partitions for name in partition.arrays}),
        stride=max(1, total // (SAMPLED_PER_SLICE * count)),
        orders_ties=orders_ties,
    )
    with_keys = [part.partition for part in keyed]
    edges = _edges(np.concatenate([part.sample for part in keyed]), count)
    pieces = workers.map("shuffling by tick", _shuffle_by_range, shared, with_keys, edges=edges)
    unsorted = collect(pieces)
    discard(partition.only(_key_names(partition)) for partition in with_keys)
    slices = workers.map("sorting", _sort_slice, shared, filter(len, unsorted))
    discard(unsorted)
    return slices


def _with_sort_keys(
    job: Job, partition: Partition, names: list[str], stride: int, orders_ties: bool
) -> _Keyed:
    arrays = partition.read()
    log = job.log(arrays)
    _, *after_tick = sort_keys(job.config.the_clock, log, arrays[TICK], orders_ties)
    keys = [as_int64(key) for key in after_tick]
    added = {name: np.zeros(len(partition), bool) for name in names if name not in arrays}
    added |= {f"@key {i}": key for i, key in enumerate(keys)}
    sample = np.column_stack([key[::stride] for key in (arrays[TICK], *keys, log.places)])
    return _Keyed(partition | Partition.write(job.folder, added), sample)


def _edges(sample: Array, count: int) -> Array:
    """Return the keys that cut a sample into `count` ranges of equal size."""
    order = np.lexsort(sample.T[::-1])  # it takes the most significant key last
    ranks = np.arange(1, count) * len(sample) // count
    return sample[order[ranks]]


def _key_names(partition: Partition) -> list[str]:
    return sorted(name for name in partition.arrays if name.startswith("@key"))


def _read_keys(partition: Partition) -> Iterator[Array]:
    return map(partition.read_one, [TICK, *_key_names(partition), "place"])


def _shuffle_by_range(job: Job, partition: Partition, edges: Array) -> list[Partition]:
    ranges = _ranges(np.column_stack([*_read_keys(partition)]), edges)
    return partition.shuffle(job.folder, ranges, len(edges) + 1)


@kernel
def _ranges(keys: Array, edges: Array) -> Array:
    """Return how many edges lie at or below each row of keys. They compare column by column."""
    ranges = np.empty(len(keys), np.uint16)
    for row in range(len(keys)):
        low = 0
        high = len(edges)
        while low < high:
            middle = (low + high) // 2
            column = 0
            while column < keys.shape[1] - 1 and keys[row, column] == edges[middle, column]:
                column += 1
            if edges[middle, column] <= keys[row, column]:
                low = middle + 1
            else:
                high = middle
        ranges[row] = low
    return ranges


def _sort_slice(job: Job, partition: Partition) -> Partition:
    order = sort_rows(*_read_keys(partition))
    without_keys = partition.only(sorted(partition.arrays.keys() - _key_names(partition)))
    return without_keys.copy_rows(job.folder, order)
