"""Looking up a key's latest value before a time."""

import numpy as np

from playhead.base.arrays import Array, gather, kernel, rows_where
from playhead.base.sorting import sort_rows
from playhead.data.log import Log


class LatestValues:
    """A log's values of one column of ids, sorted by a key and then by time, without blanks."""

    def __init__(self, log: Log, by: str, of: str) -> None:
        log = log.take(rows_where(log.ids(of).codes > 0))
        keys = log.ids(by)
        order = sort_rows(keys.codes, log.when, *log.tie_keys())
        self._starts = np.append(0, np.cumsum(np.bincount(keys.codes, minlength=keys.size)))
        self._times = gather(log.when, order)
        self._values = gather(log.ids(of).codes, order)

    def before(self, keys: Array, times: Array) -> Array:
        """Return the code of each key's latest value from strictly before its time, or 0."""
        return _before(self._starts, self._times, self._values, keys, times)


@kernel
def _before(starts: Array, times: Array, values: Array, keys: Array, asked: Array) -> Array:
    found = np.zeros(len(keys), np.int32)
    for i, key in enumerate(keys):
        start = starts[key]
        earlier = np.searchsorted(times[start : starts[key + 1]], asked[i])
        if earlier:
            found[i] = values[start + earlier - 1]
    return found
