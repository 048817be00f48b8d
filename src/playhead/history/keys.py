"""The codes of a key that is made of several columns."""

from collections.abc import Sequence

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.paged import PagedArray
from playhead.base.prefetch import AHEAD, prefetch
from playhead.data.ids import Ids

DIRECT = 2**21
"""A key with at most this many possible values indexes its state directly."""
LONGEST_PROBE = 1024
"""In a table that is two thirds full, a search of this many slots has a chance below 1e-30."""


def combine(parts: Sequence[Ids]) -> Ids:
    """Return one code for each row's values of several columns. The codes hold for these rows."""
    key = parts[0]
    for part in parts[1:]:
        size = key.size * part.size
        if size <= min(DIRECT, 4 * len(part.codes)):
            key = Ids(key.codes * np.int32(part.size) + part.codes, size)
        else:
            key = PairTable.empty().number(key, part)
    return key


class PairTable:
    """A hash table that numbers pairs of codes as they first appear, and remembers the numbers.

    It uses linear probing. A slot holds a pair's number plus one, or 0 if it is free.
    """

    def __init__(self, slots: PagedArray, pairs: PagedArray) -> None:
        self.slots = slots
        self.pairs = pairs
        """By number, each pair as `_pack` gives it."""

    @classmethod
    def empty(cls) -> PairTable:
        """Return a table with no pairs."""
        return cls(PagedArray(np.zeros(0, np.int32)), PagedArray(np.zeros(0, np.int64)))

    def __len__(self) -> int:
        return len(self.pairs)

    def number(self, left: Ids, right: Ids) -> Ids:
        """Return the number of each row's pair. New pairs get the next numbers."""
        most = len(self) + min(len(left.codes), left.size * right.size)
        if len(self.slots) <= most * 3 // 2:
            self._rehash(most)
        pairs = self.pairs.reserve(most)
        if not (self.slots.is_loaded and self.pairs.is_loaded):
            self._load_for(left.codes, right.codes)
            pairs = self.pairs.reserve(most)  # loading may have moved it
        codes = np.empty(len(left.codes), np.int32)
        size = _number_pairs(left.codes, right.codes, self.slots.values, pairs, len(self), codes)
        self.pairs.resize(size)
        return Ids(codes, size)

    def forget(self, size: int) -> None:
        """Take back the numbers from `size` on."""
        if size == len(self):
            return
        left, right = _unpack(self.pairs.part(size, len(self)))
        self._load_for(left, right)
        _forget(left, right, self.slots.values, size)
        self.pairs.resize(size)

    def fit_slots(self) -> None:
        """Give the table a size that suits its pairs, with room for an eighth more."""
        most = len(self) + len(self) // 8
        if not most * 3 // 2 < len(self.slots) <= 6 * most + 16:
            self._rehash(most)

    def _rehash(self, most: int) -> None:
        """Make slots for so many pairs."""
        slots = np.zeros(2 ** (most * 3 // 2 + 8).bit_length(), np.int32)
        pairs = self.pairs.whole()
        left, right = _unpack(pairs)
        _number_pairs(left, right, slots, pairs, 0, np.empty(len(pairs), np.int32))
        self.slots.assign(slots)

    def _load_for(self, left: Array, right: Array) -> None:
        """Load the slots that the searches for these pairs pass, and the pairs in those slots."""
        if self.slots.is_loaded and self.pairs.is_loaded:
            return
        mask = len(self.slots) - 1
        places = _first_slots(left, right, mask)
        # New pairs can lengthen a search, so load every block that the longest one would pass.
        offsets = np.append(np.arange(0, LONGEST_PROBE, self.slots.block_length), LONGEST_PROBE)
        self.slots.load(np.add.outer(places, offsets).ravel() & mask)
        while len(places):
            taken = self.slots.take(places)
            self.pairs.load(taken[taken > 0] - 1)
            places = (places[taken > 0] + 1) & mask


def _unpack(pairs: Array) -> tuple[Array, Array]:
    return (~pairs >> 32).astype(np.int32), (~pairs).astype(np.int32)


@kernel
def _pack(left: int, right: int) -> np.int64:
    """The bits are inverted, so that no pair of codes equals an entry that is not loaded."""
    return ~(np.int64(left) << 32 | np.int64(np.uint32(right)))


@kernel
def _hash(left: int, right: int) -> np.int64:
    mixed = np.uint64(_pack(left, right)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(mixed >> np.uint64(32))


@kernel
def _first_slots(left: Array, right: Array, mask: int) -> Array:
    slots = np.empty(len(left), np.int64)
    for i in range(len(left)):
        slots[i] = _hash(left[i], right[i]) & mask
    return slots


@kernel
def _number_pairs(
    left: Array, right: Array, slots: Array, pairs: Array, size: int, codes: Array
) -> int:
    """Fill `codes`, and return the new number of pairs."""
    mask = len(slots) - 1
    for i in range(len(codes)):
        if i + AHEAD < len(codes):  # ask for a later row's slot, and then for the pair in it
            prefetch(slots, _hash(left[i + AHEAD], right[i + AHEAD]) & mask)
            nearer = i + AHEAD // 2
            prefetch(pairs, slots[_hash(left[nearer], right[nearer]) & mask] - 1)
        pair = _pack(left[i], right[i])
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
def _forget(left: Array, right: Array, slots: Array, first_number: int) -> None:
    """Free the slots of the newest pairs, the last first, so that no search is cut short."""
    mask = len(slots) - 1
    for i in range(len(left) - 1, -1, -1):
        slot = _hash(left[i], right[i]) & mask
        while slots[slot] != first_number + i + 1:
            slot = (slot + 1) & mask
        slots[slot] = 0
