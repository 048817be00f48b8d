"""The number and sum of a key's values over a trailing span of time.

Each key's values form a chain, the latest to enter first. A link also sums up a *run*: itself and the links just
before it, 1, 3, 7, 15, ... in all, as in a skew-binary list. A read takes or passes over whole runs, so it costs the
logarithm of the window's length. Three things follow:

- A window adds up only the values inside it. One huge value spoils no later window, as it would a running total.
- Values may enter in any order of time, though a read then opens each run that straddles an end of its window.
- A link never changes, so a warm run can take a sweep back by restoring the chains' heads.
"""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.settings import nanoseconds
from playhead.data.ids import Ids
from playhead.features.context import Stream, View

# The columns of the three tables of links. Link 0 is the empty end of every chain.
PREVIOUS, BEFORE_RUN, RUN_SIZE = range(3)
VALUE, RUN_SUM = range(2)
TIME, RUN_EARLIEST, RUN_LATEST, CHAIN_LATEST = range(4)


class Chains(NamedTuple):
    heads: Array
    """Each key's newest link."""
    used: Array
    """How many links there are."""
    links: Array
    values: Array
    times: Array


def trailing(view: View, stream: Stream, ids: Ids, span: str) -> Array:
    """Two lines, count and sum, over the visible rows that lie at most `span` before each read, and not after it."""
    used = view.state(Ids(np.zeros(1, np.int32), 1), 0, dtype=np.int64)
    new_links = len(stream.steps) - len(view.rows)
    pool = Ids(np.zeros(0, np.int32), 1 + int(used[0, 0]) + new_links)
    chains = Chains(
        heads=view.state(ids, 0, dtype=np.int32),
        used=used,
        links=view.state(pool, 0, 0, 0, dtype=np.int32),
        values=view.state(pool, 0, 0),
        times=view.state(pool, 0, 0, 0, 0, dtype=np.int64),
    )
    out = np.empty((2, len(view.rows)))
    _trailing(
        stream.steps, ids.codes, stream.values, view.log.when, nanoseconds(span), *chains, out
    )
    return out


@kernel
def _trailing(
    steps: Array, keys: Array, row_values: Array, when: Array, span: int,
    heads: Array, used: Array, links: Array, values: Array, times: Array, out: Array,
) -> None:  # fmt: skip
    read = 0
    for step in steps:
        if step >= 0:
            used[0, 0] += 1
            _add_link(
                used[0, 0], heads[keys[step], 0], row_values[step], when[step], links, values, times
            )
            heads[keys[step], 0] = used[0, 0]
            continue
        end = when[~step]
        start = end - span
        link = heads[keys[~step], 0]
        count = 0
        total = 0.0
        while link and times[link, CHAIN_LATEST] >= start:
            if start <= times[link, RUN_EARLIEST] and times[link, RUN_LATEST] <= end:
                count += links[link, RUN_SIZE]
                total += values[link, RUN_SUM]
                link = links[link, BEFORE_RUN]
            elif times[link, RUN_LATEST] < start or end < times[link, RUN_EARLIEST]:
                link = links[link, BEFORE_RUN]
            else:
                if start <= times[link, TIME] <= end:
                    count += 1
                    total += values[link, VALUE]
                link = links[link, PREVIOUS]
        out[0, read] = count
        out[1, read] = total
        read += 1


@kernel
def _add_link(
    link: int, head: int, value: float, time: int, links: Array, values: Array, times: Array
) -> None:
    """The new link is a run of its own, or joins the two runs before it if they are equally long."""
    links[link, PREVIOUS] = links[link, BEFORE_RUN] = head
    links[link, RUN_SIZE] = 1
    values[link, VALUE] = values[link, RUN_SUM] = value
    times[link, TIME] = times[link, RUN_EARLIEST] = times[link, RUN_LATEST] = time
    times[link, CHAIN_LATEST] = max(time, times[head, CHAIN_LATEST]) if head else time
    if head and links[head, RUN_SIZE] == links[links[head, BEFORE_RUN], RUN_SIZE]:
        for _ in range(2):
            run = links[link, BEFORE_RUN]
            links[link, BEFORE_RUN] = links[run, BEFORE_RUN]
            links[link, RUN_SIZE] += links[run, RUN_SIZE]
            values[link, RUN_SUM] += values[run, RUN_SUM]
            times[link, RUN_EARLIEST] = min(times[link, RUN_EARLIEST], times[run, RUN_EARLIEST])
            times[link, RUN_LATEST] = max(times[link, RUN_LATEST], times[run, RUN_LATEST])
