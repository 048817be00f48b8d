"""What the order of a file without times says. Rows that were sorted by something are not in the order of events."""

from collections.abc import Iterable

import numpy as np

from playhead.base.arrays import Array, chance_of_differing

FEWEST_CHANGES = 10


def comes_in_runs(codes: Array) -> bool:
    """Whether rows with equal codes lie together, as they do in a file that is sorted by them."""
    distinct = np.count_nonzero(np.bincount(codes))
    return bool(
        1 < distinct <= len(codes) / 2 and np.count_nonzero(np.diff(codes)) < 1.1 * distinct
    )


def is_sorted(values: Array, groups: Array | None = None) -> bool:
    """Whether the values nearly only rise, or nearly only fall: along the file, or within each run of a group."""
    changes = np.diff(values)
    if groups is not None:
        changes = changes[np.diff(groups) == 0]
    rises = np.count_nonzero(changes > 0)
    falls = np.count_nonzero(changes < 0)
    if groups is None and not (rises and falls):
        return bool(rises or falls) and len(values) > 2 * FEWEST_CHANGES
    return bool(rises + falls >= FEWEST_CHANGES and min(rises, falls) < 0.03 * (rises + falls))


def is_sorted_by_label(labels: Array, columns: Iterable[Array]) -> bool:
    """By the label alone, or by any of these columns and then the label; or in a few blocks of one label each."""
    known = ~np.isnan(labels)
    labels = labels[known]
    if not len(labels):
        return False
    by_chance = len(labels) * chance_of_differing(np.unique(labels, return_counts=True)[1])
    changes = int(np.count_nonzero(np.diff(labels)))
    is_in_blocks = by_chance > 2 * FEWEST_CHANGES and changes < 0.02 * by_chance
    return (
        is_in_blocks
        or is_sorted(labels)
        or any(is_sorted(labels, codes[known]) for codes in columns)
    )
