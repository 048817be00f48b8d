"""The codes of a key made of several columns."""

from collections.abc import Sequence

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.data.ids import Ids
from playhead.history.prefetch import AHEAD, prefetch

DIRECT = 2**21
"""A key with at most this many possible values indexes its state directly."""


def combine(parts: Sequence[Ids]) -> Ids:
    key = parts[0]
    for part in parts[1:]:
        size = key.size * part.size
        if size <= min(DIRECT, 4 * len(part.codes)):
            key = Ids(key.codes * np.int32(part.size) + part.codes, size)
        else:
            bits = (min(size, len(part.codes)) * 3 // 2 + 1).bit_length()
            codes = np.empty(len(part.codes), np.int32)
            pairs = np.empty(min(size, len(codes)), np.int64)
            key = Ids(codes, _number_pairs(key.codes, part.codes, np.zeros(2**bits, np.int32), pairs, codes))
    return key


@kernel
def _number_pairs(left: Array, right: Array, slots: Array, pairs: Array, codes: Array) -> int:
    """Number the pairs as they first appear, so that new keys touch new state in order. Open addressing."""
    mask, size = len(slots) - 1, 0
    for i in range(len(codes)):
        if i + 2 * AHEAD < len(codes):
            prefetch(slots, _hash(left[i + 2 * AHEAD], right[i + 2 * AHEAD]) & mask)
            prefetch(pairs, slots[_hash(left[i + AHEAD], right[i + AHEAD]) & mask] - 1)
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
