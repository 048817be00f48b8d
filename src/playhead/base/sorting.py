"""A stable sort by several integer columns, several times as fast as `np.lexsort`."""

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import AHEAD, prefetch

LONG_RUN = 1000


def sort_rows(*columns: Array) -> Array:
    """The order of the rows by the first column, then the second, and so on.

    The leading bits of the columns and the row's number are packed into one word, which numpy sorts with vector
    instructions. Rows that tie on those bits are then settled by the columns themselves or, if they are many, are
    sorted again in the same way.
    """
    size = len(columns[0])
    if size < 2:
        return np.arange(size, dtype=np.int32)
    row_bits = (size - 1).bit_length()
    words = np.arange(size, dtype=np.uint64)
    room = 64 - row_bits
    keys = tuple(as_int64(column) for column in columns)
    whole = 0
    for key in keys:
        low = int(key.min())
        step = max(1, int(_common_step(key, low)))
        bits = ((int(key.max()) - low) // step).bit_length()
        used = min(bits, room)
        room = room - used
        whole = whole + (used == bits)
        if used:
            _pack(
                words, key, low, np.uint64(step), np.uint64(bits - used), np.uint64(row_bits + room)
            )
        if not room:
            break
    words.sort()
    order = words.astype(np.int32)
    order &= 2**row_bits - 1
    for start, end in (
        _settle(order, words, np.uint64(row_bits), keys[whole:]) if whole < len(keys) else ()
    ):
        run = order[start:end]
        run[:] = run[sort_rows(*(key[run] for key in keys[whole:]))]
    return order


def sorted_distinct(values: Array) -> Array:
    """`np.unique`, which hashes, and takes ten times as long on millions of distinct integers."""
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]


def float_order(values: Array) -> Array:
    """Integers in the order of these floats."""
    bits = values.view(f"i{values.itemsize}")
    return bits ^ (bits >> 8 * values.itemsize - 1 & np.iinfo(bits.dtype).max)


def inverse(order: Array) -> Array:
    """Where each row went."""
    places = np.empty(len(order), np.int32)
    _invert(order, places)
    return places


@kernel
def _invert(order: Array, places: Array) -> None:
    for i in range(len(order)):
        prefetch(places, order[min(i + AHEAD, len(order) - 1)])
        places[order[i]] = i


def as_int64(column: Array) -> Array:
    view = (
        column.view(np.int64)
        if column.dtype == np.uint64
        else np.ascontiguousarray(column, np.int64).view()
    )
    view.flags.writeable = False
    return view


@kernel
def _common_step(key: Array, low: int) -> np.uint64:
    """The greatest common divisor of the distances from `low`: times in whole seconds need 30 bits fewer."""
    step = np.uint64(0)
    for value in key:
        rest = np.uint64(value - low)
        if step == 0 or rest % step != 0:
            while rest:
                step, rest = rest, step % rest
            if step == 1:
                break
    return step


@kernel
def _pack(
    words: Array, key: Array, low: int, step: np.uint64, dropped: np.uint64, shift: np.uint64
) -> None:
    for i in range(len(words)):
        words[i] |= np.uint64(key[i] - low) // step >> dropped << shift


@kernel
def _settle(order: Array, words: Array, row_bits: np.uint64, keys: tuple[Array, ...]) -> Array:
    """Put runs of ties in order, but for the long ones, whose ends it returns."""
    start = 0
    left = np.empty((len(order) // LONG_RUN + 1, 2), np.int64)
    count = 0
    for end in range(1, len(words) + 1):
        prefetch(keys[0], order[min(end + AHEAD, len(order) - 1)])
        if end < len(words) and words[end] >> row_bits == words[start] >> row_bits:
            continue
        if end - start > LONG_RUN:
            left[count, 0] = start
            left[count, 1] = end
            count = count + 1
        elif end - start > 16:
            for k in range(len(keys) - 1, -1, -1):
                run = order[start:end]
                order[start:end] = run[np.argsort(keys[k][run], kind="mergesort")]
        else:
            for i in range(start + 1, end):
                while i > start and _precedes(keys, order[i], order[i - 1]):
                    order[i], order[i - 1] = order[i - 1], order[i]
                    i -= 1
        start = end
    return left[:count]


@kernel
def _precedes(keys: tuple[Array, ...], a: int, b: int) -> bool:
    for key in keys:
        if key[a] != key[b]:
            return key[a] < key[b]
    return False
