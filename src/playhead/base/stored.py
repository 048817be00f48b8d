"""Saved files that are read late, a part at a time, and checked as they are read."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from playhead.base.arrays import Array
from playhead.base.errors import InputError

BLOCK = np.dtype([("file", "<i4"), ("size", "<i4"), ("offset", "<i8"), ("digest", "<u8")])
"""Where one block of an array lies, and the checksum of its bytes."""
BLOCKS_PER_READ = 32
SMALL_FILE = 2**20
"""A smaller file is read at once, since a process may hold only so many open."""


class StoredFile:
    """A file that is held open, so that it can still be read after its folder is replaced."""

    def __init__(self, path: Path, digest: str | None, damage: str) -> None:
        """`digest` is the SHA-256 of the whole file. `damage` is the message if a check fails."""
        self.path = path.resolve()
        self.digest = digest
        self.damage = damage
        self._opened = path.stat()
        # On Windows, an open file would keep its folder from being replaced.
        if self._opened.st_size < SMALL_FILE or sys.platform == "win32":
            self._file = pa.BufferReader(path.read_bytes())
        else:
            self._file = pa.OSFile(str(path))
        self.size: int = self._file.size()

    def read(self) -> bytes:
        """Return all its bytes, checked against the digest if it has one."""
        contents = self.read_at(0, self.size)
        if self.digest and hashlib.sha256(contents).hexdigest() != self.digest:
            raise InputError(self.damage)
        return contents

    def read_at(self, offset: int, size: int) -> bytes:
        """Return so many bytes, unchecked. Threads and forked processes may read at once."""
        contents = self._file.read_at(size, offset)
        if len(contents) < size:
            raise InputError(self.damage)
        return contents

    def link_to(self, path: Path) -> bool:
        """Give the file a second name, which costs no copy. Return whether that was possible."""
        if self.size < SMALL_FILE:  # it is not held open, so its number on the disk may be reused
            return False
        try:
            os.link(self.path, path)
        except OSError:  # it is gone, or on another disk, or the disk has no hard links
            return False
        if os.path.samestat(path.stat(), self._opened):
            return True
        path.unlink()  # another file has taken its name
        return False


@dataclass(frozen=True)
class StoredBlocks:
    """The blocks of one saved array."""

    files: list[StoredFile]
    table: Array
    """A `BLOCK` for each block, whose `file` is a place in `files`."""

    def read_into(self, numbers: Array, out: Array, block_bytes: int) -> None:
        """Read and check the blocks with these ascending numbers. `out` is the array's bytes."""
        blocks = self.table[numbers]
        follows = np.diff(numbers) == 1
        follows &= np.diff(blocks["file"]) == 0
        follows &= np.diff(blocks["offset"]) == block_bytes
        follows[BLOCKS_PER_READ - 1 :: BLOCKS_PER_READ] = False
        ends = [*(np.flatnonzero(~follows) + 1).tolist(), len(numbers)]
        for first, end in zip([0, *ends], ends, strict=False):
            contents = self._read_adjacent(blocks[first:end], block_bytes)
            start = int(numbers[first]) * block_bytes
            out[start : start + len(contents)] = contents

    def _read_adjacent(self, blocks: Array, block_bytes: int) -> Array:
        file = self.files[blocks["file"][0]]
        contents = file.read_at(int(blocks["offset"][0]), int(blocks["size"].sum()))
        if block_digests(memoryview(contents), block_bytes) != blocks["digest"].tolist():
            raise InputError(file.damage)
        return np.frombuffer(contents, np.uint8)


def block_digests(contents: memoryview, block_bytes: int) -> list[int]:
    """Return the checksum of each block of these bytes."""
    starts = range(0, len(contents), block_bytes)
    return [xxh3_64_intdigest(contents[start : start + block_bytes]) for start in starts]
