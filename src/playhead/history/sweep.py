"""The sweep: the order in which a statistic folds events in and reads queries.

Its *steps* are one array. A step `row` folds that row into the state, and a step `~row` reads the
row's features. The last step is a read. A kernel that follows the steps cannot leak, whatever the
clock.
"""

from dataclasses import dataclass

import numpy as np

from playhead.base.arrays import Array, gather, kernel
from playhead.base.sorting import sort_rows


@dataclass(frozen=True)
class Sweep:
    """One pass over the rows of a timeline."""

    history: Array
    """The rows that may be seen."""
    reads: Array
    """The rows that get features, in the order of their ticks."""
    ticks: Array | None
    """Every row's tick, or None if each read sees all of `history`."""
    floor: int | None = None
    """What enters history before this tick is in the state already."""

    def steps(self, enters: Array, known: Array | None = None) -> Array:
        """Return the steps for a value that enters history at the given ticks.

        Rows where the value is not `known` stay out.
        """
        if not len(self.reads):
            return np.zeros(0, np.int32)
        rows = self.history
        if known is not None and not known.all():
            rows = rows[gather(known, rows)]
        if self.floor is not None:
            rows = rows[gather(enters, rows) >= self.floor]
        if not _is_sorted(rows, enters):
            rows = gather(rows, sort_rows(gather(enters, rows)))
        if self.ticks is None:
            return np.concatenate([rows, ~self.reads])
        steps = np.empty(len(rows) + len(self.reads), np.int32)
        count = _merge(rows, enters, self.reads, self.ticks, steps)
        return steps[:count]


@kernel
def _is_sorted(rows: Array, ticks: Array) -> bool:
    for i in range(1, len(rows)):  # noqa: SIM110, numba compiles no generators
        if ticks[rows[i]] < ticks[rows[i - 1]]:
            return False
    return True


@kernel
def _merge(rows: Array, enters: Array, reads: Array, ticks: Array, steps: Array) -> int:
    """Put each read after the rows that enter strictly before it. Return the number of steps."""
    folded = 0
    for i, read in enumerate(reads):
        while folded < len(rows) and enters[rows[folded]] < ticks[read]:
            steps[i + folded] = rows[folded]
            folded += 1
        steps[i + folded] = ~read
    return len(reads) + folded
