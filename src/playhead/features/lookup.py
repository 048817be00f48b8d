"""Tables fitted by key. The codes of a pair last for one sweep, so a table keeps the codes of its columns."""

from collections.abc import Sequence

import numpy as np

from playhead.base.arrays import Array
from playhead.data.ids import Ids
from playhead.history.keys import combine


def distinct_keys(parts: Sequence[Ids]) -> tuple[Array, Array]:
    """The distinct keys, in order, as a line of codes for each column; and each row's place among them."""
    key = combine(parts)
    some_row = np.full(key.size, -1)
    some_row[key.codes] = np.arange(len(key.codes))
    table = np.array([part.codes[some_row[some_row >= 0]] for part in parts])
    table = table[:, np.lexsort(table[::-1])]
    return table, find_keys(table, parts)


def find_keys(table: Array, parts: Sequence[Ids]) -> Array:
    """Each row's place in a table of `distinct_keys`, or -1."""
    pairs = zip(table, parts, strict=True)
    key = combine(
        [
            Ids(np.concatenate([line, p.codes]), max(p.size, int(line.max(initial=0)) + 1))
            for line, p in pairs
        ]
    )
    places = np.full(key.size, -1, np.int32)
    places[key.codes[: table.shape[1]]] = np.arange(table.shape[1])
    return places[key.codes[table.shape[1] :]]
