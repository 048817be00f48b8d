"""How much of some rows a run can use: the ids that it knows, joins that match, filled cells.

A gap is a way in which a row falls short. Its name is a kind and a column or side table, such as
`unknown:item_id`, `blank:price` or `missed:users`.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from playhead.base.arrays import Array
from playhead.data.log import Log

Shares = dict[str, float]
"""For each gap, the share of rows that have it."""

FEWEST_ROWS = 20
FEWEST_UNKNOWN_IDS = 10
SMALL_CATEGORY = 2 * FEWEST_UNKNOWN_IDS
"""In a column with at most so many values, one unknown value is enough for a warning."""
LARGE_RISE = 0.2
STANDARD_ERRORS = 4
"""A share that rises by more than so many standard errors does not do so by chance."""
CHUNK_ROWS = 2**21
MESSAGES = {
    "unknown": (
        "{share:.0%} of the rows have a value of {name} that the run's history lacks, against "
        "{usual:.0%} in validation. Check that they are written as in the training file: leading "
        "zeros, case, large ids as floats."
    ),
    "missed": (
        "{share:.0%} of the rows match no row of the side table {name}, against {usual:.0%} in "
        "validation. Check its keys, or give a newer table with --join."
    ),
    "blank": (
        "{name} is blank in {share:.0%} of the rows, against {usual:.0%} in validation. Check that "
        "column."
    ),
}


@dataclass
class Coverage:
    """Counts of the gaps in all the rows that were added."""

    rows: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    """How many rows have each gap."""
    unknown_ids: Counter[str] = field(default_factory=Counter)
    """How many different ids are unknown. Many candidates for one new user are no fault."""

    def add(self, rows: Log, sizes: dict[str, int], outcomes: bool = False) -> Self:
        """Count the gaps of more rows, and return this object.

        `sizes` are those of the history's vocabularies. With `outcomes`, blank outcomes count too.
        """
        self.rows += len(rows)
        for gap, has_gap in _gaps(rows, lambda name, codes: codes >= sizes[name], outcomes):
            count = int(np.count_nonzero(has_gap))
            self.gaps[gap] += count
            kind, _, name = gap.partition(":")
            if kind != "unknown" or not count:
                continue
            if sizes[name] <= SMALL_CATEGORY:
                self.unknown_ids[gap] += FEWEST_UNKNOWN_IDS
            else:
                unknown_codes = rows.arrays[f"id:{name}"][has_gap]
                self.unknown_ids[gap] += len(np.unique(unknown_codes))
        return self

    def changes(self, usual: Shares) -> dict[str, str]:
        """Return a warning for each gap that is far more common than `usual`, and not by chance."""
        if self.rows < FEWEST_ROWS:
            return {}
        warnings = {}
        for gap, count in self.gaps.items():
            kind, _, name = gap.partition(":")
            if kind == "unknown" and self.unknown_ids[gap] < FEWEST_UNKNOWN_IDS:
                continue
            share = count / self.rows
            usual_share = usual.get(gap, 0.0)
            standard_error = (usual_share * (1 - usual_share) / self.rows) ** 0.5
            if share - usual_share > max(LARGE_RISE, STANDARD_ERRORS * standard_error):
                warnings[gap] = MESSAGES[kind].format(share=share, name=name, usual=usual_share)
        return warnings


def usual_gaps(log: Log, validation_rows: Array) -> Shares:
    """Return the share of the validation rows that have each gap.

    An id counts as unknown there if no other row of the log has it.
    """
    is_unknown = partial(_is_only_in_validation, log)
    gaps = _gaps(log.take(validation_rows), is_unknown, outcomes=True)
    return {gap: float(has_gap.mean()) for gap, has_gap in gaps}


def _is_only_in_validation(log: Log, name: str, validation_codes: Array) -> Array:
    size = len(log.vocabularies[name])
    counts_elsewhere = -np.bincount(validation_codes, minlength=size)
    for start in range(0, len(log), CHUNK_ROWS):  # a cluster's log is on disk
        codes = log.arrays[f"id:{name}"][start : start + CHUNK_ROWS]
        counts_elsewhere += np.bincount(codes, minlength=size)
    return (counts_elsewhere[validation_codes] == 0) & (validation_codes > 0)


def _gaps(
    rows: Log, is_unknown: Callable[[str, Array], Array], outcomes: bool
) -> Iterator[tuple[str, Array]]:
    """Yield each gap, and a mask of the rows that have it."""
    for array_name, values in rows.arrays.items():
        role, _, name = array_name.partition(":")
        if role == "id":
            yield f"unknown:{name}", is_unknown(name, values)
            yield f"blank:{name}", values == 0
        elif role in ("number", "date") and (outcomes or name not in rows.outcomes):
            yield f"blank:{name}", np.isnan(values)
    # Any one column of a side table will do: each ends in the blank that unmatched rows link to.
    column_by_link = dict(rows.sides.values())
    for link, side_column in column_by_link.items():
        number = int(link.removeprefix("link:"))
        table_name = rows.data.joins[number].label(number)
        blank_row = len(side_column) - 1
        yield f"missed:{table_name}", rows.arrays[link] == blank_row
