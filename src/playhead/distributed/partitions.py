"""Arrays in files that all workers see. Tasks tell each other where rows lie, and send none."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array, Arrays, gather


class Extent(NamedTuple):
    """Consecutive values in a file. They are counted in values, not in bytes."""

    path: str
    start: int
    stop: int


@dataclass(frozen=True)
class DiskArray:
    """One long array, made of extents of files. Cutting and joining it moves no data."""

    dtype: np.dtype[Any]
    extents: list[Extent]

    @cached_property
    def _length(self) -> int:
        return sum(extent.stop - extent.start for extent in self.extents)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, place: int) -> int:
        """Read one integer, so that `bisect` can search the array."""
        return int(self.cut(place, place + 1).read()[0])

    def cut(self, start: int, stop: int) -> DiskArray:
        """Return the values from `start` up to `stop`."""
        kept = []
        passed = 0
        for extent in self.extents:
            first = extent.start + max(0, start - passed)
            end = min(extent.stop, extent.start + stop - passed)
            if first < end:
                kept.append(Extent(extent.path, first, end))
            passed += extent.stop - extent.start
        return DiskArray(self.dtype, kept)

    def read(self) -> Array:
        """Return the values, in memory."""
        values = np.empty(len(self), self.dtype)
        filled = 0
        for path, start, stop in self.extents:
            target = values[filled : filled + stop - start]
            with Path(path).open("rb") as file:
                file.seek(start * values.itemsize)
                bytes_read = file.readinto(target.data)
            if bytes_read < target.nbytes:
                raise OSError(f"{path} is cut short. Check that the shared disk has room.")
            filled += len(target)
        return values


@dataclass(frozen=True)
class Partition:
    """Rows on disk, as named arrays of one length."""

    arrays: dict[str, DiskArray]

    @classmethod
    def write(cls, folder: Path, arrays: Arrays) -> Self:
        """Write arrays to files. The names are new each time, so that a task may run twice."""
        written = {}
        stem = uuid.uuid4().hex
        for number, (name, values) in enumerate(arrays.items()):
            path = folder / f"{stem}.{number}"
            path.write_bytes(np.ascontiguousarray(values).data)
            written[name] = DiskArray(values.dtype, [Extent(str(path), 0, len(values))])
        return cls(written)

    @classmethod
    def join(cls, partitions: Sequence[Self]) -> Self:
        """Return their rows, one partition after another."""
        joined = {}
        for name, first in partitions[0].arrays.items():
            extents = [extent for part in partitions for extent in part.arrays[name].extents]
            joined[name] = DiskArray(first.dtype, extents)
        return cls(joined)

    def __len__(self) -> int:
        return next(map(len, self.arrays.values()), 0)

    def __or__(self, other: Self) -> Self:
        """Return the same rows, with the arrays of both."""
        return type(self)(self.arrays | other.arrays)

    def only(self, names: Iterable[str]) -> Self:
        """Return the same rows, with only the named arrays."""
        return type(self)({name: self.arrays[name] for name in names})

    def cut(self, start: int, stop: int) -> Self:
        """Return the rows from `start` up to `stop`."""
        return type(self)({name: array.cut(start, stop) for name, array in self.arrays.items()})

    def read(self) -> Arrays:
        """Return all the arrays, in memory."""
        return {name: array.read() for name, array in self.arrays.items()}

    def read_one(self, name: str) -> Array:
        """Return one array, in memory."""
        return self.arrays[name].read()

    def split(self, sizes: Iterable[int]) -> list[Self]:
        """Cut the rows into consecutive partitions of these sizes."""
        edges = np.cumsum([0, *sizes]).tolist()
        return [self.cut(start, stop) for start, stop in pairwise(edges)]

    def copy_rows(self, folder: Path, rows: Array) -> Self:
        """Copy some rows to new files. Only one array is in memory at a time."""
        copied = type(self)({})
        for name, array in self.arrays.items():
            copied |= self.write(folder, {name: gather(array.read(), rows)})
        return copied

    def shuffle(self, folder: Path, shards: Array, count: int) -> list[Self]:
        """Copy the rows, in order, to `count` partitions. `shards` has the number of each row's."""
        copied = self.copy_rows(folder, order_by_shard(shards))
        return copied.split(np.bincount(shards, minlength=count))


def write_array(folder: Path, values: Array) -> DiskArray:
    """Write one array to a new file."""
    return Partition.write(folder, {"values": values}).arrays["values"]


def order_by_shard(shards: Array) -> Array:
    """Return the rows of each shard in turn, given the shard of each row."""
    return np.argsort(shards.astype(np.uint16), kind="stable")  # numpy sorts 16 bits by counting


def collect(shuffled: Sequence[Sequence[Partition]]) -> list[Partition]:
    """Finish a shuffle: join the piece that every task has made for each destination."""
    return [Partition.join(pieces) for pieces in zip(*shuffled, strict=True)]


def discard(partitions: Iterable[Partition]) -> None:
    """Delete the files that these rows lie in."""
    arrays = (array for partition in partitions for array in partition.arrays.values())
    paths = {extent.path for array in arrays for extent in array.extents}
    for path in paths:
        Path(path).unlink(missing_ok=True)
