"""Features on a cluster: statistics of all rows once, and then each key's along its shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, gather_into, rows_where
from playhead.base.sorting import inverse
from playhead.distributed import reading
from playhead.distributed.chunks import Chunk, SweepFlags, chunks_of
from playhead.distributed.ordering import LABEL_TICK, TICK, shards_of
from playhead.distributed.partitions import Partition, collect, discard, order_by_shard
from playhead.distributed.reading import Job
from playhead.distributed.schedule import ColumnShuffle, Schedule, view_without_history
from playhead.distributed.workers import Shared, Workers
from playhead.features.context import Overall, View
from playhead.features.engine import run_formulas, run_further, run_group
from playhead.features.generator import Part
from playhead.features.table import Features

SLICES_PER_SHARD = 4


class ShuffledFeatures(NamedTuple):
    """The features that one shuffle has computed for one slice."""

    values: Partition
    """An array for each feature, named by its number. The rows come shard by shard."""
    order: Partition
    """Its one array, `places`, says where each row that was read lies in `values`."""


@dataclass(frozen=True)
class SliceFeatures:
    """The rows of one slice, and the features of those that were read."""

    rows: Partition
    read_flag: str | None
    by_shuffle: list[ShuffledFeatures]

    def arrays(self, *names: str) -> Arrays:
        """Return the named arrays of the rows that were read, or with no names, all of them."""
        partition = self.rows.only(names) if names else self.rows
        arrays = partition.read()
        if not self.read_flag:
            return arrays
        rows = rows_where(self.rows.read_one(self.read_flag))
        return {name: gather(values, rows) for name, values in arrays.items()}

    def features(self, job: Job, schedule: Schedule, chosen: Array | None = None) -> Features:
        """Return the features of the rows that were read, or of the `chosen` places among them."""
        reads_columns = schedule.of_own_row or schedule.further or schedule.formulas
        log = job.log(self.arrays() if reads_columns else self.arrays("target"))
        if chosen is not None:
            log = log.take(chosen)
        dense = np.empty((len(schedule.columns), len(log)), np.float32)
        for shuffled in self.by_shuffle:
            places = shuffled.order.read_one("places")
            if chosen is not None:
                places = gather(places, chosen)
            for number, values in shuffled.values.arrays.items():
                gather_into(values.read(), places, dense[int(number)])
        view = view_without_history(job, log)
        for group in schedule.of_own_row:
            run_group(group, [view], _InPlace(dense))
        run_further(schedule.further, view.context, view.rows, dense)
        run_formulas(schedule.formulas, log, view.rows, dense)
        return Features(schedule.columns, dense, [], {})

    @property
    def partitions(self) -> list[Partition]:
        """All that the features take up on disk."""
        return [partition for shuffled in self.by_shuffle for partition in shuffled]


class _ShuffledSlice(NamedTuple):
    """A slice that has been sent to the shards."""

    pieces: list[Partition]
    """Its rows, for each shard."""
    read_counts: Array
    """How many rows of each piece are read."""
    order: Partition
    """As in `ShuffledFeatures`."""


def sweep(
    workers: Workers, shared: Shared, schedule: Schedule, slices: list[Partition], flags: SweepFlags
) -> list[SliceFeatures]:
    """Return the features of each slice of a timeline. One shuffle is on disk at a time."""
    timeline = Partition.join(slices)
    statistics = schedule.overall
    settings = {"timeline": timeline, "seen": flags.seen, "rows": reading.SLICE_ROWS}
    computed = workers.map("priors", _sweep_overall, shared, statistics, **settings)
    overall = dict(zip(statistics, computed, strict=True))

    by_shuffle = []
    for shuffle in schedule.shuffles:
        needed = _needed_for_sweep(timeline, flags, shuffle.arrays)
        for statistic in shuffle.overall:
            needed |= overall[statistic]
        inputs = needed.split(map(len, slices))
        by_shuffle.append(_shuffle_and_sweep(workers, shared, shuffle, inputs, flags))
    discard(computed)
    return [
        SliceFeatures(partition, flags.read, [features[i] for features in by_shuffle])
        for i, partition in enumerate(slices)
    ]


def _shuffle_and_sweep(
    workers: Workers,
    shared: Shared,
    shuffle: ColumnShuffle,
    slices: list[Partition],
    flags: SweepFlags,
) -> list[ShuffledFeatures]:
    """Shuffle the slices into shards, sweep those, and return the features by slice."""
    column = shuffle.column
    rows = reading.SLICE_ROWS
    count_by_size = sum(map(len, slices)) // (SLICES_PER_SHARD * rows)
    count = max(min(workers.threads, len(slices)), count_by_size)
    sent = workers.map(
        f"shuffling by {column}", _shuffle, shared, slices, column=column, flags=flags, count=count
    )
    shards = collect([part.pieces for part in sent])
    settings = {"shuffle": shuffle, "flags": flags, "rows": rows}
    by_shard = workers.map(f"sweeping by {column}", _sweep_shard, shared, shards, **settings)
    discard(shards)

    # A shard has its rows slice by slice, so its features go back without being copied.
    read_counts = np.transpose([part.read_counts for part in sent])
    pieces = [values.split(counts) for values, counts in zip(by_shard, read_counts, strict=True)]
    return [
        ShuffledFeatures(values, part.order)
        for values, part in zip(collect(pieces), sent, strict=True)
    ]


def _needed_for_sweep(partition: Partition, flags: SweepFlags, arrays: list[str]) -> Partition:
    needed = {*arrays, *flags, TICK, LABEL_TICK}
    return partition.only(name for name in partition.arrays if name in needed)


def _prefix(statistic: Overall) -> str:
    """Return how the names of a statistic's arrays begin. They end with the number of the line."""
    return f"@{statistic.compute.__name__} of {statistic.of!r} {statistic.where!r}, line "


