"""Tables fitted by key.

The codes of a key of several columns may last for one sweep only. So a fitted table names its keys
by the codes of their columns.
"""

from collections.abc import Sequence

import numpy as np

from playhead.base.arrays import Array
from playhead.data.ids import Ids
from playhead.history.keys import combine


def distinct_keys(columns: Sequence[Ids]) -> tuple[Array, Array]:
    """Return the distinct keys, and each row's place among them.

    The keys are sorted, and given as a line of codes for each column.
    """
    key = combine(columns)
    row_of_code = np.full(key.size, -1)
    row_of_code[key.codes] = np.arange(len(key.codes))
    rows = row_of_code[row_of_code >= 0]
    distinct = np.array([column.codes[rows] for column in columns])
    distinct = distinct[:, np.lexsort(distinct[::-1])]
    return distinct, find_keys(distinct, columns)


def find_keys(distinct: Array, columns: Sequence[Ids]) -> Array:
    """Return each row's place among the keys that `distinct_keys` gave, or -1."""
    # The keys and the rows are numbered together, so that equal ones get the same code.
    together = []
    for codes, column in zip(distinct, columns, strict=True):
        size = max(column.size, int(codes.max(initial=0)) + 1)
        together.append(Ids(np.concatenate([codes, column.codes]), size))
    key = combine(together)
    key_count = distinct.shape[1]
    place_of_code = np.full(key.size, -1, np.int32)
    place_of_code[key.codes[:key_count]] = np.arange(key_count)
    return place_of_code[key.codes[key_count:]]
