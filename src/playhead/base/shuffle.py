"""A fast `values[index]` for many arrays and one long, scattered index.

Two gathers that stay in the cache take half the time of one that does not: the first reorders each
block of the values, and the second reads all blocks side by side.
"""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, gather_into, kernel
from playhead.base.prefetch import prefetch

BLOCK = 60_013
"""How many values a block has.

An offset within it fits in 16 bits. It is a prime, so that the blocks do not compete for the same
lines of the cache.
"""


class _SplitIndex(NamedTuple):
    """An index as two gathers. Between them, a buffer holds the wanted values grouped by block."""

    block_starts: Array
    """Where each block's values start in the buffer, and then where the last block's end."""
    offsets: Array
    """For each place in the buffer, the offset of its value within its block."""
    buffer_places: Array
    """For each place in the result, the place of its value in the buffer."""


class Shuffle:
    """Takes `values[index]` from any number of arrays, each of length `size`."""

    def __init__(self, index: Array, size: int) -> None:
        self._index = index
        self._split: _SplitIndex | None = None
        # Two gathers pay only if the values outgrow the cache, and most of them are wanted.
        if size > 10 * BLOCK and len(index) > size // 2:
            self._split = _SplitIndex(
                block_starts=np.zeros(size // BLOCK + 2, np.int32),
                offsets=np.empty(len(index), np.uint16),
                buffer_places=np.empty(len(index), np.uint32),
            )
            _split_by_block(index, *self._split)

    def __call__(self, values: Array) -> Array:
        """Return `values[index]`."""
        out = np.empty(len(self._index), values.dtype)
        self._apply(values, buffer=np.empty_like(out), out=out)
        return out

    def move(self, values: Array, out: Array) -> None:
        """Write `values[index]` to `out`, faster than a call, and leave the values in disorder.

        The index must have each place exactly once.
        """
        self._apply(values, buffer=values, out=out)

    def _apply(self, values: Array, buffer: Array, out: Array) -> None:
        if self._split is None:
            gather_into(values, self._index, out)
        else:
            _gather_twice(values, *self._split, buffer, out)


@kernel
def _gather_twice(
    values: Array,
    block_starts: Array,
    offsets: Array,
    buffer_places: Array,
    buffer: Array,
    out: Array,
) -> None:
    # Each block is read from a copy, so that the buffer may be the values themselves.
    copy = np.empty(BLOCK, values.dtype)
    for number in range(len(block_starts) - 1):
        block = values[number * BLOCK : (number + 1) * BLOCK]
        for i in range(len(block)):
            copy[i] = block[i]
        block_offsets = offsets[block_starts[number] : block_starts[number + 1]]
        block_buffer = buffer[block_starts[number] :]
        for i in range(len(block_offsets)):
            prefetch(block, i + BLOCK)  # the next block
            block_buffer[i] = copy[block_offsets[i]]
    for i in range(len(out)):
        prefetch(buffer, buffer_places[i] + 32)  # each block's part of the buffer is read in order
        out[i] = buffer[buffer_places[i]]


@kernel
def _split_by_block(
    index: Array, block_starts: Array, offsets: Array, buffer_places: Array
) -> None:
    """Fill the arrays of a `_SplitIndex`, by a counting sort of the index by block."""
    for place in index:
        block = np.uint32(place) // np.uint32(BLOCK)
        block_starts[block + 1] += 1
    block_starts[:] = np.cumsum(block_starts)
    next_free = block_starts.copy()
    for i, place in enumerate(index):
        block = np.uint32(place) // np.uint32(BLOCK)
        offsets[next_free[block]] = place - block * BLOCK
        buffer_places[i] = next_free[block]
        next_free[block] += 1
