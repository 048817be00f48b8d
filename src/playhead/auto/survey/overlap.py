"""Logs whose rows share what their labels say, so that one row's label would give away another's."""

import numpy as np

from playhead.auto.survey.findings import Survey
from playhead.auto.survey.profile import determines
from playhead.base.arrays import Array, chance_of_differing, rows_where
from playhead.base.settings import UNITS
from playhead.base.sorting import sort_rows

FEWEST_GROUPS = 200
FEWEST_DISAGREEMENTS = 30
"""So many of a key's repeated rows would have had another label by chance."""


def is_table_of_snapshots(found: Survey) -> bool:
    """Whether many users, or pairs of a user and an item, each have one labelled row on the same regular dates."""
    if found.times is None:
        return False
    labelled = ~np.isnan(found.labels)
    times = found.times[labelled]
    if len(np.unique(times[:: len(times) // 10_000 + 1])) > min(5000, len(times) / 5):
        return False
    dates, ranks = np.unique(times, return_inverse=True)
    gaps = np.diff(dates)
    if not len(gaps) or np.mean(gaps < 1.2 * np.quantile(gaps, 0.2)) < 0.6:
        return False
    if found.profiles[found.roles["time"]].kind == "date" and np.median(gaps) < 0.9 * UNITS["d"]:
        return False
    keys = [codes[labelled] for codes in found.owners.values()]
    return _recur(keys[:1], ranks) or _recur(keys, ranks)


def _recur(keys: list[Array], ranks: Array) -> bool:
    """Whether a key has one row a date, and its next row is mostly on the very next date."""
    order = sort_rows(*keys, ranks)
    is_same_key = np.all([np.diff(codes[order]) == 0 for codes in keys], axis=0)
    steps = np.diff(ranks[order])[is_same_key]
    return bool(
        len(steps) > len(ranks) / 4 and np.mean(steps == 0) < 0.05 and np.mean(steps == 1) > 0.5
    )


def key_with_one_label(found: Survey) -> str | None:
    """The user, or another id such as an order's, if its rows share one label and would see each other.

    The rows of one time do not see each other. Nor, without times, do a user's rows with one item.
    """
    labels = found.profiles[found.roles["target"]].codes
    is_labelled = ~np.isnan(found.labels)
    chance_of_disagreeing = chance_of_differing(np.bincount(labels[is_labelled]))
    keys = {"+".join(found.roles["user"]): found.user_codes} if "user" in found.roles else {}
    keys |= {
        p.name: p.codes
        for p in found.free
        if p.kind == "id" and p.distinct > max(FEWEST_GROUPS, len(labels) / 20)
    }
    tie = found.roles.get("time") or found.roles.get("item")
    for name, codes in keys.items():
        rows = rows_where(is_labelled & (codes > 0))
        repeats = len(rows) - np.count_nonzero(np.bincount(codes[rows]))
        if (
            repeats < is_labelled.sum() / 5
            or chance_of_disagreeing * repeats < FEWEST_DISAGREEMENTS
        ):
            continue
        is_tied = tie is not None and determines(codes[rows], found.profiles[tie].codes[rows])
        if not is_tied and determines(codes[rows], labels[rows]):
            return name
    return None
