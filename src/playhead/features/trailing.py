"""The number and sum of a key's values over a trailing span of time."""

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.settings import nanoseconds
from playhead.data.ids import Ids
from playhead.features.scene import Stream, View


def trailing(view: View, stream: Stream, ids: Ids, span: str) -> Array:
    """Two lines, count and sum, over the visible rows at most `span` before each read."""
    out, rows = np.empty((2, len(view.rows))), len(view.log)
    ends, chain = view.state(ids.size, -1, -1, -1, dtype=np.int32), view.state(rows, 0, 0, 0, dtype=np.int32)
    sums = view.state(rows, 0)
    _trailing(stream.steps, ids.codes, stream.values, view.log.when, nanoseconds(span), ends, chain, sums, out)
    return out


FIRST, LAST, EXPIRED = range(3)
BEFORE, AFTER, COUNT = range(3)


@kernel
def _trailing(
    steps: Array, keys: Array, values: Array, times: Array, span: int, ends: Array, chain: Array, sums: Array, out: Array
) -> None:
    # A key's rows form a chain that holds running totals. A read moves the key's cursor, either way, to the last
    # row that has expired, and subtracts its totals, so the result does not depend on the reads before it.
    i = 0
    for step in steps:
        row = max(step, ~step)
        key = keys[row]
        last = ends[key, LAST]
        count, total = (chain[last, COUNT], sums[last, 0]) if last >= 0 else (0, 0.0)
        if step >= 0:
            chain[row, BEFORE], chain[row, AFTER], chain[row, COUNT] = last, -1, count + 1
            sums[row, 0] = total + values[row]
            if last >= 0:
                chain[last, AFTER] = row
            else:
                ends[key, FIRST] = row
            ends[key, LAST] = row
            continue
        expired, start = ends[key, EXPIRED], times[row] - span
        while expired >= 0 and times[expired] >= start:
            expired = chain[expired, BEFORE]
        following = chain[expired, AFTER] if expired >= 0 else ends[key, FIRST]
        while following >= 0 and times[following] < start:
            expired, following = following, chain[following, AFTER]
        ends[key, EXPIRED] = expired
        out[0, i] = count - chain[expired, COUNT] if expired >= 0 else count
        out[1, i] = total - sums[expired, 0] if expired >= 0 else total
        i += 1
