"""How much of some rows a run can use: the ids that it knows, the joins that match, the cells that are filled."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from playhead.base.arrays import Array
from playhead.data.log import Log

Shares = dict[str, float]
"""For each kind of gap, such as `unknown:item_id`, the share of rows that have it."""

FEWEST_ROWS = 20
FEWEST_UNKNOWN_IDS = 10
LARGE_RISE = 0.2
CHUNK_ROWS = 2**21
MESSAGES = {
    "unknown": "{share:.0%} of the rows have a value of {name} that the run's history lacks, against {usual:.0%} in "
    "validation. Check that they are written as in the training file: leading zeros, case, large ids as floats.",
    "missed": "{share:.0%} of the rows match no row of the side table {name}, against {usual:.0%} in validation. "
    "Check its keys, or give a newer table with --join.",
    "blank": "{name} is blank in {share:.0%} of the rows, against {usual:.0%} in validation. Check that column.",
}


@dataclass
class Coverage:
    """Counts of the gaps in all the rows that were added."""

    rows: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    unknown_ids: Counter[str] = field(default_factory=Counter)
    """How many different ones. A hundred candidates for one new user are no sign of a fault."""

    def add(self, rows: Log, sizes: dict[str, int], outcomes: bool = False) -> Self:
        """`sizes` are those of the history's vocabularies. With `outcomes`, their blanks count too."""
        self.rows += len(rows)
        for gap, has_gap in _gaps(rows, lambda name, codes: codes >= sizes[name], outcomes):
            count = int(np.count_nonzero(has_gap))
            self.gaps[gap] += count
            kind, _, name = gap.partition(":")
            if count and kind == "unknown":
                distinct = len(np.unique(rows.arrays[f"id:{name}"][has_gap]))
                is_small = (
                    sizes[name] <= 2 * FEWEST_UNKNOWN_IDS
                )  # in a small category one new value is enough
                self.unknown_ids[gap] += FEWEST_UNKNOWN_IDS if is_small else distinct
        return self

    def changes(self, usual: Shares) -> dict[str, str]:
        """A sentence for each gap that is far more common than `usual`, and not by chance."""
        found = {}
        for gap, count in self.gaps.items() if self.rows >= FEWEST_ROWS else ():
            kind, _, name = gap.partition(":")
            share = count / self.rows
            before = usual.get(gap, 0.0)
            by_chance = 4 * (before * (1 - before) / self.rows) ** 0.5
            is_widespread = kind != "unknown" or self.unknown_ids[gap] >= FEWEST_UNKNOWN_IDS
            if share - before > max(LARGE_RISE, by_chance) and is_widespread:
                found[gap] = MESSAGES[kind].format(share=share, name=name, usual=before)
        return found


def usual_gaps(log: Log, validation_rows: Array) -> Shares:
    """Those of the validation rows. An id is unknown there if no other row of the log has it."""

    def is_unknown(name: str, codes: Array) -> Array:
        size = len(log.vocabularies[name])
        others = -np.bincount(codes, minlength=size)
        for start in range(0, len(log), CHUNK_ROWS):  # a cluster's log is on disk
            others += np.bincount(
                log.arrays[f"id:{name}"][start : start + CHUNK_ROWS], minlength=size
            )
        return (others[codes] == 0) & (codes > 0)

    return {
        gap: float(has_gap.mean())
        for gap, has_gap in _gaps(log.take(validation_rows), is_unknown, outcomes=True)
    }


def _gaps(
    rows: Log, is_unknown: Callable[[str, Array], Array], outcomes: bool
) -> Iterator[tuple[str, Array]]:
    """Each kind of gap, and which rows have it."""
    for array, values in rows.arrays.items():
        role, _, name = array.partition(":")
        if role == "id":
            yield f"unknown:{name}", is_unknown(name, values)
            yield f"blank:{name}", values == 0
        elif role in ("number", "date") and (outcomes or name not in rows.outcomes):
            yield f"blank:{name}", np.isnan(values)
    for link, side_values in dict(rows.sides.values()).items():
        number = int(link.removeprefix("link:"))
        blank_row = len(side_values) - 1
        yield f"missed:{rows.data.joins[number].label(number)}", rows.arrays[link] == blank_row
