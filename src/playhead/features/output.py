"""Features are made in the order in which sweeps read their rows, and are wanted in another."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from playhead.base.arrays import Array, gather, kernel
from playhead.base.prefetch import AHEAD, prefetch
from playhead.base.shuffle import Shuffle
from playhead.base.work import Memo
from playhead.features.context import View
from playhead.features.generator import Part

BLOCK_ROWS = 512
"""So many rows stay in the cache while each of their features is copied."""
FEW_ROWS = 10_000
"""Below this, features are put in order all at once, at the cost of a copy."""


class Output:
    """The dense features of some rows, which the generators fill."""

    def __init__(self, views: list[View], rows: Array, width: int) -> None:
        """`rows` are those that the views read, in the order that is wanted."""
        self._rows = rows
        self._read_counts = [len(view.rows) for view in views]
        has_one_view = len(views) == 1
        self._reads_all = has_one_view and len(views[0].rows) == len(views[0].log)
        self._places = rows if self._reads_all else _places_among_reads(views, rows)
        """Each wanted row's place among the reads of all the views."""
        self._in_order = has_one_view and bool((rows[1:] > rows[:-1]).all())
        self._is_direct = self._in_order or (has_one_view and len(rows) < FEW_ROWS)
        """Whether generators write straight to `_dense`, and not to their thread's buffer."""
        self._dense = np.empty((width, len(rows)), np.float32)
        self._thread = threading.local()
        self._memo = Memo()

    @contextmanager
    def lines(self, start: int, part: Part) -> Iterator[list[Array]]:
        """Give, for each view, an array for a part's features, which begin at number `start`."""
        count = len(part.names)
        dense = self._dense[start : start + count]
        if self._is_direct:
            yield [dense]
            return
        buffers = self._buffers(count)
        if part.writes_by_read and len(buffers) == 1:
            by_read = buffers[0].reshape(-1, count)
            yield [by_read.T]
            transpose_rows(by_read, self._places, dense)
            return
        yield buffers
        written = buffers[0] if len(buffers) == 1 else np.hstack(buffers)
        for values, line in zip(written, dense, strict=True):
            self._shuffle().move(values, line)

    def of_rows(self, values: Array) -> Array:
        """Return, of values for all the timeline's rows, those of the wanted rows."""
        if self._reads_all and not self._is_direct:
            return self._shuffle()(values)
        return gather(values, self._rows)

    def dense(self) -> Array:
        """Return the features × rows, in the wanted order, once all are written."""
        if self._is_direct and not self._in_order:
            return self._dense.take(self._places, axis=1)
        return self._dense

    def _buffers(self, count: int) -> list[Array]:
        """Return an array of `count` lines for each view. Each thread reuses its memory."""
        size = count * len(self._rows)
        memory = getattr(self._thread, "memory", None)
        if memory is None or len(memory) < size:
            memory = np.empty(size, np.float32)
            self._thread.memory = memory
        buffers = []
        start = 0
        for read_count in self._read_counts:
            end = start + count * read_count
            buffers.append(memory[start:end].reshape(count, read_count))
            start = end
        return buffers

    def _shuffle(self) -> Shuffle:
        return self._memo("shuffle", lambda: Shuffle(self._places, len(self._places)))


def _places_among_reads(views: list[View], rows: Array) -> Array:
    reads = np.concatenate([view.rows for view in views])
    place_of_row = np.empty(len(views[0].log), np.int32)
    place_of_row[reads] = np.arange(len(rows), dtype=np.int32)
    return gather(place_of_row, rows)


@kernel
def transpose_rows(by_read: Array, places: Array, out: Array) -> None:
    """Set `out[:, i]` to `by_read[places[i]]`, at one cache miss for all of a row's features."""
    block = np.empty((BLOCK_ROWS, len(out)), np.float32)
    for start in range(0, len(places), BLOCK_ROWS):
        size = min(BLOCK_ROWS, len(places) - start)
        for i in range(size):
            if start + i + AHEAD < len(places):
                prefetch(by_read, places[start + i + AHEAD])
            for line in range(len(out)):
                block[i, line] = by_read[places[start + i], line]
        for line in range(len(out)):
            for i in range(size):
                out[line, start + i] = block[i, line]
