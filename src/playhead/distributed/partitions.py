"""Arrays in files that all workers see. What passes between tasks says where rows lie, and holds none of them."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array, Arrays, gather


class Stretch(NamedTuple):
    path: str
    start: int
    stop: int


@dataclass(frozen=True)
class DiskArray:
    """One long array: stretches of files, one after another."""

    dtype: np.dtype[Any]
    stretches: list[Stretch]

    @cached_property
    def _length(self) -> int:
        return sum(stretch.stop - stretch.start for stretch in self.stretches)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, place: int) -> int:
        """So that `bisect` can search a tape of integers."""
        return int(self.cut(place, place + 1).read()[0])

    def cut(self, start: int, stop: int) -> DiskArray:
        kept = []
        passed = 0
        for path, first, last in self.stretches:
            part = Stretch(path, first + max(0, start - passed), min(last, first + stop - passed))
            kept += [part] * (part.start < part.stop)
            passed += last - first
        return DiskArray(self.dtype, kept)

    def read(self) -> Array:
        values = np.empty(len(self), self.dtype)
        filled = 0
        for path, start, stop in self.stretches:
            with Path(path).open("rb") as file:
                file.seek(start * values.itemsize)
                if (
                    file.readinto(values[filled : filled + stop - start].data)
                    < (stop - start) * values.itemsize
                ):
                    raise OSError(f"{path} is cut short. Check that the shared disk has room.")
            filled += stop - start
        return values


@dataclass(frozen=True)
class Partition:
    """Rows, as a tape for each of their arrays."""

    tapes: dict[str, DiskArray]

    @classmethod
    def write(cls, folder: Path, arrays: Arrays) -> Self:
        """To new files, so that a task may run twice."""
        tapes = {}
        stem = uuid.uuid4().hex
        for number, (name, values) in enumerate(arrays.items()):
            (path := folder / f"{stem}.{number}").write_bytes(np.ascontiguousarray(values).data)
            tapes[name] = DiskArray(values.dtype, [Stretch(str(path), 0, len(values))])
        return cls(tapes)

    @classmethod
    def join(cls, partitions: Sequence[Self]) -> Self:
        """Their rows, one partition after another."""
        return cls({
            name: DiskArray(tape.dtype, [stretch for partition in partitions for stretch in partition.tapes[name].stretches])
            for name, tape in partitions[0].tapes.items()
        })  # fmt: skip

    def __len__(self) -> int:
        return next(map(len, self.tapes.values()), 0)

    def __or__(self, other: Self) -> Self:
        """The same rows, with the arrays of both."""
        return type(self)(self.tapes | other.tapes)

    def only(self, names: Iterable[str]) -> Self:
        return type(self)({name: self.tapes[name] for name in names})

    def cut(self, start: int, stop: int) -> Self:
        return type(self)({name: tape.cut(start, stop) for name, tape in self.tapes.items()})

    def read(self) -> Arrays:
        return {name: tape.read() for name, tape in self.tapes.items()}

    def read_one(self, name: str) -> Array:
        return self.tapes[name].read()

    def split(self, sizes: Iterable[int]) -> list[Self]:
        ends = np.cumsum([0, *sizes]).tolist()
        return list(map(self.cut, ends, ends[1:], strict=False))

    def taken(self, folder: Path, rows: Array) -> Self:
        """A copy of some rows, made an array at a time."""
        copies = [
            self.write(folder, {name: gather(tape.read(), rows)})
            for name, tape in self.tapes.items()
        ]
        return type(self)({name: tape for copy in copies for name, tape in copy.tapes.items()})

    def dealt(self, folder: Path, hands: Array, count: int) -> list[Self]:
        """A partition for each of `count` hands. Rows keep their order."""
        return self.taken(folder, by_hand(hands)).split(np.bincount(hands, minlength=count))


def by_hand(hands: Array) -> Array:
    """The rows of each hand in turn. numpy sorts 16 bits by counting."""
    return np.argsort(hands.astype(np.uint16), kind="stable")


def collect(deals: Sequence[Sequence[Partition]]) -> list[Partition]:
    """Each hand's rows from every deal."""
    return [Partition.join(hand) for hand in zip(*deals, strict=True)]


def discard(partitions: Iterable[Partition]) -> None:
    """Delete the files that these rows lie in."""
    for path in {
        stretch.path
        for partition in partitions
        for tape in partition.tapes.values()
        for stretch in tape.stretches
    }:
        Path(path).unlink(missing_ok=True)