def _sweep_overall(
    job: Job, statistic: Overall, timeline: Partition, seen: str | None, rows: int
) -> Partition:
    """Return a statistic of all rows, with an entry for each row of the timeline."""
    flags = SweepFlags(seen)
    needed = _needed_for_sweep(timeline, flags, job.arrays_for(statistic.of, statistic.where))
    pieces = []
    for chunk in chunks_of(job, needed, flags, rows):
        view = _view_of(job, chunk)
        lines = view.overall(statistic)
        if statistic.at_folds:
            is_late = view.log.is_outcome(statistic.of) or statistic.where in view.log.outcomes
            span = chunk.spans.labels if is_late else chunk.spans.events
            lines = lines[:, span.start : span.stop]
        else:
            lines = lines[:, :-1]  # without the chunk's spare row
        arrays = {f"{_prefix(statistic)}{i}": line for i, line in enumerate(lines)}
        pieces.append(Partition.write(job.folder, arrays))
    return Partition.join(pieces)


def _shuffle(
    job: Job, partition: Partition, column: str, flags: SweepFlags, count: int
) -> _ShuffledSlice:
    context = view_without_history(job, job.read_columns(partition, column)).context
    shards = shards_of(context.ids(column).codes, count)
    shards_of_reads = shards[partition.read_one(flags.read)] if flags.read else shards
    return _ShuffledSlice(
        pieces=partition.shuffle(job.folder, shards, count),
        read_counts=np.bincount(shards_of_reads, minlength=count),
        order=Partition.write(job.folder, {"places": inverse(order_by_shard(shards_of_reads))}),
    )


def _sweep_shard(
    job: Job, shard: Partition, shuffle: ColumnShuffle, flags: SweepFlags, rows: int
) -> Partition:
    """Return a shuffle's features for the rows of one shard, each under its number."""
    # A shard with no rows has no chunk, but must still have these arrays.
    no_rows = {str(number): np.zeros(0, np.float32) for number in shuffle.feature_numbers}
    pieces = [Partition.write(job.folder, no_rows)]
    for chunk in chunks_of(job, shard, flags, rows):
        view = _view_of(job, chunk)
        view.context.given_overall = {
            statistic: _lines_of(statistic, chunk.arrays) for statistic in shuffle.overall
        }
        destination = _OnDisk(job.folder, len(view.rows))
        for group in shuffle.groups:
            run_group(group, [view], destination)
        pieces.append(destination.written)
    return Partition.join(pieces)


def _view_of(job: Job, chunk: Chunk) -> View:
    return View(job.engine.context(chunk.timeline, chunk.states), chunk.sweep)


def _lines_of(statistic: Overall, arrays: Arrays) -> Array:
    """Return the lines of a statistic of all rows, which a shard's rows bring with them."""
    return np.array([line for name, line in arrays.items() if name.startswith(_prefix(statistic))])


@dataclass
class _InPlace:
    """A `Destination` that is the features' own array."""

    dense: Array

    @contextmanager
    def lines(self, start: int, part: Part) -> Iterator[list[Array]]:
        yield [self.dense[start : start + len(part.names)]]


class _OnDisk:
    """A `Destination` that holds only one part's features in memory."""

    def __init__(self, folder: Path, reads: int) -> None:
        self._folder = folder
        self._reads = reads
        self.written = Partition({})

    @contextmanager
    def lines(self, start: int, part: Part) -> Iterator[list[Array]]:
        out = np.empty((len(part.names), self._reads), np.float32)
        yield [out]
        without_spare_read = {str(number): line[:-1] for number, line in enumerate(out, start)}
        self.written |= Partition.write(self._folder, without_spare_read)
