"""A sweep over more rows than fit in memory: a chunk at a time, with the states kept in between."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.distributed.ordering import LABEL_TICK, TICK
from playhead.distributed.partitions import DiskArray, Partition
from playhead.distributed.reading import Job
from playhead.features.state import KeptStates
from playhead.history.clocks import Folds, Ticks
from playhead.history.sweep import Sweep
from playhead.history.timeline import Timeline

NEVER = np.iinfo(np.int64).max
NO_ROWS = range(0)


class SweepFlags(NamedTuple):
    """The names of the flags that choose a sweep's rows. None stands for all rows."""

    seen: str | None = None
    """Marks the rows that fold into history."""
    read: str | None = None
    """Marks the rows that get features."""


class Spans(NamedTuple):
    """The rows whose events fold in, those whose labels do, and those that are read."""

    events: range
    labels: range
    reads: range


class Chunk(NamedTuple):
    """A part of a sweep, in memory.

    A sweep folds rows in only as far as its reads need them. So each chunk ends with a spare row,
    which is read and sees everything. Its features are thrown away.
    """

    states: KeptStates
    timeline: Timeline
    sweep: Sweep
    arrays: Arrays
    spans: Spans
    """Counted within the chunk."""


def chunks_of(job: Job, partition: Partition, flags: SweepFlags, rows: int) -> Iterator[Chunk]:
    """Yield the chunks of a partition that is in the timeline's order. Its reads keep that order.

    No span of a chunk has more than so many `rows`.
    """
    clock = job.config.the_clock
    sweeps: Iterable[Iterable[Spans]]
    if isinstance(clock, Folds):
        sweeps = _sweeps_by_fold(partition, clock.n, flags, rows)
    else:
        sweeps = [_sweep_in_order(partition, rows)]
    for sweep in sweeps:
        states = KeptStates()
        for spans in sweep:
            yield _load_chunk(job, partition, spans, flags, states)


def _sweep_in_order(partition: Partition, rows: int) -> Iterator[Spans]:
    """Read as far as the next `rows` of history allow, and fold in what the next read may see."""
    size = len(partition)
    ticks = partition.arrays[TICK]
    label_ticks = partition.arrays.get(LABEL_TICK, ticks)

    def first_tick_left_out(enters: DiskArray, start: int) -> int:
        return enters[start + rows] if start + rows < size else NEVER

    def rows_before(tick: int, enters: DiskArray, start: int) -> range:
        return range(start, bisect_left(enters, tick, start, min(start + rows, size)))

    next_event = 0
    next_label = 0
    next_read = 0
    while min(next_event, next_label, next_read) < size:
        # A row with a tick above this would have to see history that the chunk has no room for.
        horizon = min(
            first_tick_left_out(ticks, next_event), first_tick_left_out(label_ticks, next_label)
        )
        stop = bisect_right(ticks, horizon, next_read, min(next_read + rows, size))
        next_tick = ticks[stop] if stop < size else NEVER
        spans = Spans(
            events=rows_before(next_tick, ticks, next_event),
            labels=rows_before(next_tick, label_ticks, next_label),
            reads=range(next_read, stop),
        )
        yield spans
        next_event = spans.events.stop
        next_label = spans.labels.stop
        next_read = spans.reads.stop


def _sweeps_by_fold(
    partition: Partition, folds: int, flags: SweepFlags, rows: int
) -> Iterator[Iterable[Spans]]:
    """Yield a sweep for each fold, which first folds in the others, and one for rows to predict."""

    def pieces(start: int, stop: int) -> list[range]:
        return [range(first, min(first + rows, stop)) for first in range(start, stop, rows)]

    def has_reads(start: int, stop: int) -> bool:
        if flags.read:
            return bool(partition.cut(start, stop).read_one(flags.read).any())
        return start < stop

    edges = [bisect_left(partition.arrays[TICK], fold) for fold in range(folds + 1)]
    end_of_folds = edges[-1]
    for start, stop in pairwise(edges):
        if has_reads(start, stop):
            other_folds = pieces(0, start) + pieces(stop, end_of_folds)
            history = [Spans(piece, piece, NO_ROWS) for piece in other_folds]
            reads = [Spans(NO_ROWS, NO_ROWS, piece) for piece in pieces(start, stop)]
            yield history + reads
    if end_of_folds < len(partition):
        yield (_reading_from(end_of_folds, spans) for spans in _sweep_in_order(partition, rows))


def _reading_from(first: int, spans: Spans) -> Spans:
    return spans._replace(reads=range(max(spans.reads.start, first), spans.reads.stop))


def _load_chunk(
    job: Job, partition: Partition, spans: Spans, flags: SweepFlags, states: KeptStates
) -> Chunk:
    arrays, spans = _read_spans(partition, spans)
    ticks = arrays[TICK]
    ticks[-1] = NEVER  # the spare row

    def among(span: range, flag: str | None = None) -> Array:
        marked = np.zeros(len(ticks), bool)
        marked[span.start : span.stop] = arrays[flag][span.start : span.stop] if flag else True
        return marked

    is_read = among(spans.reads, flags.read)
    is_read[-1] = True
    is_history = among(spans.events, flags.seen) | among(spans.labels, flags.seen)
    enters = Ticks(ticks, ticks)
    if LABEL_TICK in arrays:  # a row's event and its label may fold in with different chunks
        enters = Ticks(
            np.where(among(spans.events), ticks, NEVER),
            np.where(among(spans.labels), arrays[LABEL_TICK], NEVER),
        )
    no_origin = np.zeros(0, np.int32)
    timeline = Timeline(job.config.the_clock, job.log(arrays), enters, no_origin, len(ticks))
    sweep = Sweep(rows_where(is_history), rows_where(is_read), ticks)
    return Chunk(states, timeline, sweep, arrays, spans)


def _read_spans(partition: Partition, spans: Spans) -> tuple[Arrays, Spans]:
    """Read each row of the spans once, and a spare row. Return them, and the spans within them."""
    pieces = _without_overlaps(spans)

    def within(place: int) -> int:
        return sum(len(range(piece.start, min(piece.stop, place))) for piece in pieces)

    cuts = [partition.cut(piece.start, piece.stop) for piece in pieces]
    spare_row = partition.cut(0, 1)
    arrays = Partition.join([*cuts, spare_row]).read()
    return arrays, Spans(*(range(within(span.start), within(span.stop)) for span in spans))


def _without_overlaps(spans: Spans) -> list[range]:
    pieces = []
    covered = 0
    for span in sorted(filter(len, spans), key=lambda span: span.start):
        piece = range(max(span.start, covered), max(span.stop, covered))
        pieces.append(piece)
        covered = piece.stop
    return pieces
