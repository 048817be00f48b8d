"""Finds the column that says how long an item lasts, and its unit."""

from typing import NamedTuple

import numpy as np

from playhead.auto.survey.profile import Profile, named
from playhead.base.arrays import Array
from playhead.base.settings import UNITS
from playhead.data.log import Log
from playhead.history.rounds import next_rows

DURATION_WORDS = "duration|length|runtime|dur"
DURATION_UNITS = ("s", "ms", "min", "h")
USUAL_NANOSECONDS = 2 * UNITS["min"]
"""How long an item is taken to last, where nothing else shows the unit."""
RATIO_EDGES = [0.72, 0.9, 1.12, 1.4]
"""Three ranges of a gap over a duration, equally wide on a log scale: below 1, at 1, above 1."""


class _Evidence(NamedTuple):
    """What speaks for a unit. The fields are compared in order, so the first counts most."""

    gaps_match: bool
    """In this unit, the gap to the user's next row is often the item's duration."""
    is_in_name: bool
    plausibility: float
    """The higher, the nearer a typical item's duration is to the usual one."""


def find_duration(log: Log, numbers: list[Profile]) -> dict[str, str] | None:
    """Return the `duration` and `unit` of a `listen_ratio`, or None if the log cannot have one.

    The column is the first of the `numbers` that is named like a duration. Its unit is that in
    which the gaps between a user's rows pile up at one duration. Where they do so in none, it is
    the unit in the column's name, or else that which makes an item last nearest two minutes.
    """
    column = next((profile for profile in numbers if named(profile.name, DURATION_WORDS)), None)
    if column is None or not log.data.time:
        return None
    durations = column.numbers[column.codes]
    following = next_rows(log.users.codes, log.when, np.arange(len(log.when)))
    is_usable = (following >= 0) & (durations > 0)
    gaps = log.when[following] - log.when
    ratios = gaps[is_usable] / durations[is_usable]
    # The 1 gives a median even where no row is usable.
    typical = np.median([*durations[is_usable][:10_000], 1])
    evidence = {
        unit: _Evidence(
            gaps_match=_piles_up_at_one(ratios / UNITS[unit]),
            is_in_name=named(column.name, unit),
            plausibility=-abs(np.log(typical * UNITS[unit] / USUAL_NANOSECONDS)),
        )
        for unit in DURATION_UNITS
    }
    return {"duration": column.name, "unit": max(evidence, key=lambda unit: evidence[unit])}


def _piles_up_at_one(ratios: Array) -> bool:
    """Return whether more ratios are near 1 than on either side, by four standard deviations."""
    counts, _ = np.histogram(ratios, RATIO_EDGES)
    below, near, above = counts
    return bool(near - max(below, above) > 4 * (near + 1) ** 0.5)
