"""The codes of a key made of several columns."""

from collections.abc import Sequence

import numpy as np

from playhead.base.arrays import Array, kernel, with_room
from playhead.base.prefetch import AHEAD, prefetch
from playhead.data.ids import Ids

DIRECT = 2**21
"""A key with at most this many possible values indexes its state directly."""


def combine(parts: Sequence[Ids]) -> Ids:
    key = parts[0]
    for part in parts[1:]:
        size = key.size * part.size
        if size <= min(DIRECT, 4 * len(part.codes)):
            key = Ids(key.codes * np.int32(part.size) + part.codes, size)
        else:
            key = Pairs().number(key, part)
    return key


@kernel
def _number_pairs(
    left: Array, right: Array, slots: Array, pairs: Array, size: int, codes: Array
) -> int:
    """Number the pairs as they first appear, so that new keys touch new state in order. Open addressing."""
    mask = len(slots) - 1
    for i in range(len(codes)):
        if i + AHEAD < len(codes):
            prefetch(slots, _hash(left[i + AHEAD], right[i + AHEAD]) & mask)
            prefetch(pairs, slots[_hash(left[i + AHEAD // 2], right[i + AHEAD // 2]) & mask] - 1)
        pair = np.int64(left[i]) << 32 | right[i]
        slot = _hash(left[i], right[i]) & mask
        while slots[slot] and pairs[slots[slot] - 1] != pair:
            slot = (slot + 1) & mask
        if not slots[slot]:
            pairs[size] = pair
            size += 1
            slots[slot] = size
        codes[i] = slots[slot] - 1
    return size


@kernel
def _hash(left: int, right: int) -> np.int64:
    x = np.uint64(np.int64(left) << 32 | right) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64((x ^ x >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(32))


class Pairs:
    """Numbers for pairs of codes that last from one call to the next."""

    def __init__(self) -> None:
        self.size = 0
        self._slots = np.zeros(16, np.int32)
        self._pairs = np.zeros(0, np.int64)

    def number(self, left: Ids, right: Ids) -> Ids:
        most = self.size + min(len(left.codes), left.size * right.size)
        self._pairs = with_room(self._pairs, most)
        if len(self._slots) < most * 3 // 2 + 1:
            self._slots = np.zeros(2 ** (most * 3 // 2 + 1).bit_length(), np.int32)
            known = self._pairs[: self.size]
            halves = (known >> 32).astype(np.int32), known.astype(np.int32)
            _number_pairs(*halves, self._slots, self._pairs, 0, np.empty(self.size, np.int32))
        codes = np.empty(len(left.codes), np.int32)
        self.size = _number_pairs(
            left.codes, right.codes, self._slots, self._pairs, self.size, codes
        )
        return Ids(codes, self.size)

    def forget(self, size: int) -> None:
        """Take back the numbers from `size` on."""
        _forget(self._slots, self._pairs, size, self.size)
        self.size = size


@kernel
def _forget(slots: Array, pairs: Array, start: int, end: int) -> None:
    for code in range(end - 1, start - 1, -1):
        slot = _hash(pairs[code] >> 32, pairs[code] & 0xFFFFFFFF) & len(slots) - 1
        while slots[slot] != code + 1:
            slot = (slot + 1) & len(slots) - 1
        slots[slot] = 0
