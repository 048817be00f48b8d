"""A log's own scales of time."""

import numpy as np

from playhead.base.arrays import Array
from playhead.base.settings import as_duration, nanoseconds

SPANS = ("1m", "10m", "1h", "6h", "1d", "7d", "30d", "90d", "365d", "1825d")
MOST_SPANS = 5
SAMPLED_ROWS = 200_000


def spans_for(keys: Array, times: Array) -> list[str]:
    """Return a few spans: from one that holds a few of a key's events, to half the log."""
    # All the rows of some keys keep the gaps as they are.
    stride = len(keys) // SAMPLED_ROWS + 1
    rows = np.flatnonzero(keys % stride == keys[len(keys) // 2] % stride)
    rows = rows[np.lexsort((times[rows], keys[rows]))]
    gaps = np.diff(times[rows])[np.diff(keys[rows]) == 0]
    gaps = gaps[gaps > 0]
    length = np.ptp(np.quantile(times[::stride], [0.01, 0.99]))  # a few stray times do not count
    fitting = [span for span in SPANS if nanoseconds(span) <= length / 2]
    if not len(gaps):
        return fitting[-1:]
    usual_gap = np.median(gaps)
    filled = [span for span in fitting if nanoseconds(span) > usual_gap] or fitting[-1:]
    places = np.linspace(0, len(filled) - 1, min(MOST_SPANS, len(filled))).round().astype(int)
    return [filled[place] for place in places]


def past_delay(spans: list[str], delay: str | None) -> list[str]:
    """Lengthen each span by the delay, since a window must reach past that to hold any label."""
    if not delay:
        return spans
    return [as_duration(nanoseconds(delay) + nanoseconds(span)) for span in spans]
