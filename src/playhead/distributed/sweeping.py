"""Features on a cluster: statistics of all rows once, and then each key's along its shards."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, gather_into, rows_where
from playhead.base.sorting import inverse
from playhead.distributed import reading
from playhead.distributed.chunks import Pass, Window, windows
from playhead.distributed.ordering import LABEL_TICK, TICK, hands_of
from playhead.distributed.partitions import Partition, by_hand, collect, discard
from playhead.distributed.reading import Job
from playhead.distributed.schedule import Deal, Schedule, view_without_history
from playhead.distributed.workers import Shared, Workers
from playhead.features.context import Overall, View
from playhead.features.engine import Engine, run_group
from playhead.features.table import Features

SLICES_PER_SHARD = 4


@dataclass(frozen=True)
class SliceFeatures:
    """The features of the rows of one slice that were read, as they lie in the shards."""

    rows: Partition
    read: str | None
    deals: list[tuple[Partition, Partition]]
    """For each deal, the `places` of those rows in the lines that came back; and the lines, by their numbers."""

    def arrays(self, *names: str) -> Arrays:
        """Of the rows that were read: all arrays, or those named."""
        arrays = (self.rows.only(names) if names else self.rows).read()
        rows = rows_where(self.rows.read_one(self.read)) if self.read else None
        return (
            arrays
            if rows is None
            else {name: gather(values, rows) for name, values in arrays.items()}
        )

    def features(self, job: Job, schedule: Schedule, chosen: Array | None = None) -> Features:
        """Of the rows that were read, or of the `chosen` places among them."""
        log = job.log(self.arrays() if schedule.of_own_row else self.arrays("target"))
        log = log if chosen is None else log.take(chosen)
        dense = np.empty((len(schedule.columns), len(log)), np.float32)
        for order, lines in self.deals:
            places = (
                order.read_one("places")
                if chosen is None
                else gather(order.read_one("places"), chosen)
            )
            for line, tape in lines.tapes.items():
                gather_into(tape.read(), places, dense[int(line)])
        view = view_without_history(job, log)
        for group in schedule.of_own_row:
            run_group(group, [view], _InPlace(dense))
        return Features(schedule.columns, dense, [], {})

    @property
    def partitions(self) -> list[Partition]:
        return [partition for deal in self.deals for partition in deal]


def sweep(
    workers: Workers, shared: Shared, schedule: Schedule, slices: list[Partition], flags: Pass
) -> list[SliceFeatures]:
    """`slices` are those of the timeline. One deal is on disk at a time."""
    whole = Partition.join(slices)
    rows = reading.SLICE_ROWS
    statistics = list(
        dict.fromkeys(statistic for deal in schedule.deals for statistic in deal.overall)
    )
    found = workers.map(
        "priors", _overall, shared, statistics, whole=whole, seen=flags.seen, rows=rows
    )
    overall = dict(zip(statistics, found, strict=True))
    by_deal = []
    count = max(min(workers.threads, len(slices)), len(whole) // (SLICES_PER_SHARD * rows))
    for deal in schedule.deals:
        needed = _with_ticks(whole, flags, deal.arrays)
        for statistic in deal.overall:
            needed |= overall[statistic]
        label = f"by {deal.column}"
        cuts = needed.split(map(len, slices))
        dealt = workers.map(
            f"dealing {label}", _deal, shared, cuts, column=deal.column, flags=flags, count=count
        )
        hands, orders, sizes = zip(*dealt, strict=True)
        shards = collect(hands)
        lines = workers.map(
            f"sweeping {label}", _sweep_shard, shared, shards, deal=deal, flags=flags, rows=rows
        )
        discard(shards)
        back = collect(
            [
                partition.split(own)
                for partition, own in zip(lines, np.transpose(sizes), strict=True)
            ]
        )
        by_deal.append(zip(orders, back, strict=True))
    discard(found)
    return [
        SliceFeatures(partition, flags.read, deals)
        for partition, *deals in zip(slices, *by_deal, strict=True)
    ]


def _with_ticks(partition: Partition, flags: Pass, arrays: list[str]) -> Partition:
    return partition.only(
        name for name in partition.tapes if name in (*arrays, *flags, TICK, LABEL_TICK)
    )


def _name(statistic: Overall) -> str:
    return f"@{statistic.compute.__name__} of {statistic.of!r}, line "


def _overall(
    job: Job, statistic: Overall, whole: Partition, seen: str | None, rows: int
) -> Partition:
    """An entry for each row of the timeline."""
    needed = _with_ticks(whole, Pass(seen), job.arrays_for(statistic.of))
    pieces = []
    for window in windows(job, needed, Pass(seen), rows):
        view = _view_of(job, window)
        span = window.spans.labels if view.log.is_outcome(statistic.of) else window.spans.events
        lines = view.overall(statistic)[
            :, slice(span.start, span.stop) if statistic.at_folds else slice(-1)
        ]
        pieces.append(
            Partition.write(
                job.folder, {f"{_name(statistic)}{i}": line for i, line in enumerate(lines)}
            )
        )
    return Partition.join(pieces)


def _deal(
    job: Job, partition: Partition, column: str, flags: Pass, count: int
) -> tuple[list[Partition], Partition, Array]:
    """The hands; where each row that is read will come back; and how many of those each hand has."""
    context = view_without_history(
        job, job.log(partition.only(job.arrays_for(column)).read())
    ).context
    hands = hands_of(context.ids(column).codes, count)
    read = hands[partition.read_one(flags.read)] if flags.read else hands
    order = Partition.write(job.folder, {"places": inverse(by_hand(read))})
    return partition.dealt(job.folder, hands, count), order, np.bincount(read, minlength=count)


def _sweep_shard(job: Job, shard: Partition, deal: Deal, flags: Pass, rows: int) -> Partition:
    """Return a deal's features for the rows of one shard, each under its number."""
    no_rows = {
        str(placed.start + i): np.zeros(0, np.float32)
        for group in deal.groups
        for placed in group
        for i in range(len(placed.part.names))
    }
    pieces = [Partition.write(job.folder, no_rows)]
    for window in windows(job, shard, flags, rows):
        view = _view_of(job, window)
        view.context.given_overall = {
            statistic: _lines_of(statistic, window.arrays) for statistic in deal.overall
        }
        destination = _OnDisk(job.folder, len(view.rows))
        for group in deal.groups:
            run_group(group, [view], destination)
        pieces.append(destination.written)
    return Partition.join(pieces)


def _view_of(job: Job, window: Window) -> View:
    return View(Engine(job.config.plan()).context(window.timeline, window.states), window.sweep)


def _lines_of(statistic: Overall, arrays: Arrays) -> Array:
    """Return the lines of a statistic of all rows, which a shard's rows bring with them."""
    return np.array([line for name, line in arrays.items() if name.startswith(_name(statistic))])


@dataclass
class _InPlace:
    """A `Destination` that is the features' own array."""

    dense: Array

    @contextmanager
    def lines(self, start: int, count: int) -> Iterator[list[Array]]:
        yield [self.dense[start : start + count]]


class _OnDisk:
    """A `Destination` that holds only one part's features in memory."""

    def __init__(self, folder: Path, reads: int) -> None:
        self._folder = folder
        self._reads = reads
        self.written = Partition({})

    @contextmanager
    def lines(self, start: int, count: int) -> Iterator[list[Array]]:
        out = np.empty((count, self._reads), np.float32)
        yield [out]
        without_spare_read = {str(number): line[:-1] for number, line in enumerate(out, start)}
        self.written |= Partition.write(self._folder, without_spare_read)
