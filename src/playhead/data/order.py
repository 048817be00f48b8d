"""What the order of a file without times says.

Rows that were sorted by something are not in the order of events.
"""

from collections.abc import Iterable

import numpy as np

from playhead.base.arrays import Array, chance_of_differing

FEWEST_CHANGES = 10
"""Values that change less often than this could be in order by chance."""
STRAY_SHARE = 0.03
"""In a sorted column, less than this share of the changes go the wrong way."""


def comes_in_runs(codes: Array) -> bool:
    """Return whether rows with equal codes lie together, as in a file that is sorted by them."""
    distinct = np.count_nonzero(np.bincount(codes))
    if not 1 < distinct <= len(codes) / 2:
        return False
    changes = np.count_nonzero(np.diff(codes))
    return bool(changes < 1.1 * distinct)


def is_sorted(values: Array, groups: Array | None = None) -> bool:
    """Return whether the values nearly only rise, or nearly only fall.

    With `groups`, only the changes within each run of one group count.
    """
    changes = np.diff(values)
    if groups is not None:
        changes = changes[np.diff(groups) == 0]
    rises = np.count_nonzero(changes > 0)
    falls = np.count_nonzero(changes < 0)
    strays = min(rises, falls)
    total = rises + falls
    if groups is None and strays == 0:
        # A long column in perfect order is sorted even if it changes only once.
        return bool(total > 0) and len(values) > 2 * FEWEST_CHANGES
    return bool(total >= FEWEST_CHANGES and strays < STRAY_SHARE * total)


def is_sorted_by_label(labels: Array, columns: Iterable[Array]) -> bool:
    """Return whether the order of the rows depends on their labels.

    It does if they lie in a few blocks of one label each, if they are sorted by the label, or if
    they are sorted by one of the `columns` of codes and then by the label.
    """
    is_labelled = ~np.isnan(labels)
    labels = labels[is_labelled]
    if not len(labels):
        return False
    _, counts = np.unique(labels, return_counts=True)
    changes_by_chance = len(labels) * chance_of_differing(counts)
    changes = np.count_nonzero(np.diff(labels))
    is_in_blocks = changes_by_chance > 2 * FEWEST_CHANGES and changes < 0.02 * changes_by_chance
    if is_in_blocks or is_sorted(labels):
        return True
    return any(is_sorted(labels, codes[is_labelled]) for codes in columns)
