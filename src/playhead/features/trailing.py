"""The number and sum of a key's values over a trailing span of time."""

from typing import Any

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.settings import nanoseconds
from playhead.data.ids import Ids
from playhead.features.scene import Stream, View


def trailing(view: View, stream: Stream, ids: Ids, span: str) -> Array:
    """Two lines, count and sum, over the visible rows at most `span` before each read."""
    out, used = np.empty((2, len(view.rows))), view.state(Ids(np.zeros(1, np.int32), 1), 0, dtype=np.int64)
    pool = Ids(np.zeros(0, np.int32), int(used[0, 0]) + len(stream.steps) - len(view.rows) + 1)
    ends, chain = (view.state(lines, 0, 0, 0, dtype=np.int32) for lines in (ids, pool))
    links = used, ends, chain, view.state(pool, 0), view.state(pool, 0, dtype=np.int64)
    _trailing(stream.steps, ids.codes, stream.values, view.log.when, nanoseconds(span), links, out)
    return out


FIRST, LAST, EXPIRED = range(3)
BEFORE, AFTER, COUNT = range(3)


@kernel
def _trailing(steps: Array, keys: Array, values: Array, when: Array, span: int, links: Any, out: Array) -> None:
    # A key's values form a chain that holds running totals; link 0 is the empty start of them all. A read moves the
    # key's cursor, either way, to the last link that has expired, so the result does not depend on earlier reads.
    (used, ends, chain, sums, times), i = links, 0
    for step in steps:
        row = max(step, ~step)
        key = keys[row]
        last = ends[key, LAST]
        if step >= 0:
            link = used[0, 0] = used[0, 0] + 1
            chain[link, BEFORE], chain[link, COUNT], chain[last, AFTER] = last, chain[last, COUNT] + 1, link
            sums[link, 0], times[link, 0] = sums[last, 0] + values[row], when[row]
            ends[key, FIRST], ends[key, LAST] = ends[key, FIRST] if last else link, link
            continue
        expired, start = ends[key, EXPIRED], when[row] - span
        while expired and times[expired, 0] >= start:
            expired = chain[expired, BEFORE]
        while expired != last and times[following := chain[expired, AFTER] if expired else ends[key, FIRST], 0] < start:
            expired = following
        ends[key, EXPIRED] = expired
        out[0, i], out[1, i] = chain[last, COUNT] - chain[expired, COUNT], sums[last, 0] - sums[expired, 0]
        i += 1
