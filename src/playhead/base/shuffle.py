"""`values[index]` for many arrays and one long, scattered index.

Two gathers that stay in the cache take half the time of one that does not: the first reorders each block of the
values, and the second reads all blocks side by side.
"""

import numpy as np

from playhead.base.arrays import Array, gather_into, kernel
from playhead.base.prefetch import prefetch

BLOCK = 60_013
"""Its places fit in 16 bits. A prime, so that the blocks do not compete for the same lines of the cache."""


class Shuffle:
    def __init__(self, index: Array, size: int) -> None:
        """`size` is the length of the values."""
        self._index = index
        self._steps = None
        if size > 10 * BLOCK and len(index) > size // 2:
            starts = np.zeros(size // BLOCK + 2, np.int32)
            self._steps = starts, np.empty(len(index), np.uint16), np.empty(len(index), np.uint32)
            _split_by_block(index, *self._steps)

    def __call__(self, values: Array) -> Array:
        out = np.empty(len(self._index), values.dtype)
        self._apply(values, np.empty_like(out), out)
        return out

    def move(self, values: Array, out: Array) -> None:
        """Faster, for an index that has each place once. The values are left in disorder."""
        self._apply(values, values, out)

    def _apply(self, values: Array, between: Array, out: Array) -> None:
        if self._steps is None:
            gather_into(values, self._index, out)
        else:
            _gather_twice(values, *self._steps, between, out)


@kernel
def _gather_twice(
    values: Array, starts: Array, first: Array, second: Array, between: Array, out: Array
) -> None:
    copy = np.empty(BLOCK, values.dtype)
    for number in range(len(starts) - 1):
        block = values[number * BLOCK : (number + 1) * BLOCK]
        for i in range(len(block)):
            copy[i] = block[i]
        places = first[starts[number] : starts[number + 1]]
        part = between[starts[number] :]
        for i in range(len(places)):
            prefetch(block, i + BLOCK)
            part[i] = copy[places[i]]
    for i in range(len(out)):
        prefetch(between, second[i] + 32)
        out[i] = between[second[i]]


@kernel
def _split_by_block(index: Array, starts: Array, first: Array, second: Array) -> None:
    for place in index:
        starts[np.uint32(place) // np.uint32(BLOCK) + 1] += 1
    starts[:] = np.cumsum(starts)
    ends = starts.copy()
    for i, place in enumerate(index):
        own = np.uint32(place) // np.uint32(BLOCK)
        first[ends[own]] = place - own * BLOCK
        second[i] = ends[own]
        ends[own] += 1
