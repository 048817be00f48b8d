"""A stable sort by several integer columns, several times as fast as `np.lexsort`."""

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import AHEAD, prefetch

SHORT_RUN = 16
"""Up to so many tied rows are put in order by insertion sort."""
LONG_RUN = 1000
"""Up to so many tied rows are put in order by merge sort, and more by another `sort_rows`."""


def sort_rows(*columns: Array) -> Array:
    """Return the order of the rows by the first column, then by the second, and so on.

    The leading bits of the columns and the row's number are packed into one word, which numpy sorts
    with vector instructions. Rows that tie on those bits are then compared by the columns
    themselves or, if they are many, are sorted again in the same way.
    """
    size = len(columns[0])
    if size < 2:
        return np.arange(size, dtype=np.int32)
    row_bits = (size - 1).bit_length()
    words = np.arange(size, dtype=np.uint64)
    keys = tuple(as_int64(column) for column in columns)
    unpacked_keys = _pack_keys(words, keys, row_bits)
    words.sort()
    order = words.astype(np.int32)
    order &= 2**row_bits - 1
    if not unpacked_keys:
        return order
    long_runs = _break_ties(order, words, np.uint64(row_bits), unpacked_keys)
    for start, end in long_runs:
        run = order[start:end]
        run[:] = run[sort_rows(*(key[run] for key in unpacked_keys))]
    return order


def _pack_keys(words: Array, keys: tuple[Array, ...], row_bits: int) -> tuple[Array, ...]:
    """Pack the keys into the words above their `row_bits`, the first key highest.

    Return the keys that did not fit whole.
    """
    free_bits = 64 - row_bits
    whole_keys = 0
    for key in keys:
        low = int(key.min())
        step = max(1, int(_common_step(key, low)))
        needed_bits = ((int(key.max()) - low) // step).bit_length()
        used_bits = min(needed_bits, free_bits)
        free_bits -= used_bits
        if used_bits == needed_bits:
            whole_keys += 1
        if used_bits:
            dropped_bits = np.uint64(needed_bits - used_bits)
            shift = np.uint64(row_bits + free_bits)
            _pack_key(words, key, low, np.uint64(step), dropped_bits, shift)
        if not free_bits:
            break
    return keys[whole_keys:]


def sorted_distinct(values: Array) -> Array:
    """Return the distinct values in order.

    `np.unique` hashes, and takes ten times as long on millions of distinct integers.
    """
    ordered = np.sort(values)
    if not len(ordered):
        return ordered
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    return ordered[is_first]


def float_order(values: Array) -> Array:
    """Return integers that sort in the same order as these floats."""
    bits = values.view(f"i{values.itemsize}")
    sign_bit = 8 * values.itemsize - 1
    # Read as integers, negative floats sort backwards, so all their bits but the sign are flipped.
    return bits ^ ((bits >> sign_bit) & np.iinfo(bits.dtype).max)


def inverse(order: Array) -> Array:
    """Return the inverse of a permutation: for each row, its place in `order`."""
    places = np.empty(len(order), np.int32)
    _invert(order, places)
    return places


@kernel
def _invert(order: Array, places: Array) -> None:
    for i in range(len(order)):
        ahead = min(i + AHEAD, len(order) - 1)
        prefetch(places, order[ahead])
        places[order[i]] = i


def as_int64(column: Array) -> Array:
    """Return the column as read-only int64, so that a kernel sees one type for all columns."""
    if column.dtype == np.uint64:
        view = column.view(np.int64)
    else:
        view = np.ascontiguousarray(column, np.int64).view()
    view.flags.writeable = False
    return view


@kernel
def _common_step(key: Array, low: int) -> np.uint64:
    """Return the greatest common divisor of the distances from `low`.

    Divided by it, nanoseconds that are all whole seconds need 30 bits fewer.
    """
    step = np.uint64(0)
    for value in key:
        rest = np.uint64(value - low)
        if step == 0 or rest % step != 0:
            while rest:  # Euclid's algorithm
                remainder = step % rest
                step = rest
                rest = remainder
            if step == 1:
                break
    return step


@kernel
def _pack_key(
    words: Array, key: Array, low: int, step: np.uint64, dropped_bits: np.uint64, shift: np.uint64
) -> None:
    for i in range(len(words)):
        steps_above_low = np.uint64(key[i] - low) // step
        words[i] |= (steps_above_low >> dropped_bits) << shift


@kernel
def _break_ties(order: Array, words: Array, row_bits: np.uint64, keys: tuple[Array, ...]) -> Array:
    """Sort by `keys` each run of rows whose words tie above their `row_bits`.

    Long runs are left as they are. Return the start and the end of each of those.
    """
    start = 0
    long_runs = np.empty((len(order) // LONG_RUN + 1, 2), np.int64)
    long_run_count = 0
    for end in range(1, len(words) + 1):
        ahead = min(end + AHEAD, len(order) - 1)
        prefetch(keys[0], order[ahead])
        if end < len(words) and (words[end] >> row_bits) == (words[start] >> row_bits):
            continue
        if end - start > LONG_RUN:
            long_runs[long_run_count] = (start, end)
            long_run_count += 1
        elif end - start > SHORT_RUN:
            # Stable sorts from the last key to the first leave the rows in the order of all keys.
            for number in range(len(keys) - 1, -1, -1):
                run = order[start:end]
                order[start:end] = run[np.argsort(keys[number][run], kind="mergesort")]
        else:
            for i in range(start + 1, end):
                while i > start and _precedes(keys, order[i], order[i - 1]):
                    row = order[i]
                    order[i] = order[i - 1]
                    order[i - 1] = row
                    i -= 1
        start = end
    return long_runs[:long_run_count]


@kernel
def _precedes(keys: tuple[Array, ...], row: int, other_row: int) -> bool:
    for key in keys:
        if key[row] != key[other_row]:
            return key[row] < key[other_row]
    return False
