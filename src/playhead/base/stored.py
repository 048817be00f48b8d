"""Saved files that are read late, a part at a time, and checked as they are read."""

import hashlib
import os
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from playhead.base.arrays import Array
from playhead.base.errors import InputError

BLOCK = np.dtype([("file", "<i4"), ("size", "<i4"), ("offset", "<i8"), ("digest", "<u8")])
"""Where one block of an array lies, and the checksum of its bytes."""
BLOCKS_PER_READ = 256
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
        self.size = self._opened.st_size
        self._contents: bytes | None = None
        # On Windows, an open file would keep its folder from being replaced.
        if self.size < SMALL_FILE or sys.platform == "win32":
            self._contents = path.read_bytes()
        else:
            self._descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)

    def read(self) -> bytearray:
        """Return all its bytes, checked against the digest if it has one."""
        contents = bytearray(self.size)
        self.read_into(0, memoryview(contents))
        if self.digest and hashlib.sha256(contents).hexdigest() != self.digest:
            raise InputError(self.damage)
        return contents

    def read_into(self, offset: int, out: memoryview) -> None:
        """Fill `out` from an offset on, unchecked. Threads and forks may read at once."""
        while len(out):
            if self._contents is None:
                count = os.preadv(self._descriptor, [out], offset)
            else:
                part = self._contents[offset : offset + len(out)]
                count = len(part)
                out[:count] = part
            if not count:
                raise InputError(self.damage)
            out = out[count:]
            offset += count

    def link_to(self, path: Path) -> bool:
        """Give the file a second name, which costs no copy. Return whether that was possible."""
        if self._contents is not None:  # it is not held open, so its inode may have been reused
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
        if not len(numbers):
            return
        blocks = self.table[numbers]
        follows = np.diff(numbers) == 1
        follows &= np.diff(blocks["file"]) == 0
        follows &= np.diff(blocks["offset"]) == block_bytes
        follows[BLOCKS_PER_READ - 1 :: BLOCKS_PER_READ] = False
        ends = [*(np.flatnonzero(~follows) + 1).tolist(), len(numbers)]
        for first, end in zip([0, *ends], ends, strict=False):
            start = int(numbers[first]) * block_bytes
            adjacent = blocks[first:end]
            self._read_adjacent(adjacent, out[start : start + adjacent["size"].sum()], block_bytes)

    def _read_adjacent(self, blocks: Array, out: Array, block_bytes: int) -> None:
        file = self.files[blocks["file"][0]]
        try:
            file.read_into(int(blocks["offset"][0]), out.data)
            if block_digests(out.data, block_bytes) != blocks["digest"].tolist():
                raise InputError(file.damage)
        except BaseException:
            out[:] = 0  # as entries that are not loaded must be
            raise


def block_digests(contents: memoryview, block_bytes: int) -> list[int]:
    """Return the checksum of each block of these bytes."""
    starts = range(0, len(contents), block_bytes)
    return [xxh3_64_intdigest(contents[start : start + block_bytes]) for start in starts]
