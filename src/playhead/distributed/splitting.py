"""Which rows are held out, and which each model trains on.

Each shard by user decides for its own rows, by edges that are worked out over all of them.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.errors import InputError
from playhead.data.log import End, Log
from playhead.distributed.ordering import LABEL_TICK, TICK
from playhead.distributed.partitions import DiskArray, Partition, write_array
from playhead.distributed.reading import Job
from playhead.distributed.workers import Shared, Workers
from playhead.history.clocks import Ticks
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.models.boosters import Booster
from playhead.pipelines.record import Tally
from playhead.tasks.training_rows import NOTHING_LEFT, Check, choose_rows, require

TRAINS = "@trains"
"""Whether any model trains on a row."""
SCORED = "@scored"
"""Whether a row that is held out counts towards the score."""


class ModelFlags(NamedTuple):
    """The names of one model's flags."""

    trains: str
    """Marks the rows that it trains on."""
    stops: str
    """Marks those among them that it may keep aside for early stopping."""


def flags_of(model: int) -> ModelFlags:
    """Return the flags of the model at this place in the config."""
    return ModelFlags(f"@trains {model}", f"@stops {model}")


@dataclass(frozen=True)
class SortedUnion:
    """Sorted arrays of integers on disk, indexed as if they were sorted together."""

    arrays: list[DiskArray]

    def __len__(self) -> int:
        return sum(map(len, self.arrays))

    def __getitem__(self, rank: int) -> int:
        """Bisect for the least value that has more than `rank` values at or below it."""
        arrays = list(filter(len, self.arrays))
        low = min(array[0] for array in arrays)
        high = max(array[len(array) - 1] for array in arrays)
        while low < high:
            middle = (low + high) // 2
            if sum(bisect_right(array, middle) for array in arrays) > rank:
                high = middle
            else:
                low = middle + 1
        return low


class Split(NamedTuple):
    """A log, divided into the past and the rows that are held out for validation."""

    past: list[Partition]
    held: Log
    """In memory, and in the file's order."""
    held_rows: Array
    """The number of each held row in the file."""
    scored: Array
    """Marks the held rows that count towards the score."""
    tallies: list[Tally]
    """The counts of each shard, before the split."""


class _MarkedShard(NamedTuple):
    """A shard with what the validation's `marks` and `ranked` give for it."""

    rows: Partition
    marks: DiskArray
    ranked: DiskArray


class _SplitShard(NamedTuple):
    past: Partition
    held: Partition
    checks: list[Check]
    tally: Tally


def split_shards(workers: Workers, shared: Shared, job: Job, shards: list[Partition]) -> Split:
    """Split shards by user as the config's validation says."""
    config = job.config
    marked = workers.map("marking", _mark_shard, shared, shards)
    ranked = SortedUnion([shard.ranked for shard in marked])
    edge = config.the_validation.edge(ranked, job.schema, config.the_clock)
    parts = workers.map("splitting", _split_shard, shared, marked, edge=edge)
    require([part.checks for part in parts])

    held = Partition.join([part.held for part in parts])
    places = held.read_one("place")
    order = np.argsort(places)
    arrays = {name: gather(held.read_one(name), order) for name in job.schema.arrays}
    return Split(
        past=[part.past for part in parts],
        held=replace(job.schema, arrays=arrays, part_of=None),
        held_rows=places[order].astype(np.int32),
        scored=held.read_one(SCORED)[order],
        tallies=[part.tally for part in parts],
    )


def _mark_shard(job: Job, shard: Partition) -> _MarkedShard:
    config = job.config
    log = job.log(shard.read())
    marks = config.the_validation.marks(log, config.the_clock, config.seed)
    ranked = config.the_validation.ranked(marks, log)
    return _MarkedShard(shard, write_array(job.folder, marks), write_array(job.folder, ranked))


def _split_shard(job: Job, shard: _MarkedShard, edge: int) -> _SplitShard:
    is_held = shard.marks.read() > edge
    log = job.log(shard.rows.read())
    is_scored, checks = job.config.label_task().scored(log, is_held)
    held = shard.rows.copy_rows(job.folder, rows_where(is_held))
    held |= Partition.write(job.folder, {SCORED: is_scored[is_held]})
    past = shard.rows.copy_rows(job.folder, rows_where(~is_held))
    return _SplitShard(past, held, checks, Tally.of(log))


class _Limits(NamedTuple):
    """What a shard must know of all the others, to choose its training rows."""

    end: End
    latest: dict[int, int]
    """For each n that a model has as its `last`, the position of the n-th latest row."""
    deadline: int | None
    """What the validation's `label_deadline` gives."""


def with_choices(
    workers: Workers, shared: Shared, job: Job, shards: list[Partition], held: Log | None = None
) -> list[Partition]:
    """Return the shards with the flags that say which rows each model trains on.

    `held` has the validation rows. The refit has none, and keeps no rows aside for early stopping.
    """
    shards = list(filter(len, shards))
    if not shards:
        raise InputError(NOTHING_LEFT)
    limits = _limits(workers, shared, job, shards, held)
    may_stop = held is not None
    chosen = workers.map("choosing", _choose, shared, shards, limits=limits, may_stop=may_stop)
    require([checks for _, checks in chosen])
    return [shard for shard, _ in chosen]


def _limits(
    workers: Workers, shared: Shared, job: Job, shards: list[Partition], held: Log | None
) -> _Limits:
    config = job.config
    positions, last_times = zip(*workers.map("ranking", _positions, shared, shards), strict=True)
    ranked = SortedUnion(list(positions))
    counts = [model.last for model in config.models if isinstance(model.last, int)]
    latest = {count: ranked[max(0, len(ranked) - count)] for count in counts}
    deadline = None
    if held is not None:
        deadline = config.the_validation.label_deadline(held, job.schema, config.the_clock)
    return _Limits(End(job.rows - 1, max(last_times)), latest, deadline)


def _positions(job: Job, shard: Partition) -> tuple[DiskArray, int]:
    """Return the sorted positions of a shard's rows, and its last time."""
    log = job.log(shard.only([*job.arrays_for(), "place"]).read())
    positions = np.sort(job.config.the_clock.position(log))
    return write_array(job.folder, positions), int(log.when.max())


def _choose(
    job: Job, shard: Partition, limits: _Limits, may_stop: bool
) -> tuple[Partition, list[Check]]:
    config = job.config
    arrays = shard.read()
    ticks = Ticks(arrays[TICK], arrays.get(LABEL_TICK, arrays[TICK]))
    events = Events(config.the_clock, replace(job.log(arrays), part_of=limits.end), ticks)
    chosen, checks = choose_rows(events, config.models, limits.latest.__getitem__, limits.deadline)
    flags = {TRAINS: np.any(chosen, axis=0)}
    for i, (model, trains) in enumerate(zip(config.models, chosen, strict=True)):
        stops = np.zeros(len(trains), bool)
        if may_stop and trains.any() and isinstance(model, Booster) and not model.planned(0, None):
            stops[trains] = config.label_task().stopping(Queries.about(events, rows_where(trains)))
        flags[flags_of(i).trains] = trains
        flags[flags_of(i).stops] = stops
    return shard | Partition.write(job.folder, flags), checks
