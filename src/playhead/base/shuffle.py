"""`values[index]` for many arrays and one long, scattered index.

Two gathers that stay in the cache take half the time of one that does not: the first reorders each block of the
values, and the second reads all blocks side by side.
"""

import threading

import numpy as np

from playhead.base.arrays import Array, gather_into, kernel
from playhead.base.prefetch import prefetch

BLOCK = 80_001


class Shuffle:
    def __init__(self, index: Array, size: int) -> None:
        """`size` is the length of the values."""
        self._index, self._local = index, threading.local()
        self._steps = _split_by_block(index, size) if size > 10 * BLOCK and len(index) > size // 2 else None

    def __call__(self, values: Array, out: Array | None = None) -> Array:
        out = np.empty(len(self._index), values.dtype) if out is None else out
        if self._steps is None:
            gather_into(values, self._index, out)
        else:
            between = vars(self._local).setdefault(values.dtype.str, np.empty_like(out))
            _gather_twice(values, *self._steps, between, out)
        return out


@kernel
def _gather_twice(values: Array, first: Array, second: Array, between: Array, out: Array) -> None:
    for i in range(len(out)):
        prefetch(values, i + BLOCK)
        between[i] = values[np.uint32(first[i])]
    for i in range(len(out)):
        prefetch(between, second[i] + 32)
        out[i] = between[np.uint32(second[i])]


@kernel
def _split_by_block(index: Array, size: int) -> tuple[Array, Array]:
    starts = np.zeros(size // BLOCK + 2, np.int32)
    for place in index:
        starts[np.uint32(place) // np.uint32(BLOCK) + 1] += 1
    starts, first, second = np.cumsum(starts), np.empty(len(index), np.int32), np.empty(len(index), np.int32)
    for i, place in enumerate(index):
        own = np.uint32(place) // np.uint32(BLOCK)
        first[starts[own]], second[i] = place, starts[own]
        starts[own] += 1
    return first, second
