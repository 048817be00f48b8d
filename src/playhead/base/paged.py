"""An array that can grow, and that is read from disk a block at a time, as it is needed.

Kernels see one ordinary array. Whoever hands it to them first says which entries they will touch.
"""

import mmap
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from playhead.base.arrays import Array, gather
from playhead.base.stored import StoredBlocks

BLOCK_BYTES = 2**14
"""Small, since a row to predict needs a block of each state for the sake of a few bytes."""


class PagedArray:
    """A one-dimensional array. Entries that are not loaded yet, and those past its end, are 0."""

    def __init__(self, values: Array) -> None:
        """Hold an array that is in memory, without a copy."""
        self._buffer = values
        self._length = len(values)
        self.block_length = max(1, BLOCK_BYTES // values.itemsize)
        self.block_bytes = self.block_length * values.itemsize
        self.stored: StoredBlocks | None = None
        """The blocks that it was opened from."""
        self._is_missing: Array | None = None
        """Which of those have not been read. None once all have."""

    @classmethod
    def open(cls, dtype: np.dtype[Any], length: int, stored: StoredBlocks) -> Self:
        """Open a saved array without reading any of it."""
        # An anonymous map takes memory only for the pages that are written. numpy would ask for
        # huge pages, and clear two megabytes for each block.
        memory = mmap.mmap(-1, _with_room(length) * dtype.itemsize, access=mmap.ACCESS_COPY)
        array = cls(np.frombuffer(memory, dtype))
        array._length = length
        array.stored = stored
        array._is_missing = np.ones(len(stored.table), bool)
        return array

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.whole(),)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its entries."""
        return self._buffer.dtype

    @property
    def is_loaded(self) -> bool:
        """Whether all of it is in memory."""
        return self._is_missing is None

    @property
    def values(self) -> Array:
        """The entries, loaded or not. Only loaded ones may be changed."""
        return self._buffer[: self._length]

    def missing_blocks(self) -> Array:
        """Return the numbers of the blocks that have not been read."""
        return np.zeros(0, int) if self._is_missing is None else np.flatnonzero(self._is_missing)

    def load(self, places: Array) -> Array:
        """Return `values`, with at least the entries at these places loaded."""
        if self._is_missing is None:
            return self.values
        if len(places) > 16 * len(self._is_missing):
            return self.whole()
        blocks = places // self.block_length
        blocks = blocks[blocks < len(self._is_missing)]
        self._read(np.unique(blocks[self._is_missing[blocks]]))
        return self.values

    def take(self, places: Array) -> Array:
        """Return a copy of the entries at these places."""
        values = self.load(places)
        return values.take(places) if len(places) < 10_000 else gather(values, places)

    def part(self, start: int, stop: int) -> Array:
        """Return the entries from `start` up to `stop`, loaded, without a copy."""
        if self._is_missing is not None and start < stop:
            self.load(np.append(np.arange(start, stop, self.block_length), stop - 1))
        return self.values[start:stop]

    def whole(self) -> Array:
        """Return `values`, with every entry loaded."""
        if self._is_missing is not None:
            self._buffer = self._copy_into(np.zeros(len(self._buffer), self.dtype))
            self._read(self.missing_blocks())
            self._is_missing = None
        return self.values

    def load_beside(self, lock: AbstractContextManager[Any]) -> None:
        """Load every entry while other threads use the array, which they do under this lock."""
        with lock:
            if self.stored is None or self._is_missing is None:
                return
            buffer = np.zeros(len(self._buffer), self.dtype)
            blocks = self.missing_blocks()
        self.stored.read_into(blocks, buffer.view(np.uint8), self.block_bytes)
        with lock:
            if self._is_missing is not None:
                # Blocks that were loaded meanwhile may have changed, or have been dropped.
                stored_end = len(self._is_missing) * self.block_length
                buffer[self._length : stored_end].view(np.uint8)[:] = 0
                self._buffer = self._copy_into(buffer)
                self._is_missing = None

    def search(self, sought: Array) -> Array:
        """As `np.searchsorted`, for sorted entries. It loads only the blocks on the way."""
        if self._is_missing is None or len(sought) > len(self._is_missing):
            return self.whole().searchsorted(sought)
        low = np.zeros(len(sought), np.int64)
        high = np.full(len(sought), len(self))
        while (is_open := low < high).any():
            middle = np.minimum((low + high) // 2, len(self) - 1)
            is_before = self.take(middle) < sought
            low = np.where(is_open & is_before, middle + 1, low)
            high = np.where(is_open & ~is_before, middle, high)
        return low

    def reserve(self, length: int) -> Array:
        """Return the buffer, with room for so many entries. `resize` then says how many count."""
        if length > len(self._buffer):
            values = self.whole()
            self._buffer = np.zeros(_with_room(length), self.dtype)
            self._buffer[: len(values)] = values
        elif length > self._length:
            self.part(max(0, self._length - 1), self._length)  # new entries may share that block
        return self._buffer

    def resize(self, length: int) -> None:
        """Add entries at the end, or drop some."""
        if length < self._length:
            self.part(length, self._length).view(np.uint8)[:] = 0
        else:
            self.reserve(length)
        self._length = length

    def append(self, values: Array) -> None:
        """Add these entries at the end."""
        start = self._length
        self.resize(start + len(values))
        self.values[start:] = values

    def assign(self, values: Array) -> None:
        """Replace all the entries, without a copy."""
        self._buffer = values
        self._length = len(values)
        self._is_missing = None

    def copy(self) -> Self:
        """Return an array with the same entries. What is still on disk is not read."""
        if self.stored is None or self._is_missing is None:
            copy = type(self)(np.zeros(_with_room(self._length), self.dtype))
            copy.stored = self.stored
        else:
            copy = self.open(self.dtype, self._length, self.stored)
            copy._is_missing = self._is_missing.copy()
        copy._length = self._length
        self._copy_into(copy._buffer)
        return copy

    def _copy_into(self, buffer: Array) -> Array:
        """Copy the loaded entries."""
        start = 0
        if self._is_missing is not None:
            for block in np.flatnonzero(~self._is_missing).tolist():
                entries = slice(block * self.block_length, (block + 1) * self.block_length)
                loaded = self.values[entries]
                buffer[entries][: len(loaded)] = loaded
            start = len(self._is_missing) * self.block_length
        buffer[start : self._length] = self.values[start:]
        return buffer

    def _read(self, blocks: Array) -> None:
        if self.stored is not None and self._is_missing is not None:
            self.stored.read_into(blocks, self._buffer.view(np.uint8), self.block_bytes)
            self._is_missing[blocks] = False


def _with_room(length: int) -> int:
    return length + length // 4 + 64
