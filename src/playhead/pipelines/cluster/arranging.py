"""From the file's order to the timeline's: the shards by user that ticks may need, and then a sort by ranges."""

from collections.abc import Iterator

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, kernel
from playhead.base.sorting import as_int64, sort_rows
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.history.clocks import Ticks, Time
from playhead.history.in_log import ticks_in_log
from playhead.history.timeline import sort_keys
from playhead.pipelines.cluster import reading
from playhead.pipelines.cluster.reading import Context
from playhead.pipelines.cluster.shelf import Shelf, collect, discard
from playhead.pipelines.cluster.workers import Shared, Workers

TICK, LABEL_TICK = "@tick", "@label tick"
"""The second is there only if labels come late."""
PAST, LATER = "@past", "@later"
"""Which rows are the training file's, and which are to be predicted."""
MOST_CELLS, SAMPLED_PER_SLICE = 2**26, 200


def by_user(workers: Workers, shared: Shared, slices: list[Shelf]) -> list[Shelf]:
    """Shards that each hold all the rows of some users, in the file's order."""
    return collect(workers.map("dealing by user", _deal_by_user, shared, slices, count=len(slices)))


def _deal_by_user(context: Context, shelf: Shelf, count: int) -> list[Shelf]:
    users = context.log(shelf.only(context.arrays_for(context.blank.data.user_column)).read()).users
    return shelf.dealt(context.folder, hands_of(users.codes, count), count)


def hands_of(codes: Array, count: int) -> Array:
    """The shard of each code, as if at random."""
    draws = uniform(np.arange(codes.max(initial=0) + 1, dtype=np.uint64), "shard")
    return gather((draws * count).astype(np.uint16), codes)


def ticked(context: Context, shelf: Shelf) -> Shelf:
    ticks = context.config.the_clock.ticks(context.log(shelf.read()))
    return shelf | Shelf.write(context.folder, _tick_arrays(ticks) | {PAST: np.ones(len(shelf), bool)})


def _tick_arrays(ticks: Ticks) -> Arrays:
    return {TICK: ticks.events} | ({} if ticks.labels is ticks.events else {LABEL_TICK: ticks.labels})


def later_slices(
    workers: Workers, shared: Shared, context: Context, past: list[Shelf], later: Log, wanted: Array, live: bool = False
) -> list[Shelf]:
    """Rows to predict, placed after the `past`, which has its ticks. Those that are `wanted` will get features."""
    ticks = context.config.the_clock.later_ticks(context.blank, later, live)
    if not live and not isinstance(context.config.the_clock, Time):
        rows = Shelf.write(context.folder, later.arrays)
        own = np.min(workers.map("finding rows", _ticks_in_shelf, shared, past, later=rows), axis=0)
        ticks = ticks.map(lambda values: np.minimum(values, own))
    arrays = later.arrays | _tick_arrays(ticks) | {"place": context.rows + np.arange(len(later)), LATER: wanted}
    shelf = Shelf.write(context.folder, arrays)
    return [shelf.cut(start, start + reading.SLICE_ROWS) for start in range(0, len(later), reading.SLICE_ROWS)]


def _ticks_in_shelf(context: Context, shelf: Shelf, later: Shelf) -> Array:
    arrays = shelf.read()
    return ticks_in_log(context.config.the_clock, context.log(arrays), arrays[TICK], context.log(later.read()))


def slice_rows(features: int) -> int:
    """So many that their features fit in a worker's memory."""
    return min(reading.SLICE_ROWS, MOST_CELLS // max(features, 1))


def arrange(workers: Workers, shared: Shared, shelves: list[Shelf], rows: int, orders_ties: bool = True) -> list[Shelf]:
    """The rows as slices of the timeline, of about so many `rows`. A flag that a shelf lacks is false there."""
    total, names = sum(map(len, shelves)), sorted({name for shelf in shelves for name in shelf.tapes})
    count = max(-(-total // rows), min(workers.threads, len(shelves)))
    stride = max(1, total // (SAMPLED_PER_SLICE * count))
    keyed = workers.map("keying", _keyed, shared, filter(len, shelves), names=names, stride=stride, ties=orders_ties)
    sample = np.concatenate([sample for _, sample in keyed])
    edges = sample[np.lexsort(sample.T[::-1])[np.arange(1, count) * len(sample) // count]]
    ranges = collect(workers.map("dealing by tick", _deal_by_range, shared, [shelf for shelf, _ in keyed], edges=edges))
    discard(shelf.only(_key_names(shelf)) for shelf, _ in keyed)
    slices = workers.map("sorting", _sorted, shared, filter(len, ranges))
    discard(ranges)
    return slices


def _keyed(context: Context, shelf: Shelf, names: list[str], stride: int, ties: bool) -> tuple[Shelf, Array]:
    """With what its rows sort by; and a sample of that."""
    log = context.log(arrays := shelf.read())
    keys = [*map(as_int64, sort_keys(context.config.the_clock, log, arrays[TICK], ties)[1:])]
    added = {name: np.zeros(len(shelf), bool) for name in names if name not in arrays}
    added |= {f"@key {i}": key for i, key in enumerate(keys)}
    sample = np.column_stack([key[::stride] for key in (arrays[TICK], *keys, log.places)])
    return shelf | Shelf.write(context.folder, added), sample


def _key_names(shelf: Shelf) -> list[str]:
    return sorted(name for name in shelf.tapes if name.startswith("@key"))


def _keys(shelf: Shelf) -> Iterator[Array]:
    return map(shelf.read_one, [TICK, *_key_names(shelf), "place"])


def _deal_by_range(context: Context, shelf: Shelf, edges: Array) -> list[Shelf]:
    return shelf.dealt(context.folder, _ranges(np.column_stack([*_keys(shelf)]), edges), len(edges) + 1)


@kernel
def _ranges(keys: Array, edges: Array) -> Array:
    """For each line of keys, how many of the edges lie at or below it. Both compare column by column."""
    ranges = np.empty(len(keys), np.uint16)
    for row in range(len(keys)):
        low, high = 0, len(edges)
        while low < high:
            middle, column = (low + high) // 2, 0
            while column < keys.shape[1] - 1 and keys[row, column] == edges[middle, column]:
                column += 1
            low, high = (middle + 1, high) if edges[middle, column] <= keys[row, column] else (low, middle)
        ranges[row] = low
    return ranges


def _sorted(context: Context, shelf: Shelf) -> Shelf:
    return shelf.only(sorted(shelf.tapes.keys() - _key_names(shelf))).taken(context.folder, sort_rows(*_keys(shelf)))
