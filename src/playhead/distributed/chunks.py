"""A sweep over more rows than fit in memory: a window at a time, with the states kept in between."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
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


class Pass(NamedTuple):
    """The flags of the rows that may be seen, and of those that are read. None stands for all."""

    seen: str | None = None
    read: str | None = None


class Spans(NamedTuple):
    """The rows whose events fold in, those whose labels do, and those that are read."""

    events: range
    labels: range
    reads: range


class Window(NamedTuple):
    """Its last row, and last read, is a spare one that sees everything, so that all due rows do fold in."""

    states: KeptStates
    timeline: Timeline
    sweep: Sweep
    arrays: Arrays
    spans: Spans
    """Counted within the window."""


def windows(job: Job, partition: Partition, flags: Pass, rows: int) -> Iterator[Window]:
    """`partition` is in the timeline's order. Its reads come in that order too."""
    clock = job.config.the_clock
    for sweep in (
        _by_folds(partition, clock.n, flags, rows)
        if isinstance(clock, Folds)
        else [_in_order(partition, rows)]
    ):
        states = KeptStates()
        for spans in sweep:
            yield _window(job, partition, spans, flags, states)


def _in_order(partition: Partition, rows: int) -> Iterator[Spans]:
    """Read as far as the next so many rows of history allow, then fold in what the next read may see."""
    ticks = partition.tapes[TICK]
    size = len(partition)
    label_ticks = partition.tapes.get(LABEL_TICK, ticks)
    events = 0
    labels = 0
    reads = 0

    def folding(enters: DiskArray, start: int, due: int) -> range:
        return range(start, bisect_left(enters, due, start, min(start + rows, size)))

    while min(events, labels, reads) < size:
        beyond = [
            tape[start + rows]
            for tape, start in ((ticks, events), (label_ticks, labels))
            if start + rows < size
        ]
        stop = bisect_right(ticks, min(beyond, default=NEVER), reads, min(reads + rows, size))
        due = ticks[stop] if stop < size else NEVER
        yield (
            spans := Spans(
                folding(ticks, events, due), folding(label_ticks, labels, due), range(reads, stop)
            )
        )
        events, labels, reads = (span.stop for span in spans)


def _by_folds(
    partition: Partition, folds: int, flags: Pass, rows: int
) -> Iterator[Iterator[Spans]]:
    """A sweep for each fold, which first folds in the others; and one in order for the rows to predict."""

    def pieces(start: int, stop: int) -> list[range]:
        return [range(first, min(first + rows, stop)) for first in range(start, stop, rows)]

    edges = [bisect_left(partition.tapes[TICK], fold) for fold in range(folds + 1)]
    nothing = range(0)
    for start, stop in pairwise(edges):
        if start < stop and (
            not flags.read or partition.cut(start, stop).read_one(flags.read).any()
        ):
            history = [
                Spans(piece, piece, nothing) for piece in pieces(0, start) + pieces(stop, edges[-1])
            ]
            yield iter(history + [Spans(nothing, nothing, piece) for piece in pieces(start, stop)])
    if edges[-1] < len(partition):
        ordered = _in_order(partition, rows)
        yield (
            spans._replace(reads=range(max(spans.reads.start, edges[-1]), spans.reads.stop))
            for spans in ordered
        )


def _window(
    job: Job, partition: Partition, spans: Spans, flags: Pass, states: KeptStates
) -> Window:
    pieces = []
    top = 0
    for span in sorted(filter(len, spans), key=lambda span: span.start):  # without their overlaps
        pieces.append(range(max(span.start, top), top := max(span.stop, top)))

    def within(place: int) -> int:
        return sum(len(range(piece.start, min(piece.stop, place))) for piece in pieces)

    arrays = Partition.join(
        [partition.cut(piece.start, piece.stop) for piece in [*pieces, range(1)]]
    ).read()
    spans = Spans(*(range(within(span.start), within(span.stop)) for span in spans))
    ticks = arrays[TICK]

    def among(span: range, flag: str | None = None) -> Array:
        marked = np.zeros(len(ticks), bool)
        marked[span.start : span.stop] = arrays[flag][span.start : span.stop] if flag else True
        return marked

    reads = among(spans.reads, flags.read)
    enters = Ticks(ticks, ticks)
    reads[-1] = True
    ticks[-1] = NEVER
    if LABEL_TICK in arrays:
        enters = Ticks(
            np.where(among(spans.events), ticks, NEVER),
            np.where(among(spans.labels), arrays[LABEL_TICK], NEVER),
        )
    history = rows_where(among(spans.events, flags.seen) | among(spans.labels, flags.seen))
    timeline = Timeline(
        job.config.the_clock, job.log(arrays), enters, np.zeros(0, np.int32), len(ticks)
    )
    return Window(states, timeline, Sweep(history, rows_where(reads), ticks), arrays, spans)
