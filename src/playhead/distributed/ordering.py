"""From the file's order to the timeline's: the shards by user that ticks may need, and then a sort by ranges."""

from collections.abc import Iterator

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
"""The second is there only if labels come late."""
PAST = "@past"
LATER = "@later"
"""Which rows are the training file's, and which are to be predicted."""
MOST_CELLS = 2**26
SAMPLED_PER_SLICE = 200


def by_user(workers: Workers, shared: Shared, slices: list[Partition]) -> list[Partition]:
    """Shards that each hold all the rows of some users, in the file's order."""
    return collect(workers.map("dealing by user", _deal_by_user, shared, slices, count=len(slices)))


def _deal_by_user(job: Job, partition: Partition, count: int) -> list[Partition]:
    users = job.log(partition.only(job.arrays_for(job.blank.data.user_column)).read()).users
    return partition.dealt(job.folder, hands_of(users.codes, count), count)


def hands_of(codes: Array, count: int) -> Array:
    """The shard of each code, as if at random."""
    draws = uniform(np.arange(codes.max(initial=0) + 1, dtype=np.uint64), "shard")
    return gather((draws * count).astype(np.uint16), codes)


def ticked(job: Job, partition: Partition) -> Partition:
    ticks = job.config.the_clock.ticks(job.log(partition.read()))
    return partition | Partition.write(
        job.folder, _tick_arrays(ticks) | {PAST: np.ones(len(partition), bool)}
    )


def _tick_arrays(ticks: Ticks) -> Arrays:
    return {TICK: ticks.events} | (
        {} if ticks.labels is ticks.events else {LABEL_TICK: ticks.labels}
    )


def later_slices(
    workers: Workers,
    shared: Shared,
    job: Job,
    past: list[Partition],
    later: Log,
    wanted: Array,
    live: bool = False,
) -> list[Partition]:
    """Rows to predict, placed after the `past`, which has its ticks. Those that are `wanted` will get features."""
    ticks = job.config.the_clock.later_ticks(job.blank, later, live)
    if not live and not isinstance(job.config.the_clock, Time):
        rows = Partition.write(job.folder, later.arrays)
        own = np.min(workers.map("finding rows", _ticks_in_shelf, shared, past, later=rows), axis=0)
        ticks = ticks.map(lambda values: np.minimum(values, own))
    arrays = (
        later.arrays
        | _tick_arrays(ticks)
        | {"place": job.rows + np.arange(len(later)), LATER: wanted}
    )
    partition = Partition.write(job.folder, arrays)
    return [
        partition.cut(start, start + reading.SLICE_ROWS)
        for start in range(0, len(later), reading.SLICE_ROWS)
    ]


def _ticks_in_shelf(job: Job, partition: Partition, later: Partition) -> Array:
    arrays = partition.read()
    return ticks_in_log(job.config.the_clock, job.log(arrays), arrays[TICK], job.log(later.read()))


def slice_rows(features: int) -> int:
    """So many that their features fit in a worker's memory."""
    return min(reading.SLICE_ROWS, MOST_CELLS // max(features, 1))


def arrange(
    workers: Workers,
    shared: Shared,
    partitions: list[Partition],
    rows: int,
    orders_ties: bool = True,
) -> list[Partition]:
    """The rows as slices of the timeline, of about so many `rows`. A flag that a partition lacks is false there."""
    total = sum(map(len, partitions))
    names = sorted({name for partition in partitions for name in partition.tapes})
    count = max(-(-total // rows), min(workers.threads, len(partitions)))
    stride = max(1, total // (SAMPLED_PER_SLICE * count))
    keyed = workers.map(
        "keying",
        _keyed,
        shared,
        filter(len, partitions),
        names=names,
        stride=stride,
        ties=orders_ties,
    )
    sample = np.concatenate([sample for _, sample in keyed])
    edges = sample[np.lexsort(sample.T[::-1])[np.arange(1, count) * len(sample) // count]]
    ranges = collect(
        workers.map(
            "dealing by tick",
            _deal_by_range,
            shared,
            [partition for partition, _ in keyed],
            edges=edges,
        )
    )
    discard(partition.only(_key_names(partition)) for partition, _ in keyed)
    slices = workers.map("sorting", _sorted, shared, filter(len, ranges))
    discard(ranges)
    return slices


def _keyed(
    job: Job, partition: Partition, names: list[str], stride: int, ties: bool
) -> tuple[Partition, Array]:
    """With what its rows sort by; and a sample of that."""
    log = job.log(arrays := partition.read())
    keys = [*map(as_int64, sort_keys(job.config.the_clock, log, arrays[TICK], ties)[1:])]
    added = {name: np.zeros(len(partition), bool) for name in names if name not in arrays}
    added |= {f"@key {i}": key for i, key in enumerate(keys)}
    sample = np.column_stack([key[::stride] for key in (arrays[TICK], *keys, log.places)])
    return partition | Partition.write(job.folder, added), sample


def _key_names(partition: Partition) -> list[str]:
    return sorted(name for name in partition.tapes if name.startswith("@key"))


def _keys(partition: Partition) -> Iterator[Array]:
    return map(partition.read_one, [TICK, *_key_names(partition), "place"])


def _deal_by_range(job: Job, partition: Partition, edges: Array) -> list[Partition]:
    return partition.dealt(
        job.folder, _ranges(np.column_stack([*_keys(partition)]), edges), len(edges) + 1
    )


@kernel
def _ranges(keys: Array, edges: Array) -> Array:
    """For each line of keys, how many of the edges lie at or below it. Both compare column by column."""
    ranges = np.empty(len(keys), np.uint16)
    for row in range(len(keys)):
        low = 0
        high = len(edges)
        while low < high:
            middle = (low + high) // 2
            column = 0
            while column < keys.shape[1] - 1 and keys[row, column] == edges[middle, column]:
                column += 1
            low, high = (
                (middle + 1, high) if edges[middle, column] <= keys[row, column] else (low, middle)
            )
        ranges[row] = low
    return ranges


def _sorted(job: Job, partition: Partition) -> Partition:
    return partition.only(sorted(partition.tapes.keys() - _key_names(partition))).taken(
        job.folder, sort_rows(*_keys(partition))
    )
