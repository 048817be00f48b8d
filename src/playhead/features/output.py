"""Features are made in the order in which sweeps read their rows, and are wanted in another."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from playhead.base.arrays import Array, gather
from playhead.base.shuffle import Shuffle
from playhead.base.work import Memo
from playhead.features.context import View

FEW_ROWS = 10_000
"""Below this, features are put in order all at once, at the cost of a copy."""


class Output:
    def __init__(self, views: list[View], rows: Array, width: int) -> None:
        """`rows` are those that the views read, in the order that is wanted."""
        self._sizes = [len(view.rows) for view in views]
        self._rows = rows
        self._source = rows
        self._reads_all = self._sizes == [len(views[0].log)]
        if not self._reads_all:
            places = np.empty(len(views[0].log), np.int32)
            places[np.concatenate([view.rows for view in views])] = np.arange(
                len(rows), dtype=np.int32
            )
            self._source = gather(places, rows)
        self._in_order = len(views) == 1 and bool((rows[1:] > rows[:-1]).all())
        self._is_direct = self._in_order or (len(views) == 1 and len(rows) < FEW_ROWS)
        self._dense = np.empty((width, len(rows)), np.float32)
        self._local = threading.local()
        self._memo = Memo()

    @contextmanager
    def lines(self, start: int, count: int) -> Iterator[list[Array]]:
        """For each view, where to write so many features. Each thread reuses its memory."""
        dense = self._dense[start : start + count]
        if self._is_direct:
            yield [dense]
            return
        if len(getattr(self._local, "buffer", ())) <= dense.size:
            self._local.buffer = np.empty(dense.size + 1, np.float32)
        parts = np.split(self._local.buffer, count * np.cumsum(self._sizes))
        yield (
            buffers := [
                part.reshape(count, size) for part, size in zip(parts, self._sizes, strict=False)
            ]
        )
        for values, line in zip(
            buffers[0] if len(buffers) == 1 else np.hstack(buffers), dense, strict=True
        ):
            self._shuffle().move(values, line)

    def of_rows(self, values: Array) -> Array:
        """For the wanted rows, what is given for all."""
        return (
            self._shuffle()(values)
            if self._reads_all and not self._is_direct
            else gather(values, self._rows)
        )

    def dense(self) -> Array:
        return (
            self._dense.take(self._source, axis=1)
            if self._is_direct and not self._in_order
            else self._dense
        )

    def _shuffle(self) -> Shuffle:
        return self._memo("shuffle", lambda: Shuffle(self._source, len(self._source)))
