"""In a log without times: which rows of a user are copies of one row, and which are separate events.

Both functions give each row a number, which its copies share. Neither looks at a label.
"""

from collections.abc import Callable

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.sorting import sort_rows

MOST_COPIES = 3
"""A user with more rows than this for each of their items comes back to those items."""


def numbers_within_pair(users: Array, items: Array, contents_of: Callable[[Array], Array]) -> Array:
    """0 for all the rows of a user and an item, unless the user comes back to items. Their contents then decide."""
    order = sort_rows(users, items)
    starts_pair = (np.diff(users[order], prepend=-1) != 0) | (
        np.diff(items[order], prepend=-1) != 0
    )
    comes_back = np.bincount(users) > MOST_COPIES * np.bincount(users[order], starts_pair)
    places = rows_where(comes_back[users[order]])
    numbers = np.zeros(len(users), np.uint64)
    if len(places):
        rows = order[places]
        numbers[rows] = numbers_within(np.cumsum(starts_pair[places]), contents_of(rows))
    return numbers


def numbers_within(groups: Array, contents: Array) -> Array:
    """Numbers each group's rows from 0. Rows with equal contents share a number, as copies.

    Where over half of a group's rows repeat another, the columns say too little to identify a row. Each row of such a
    group gets its own number.
    """
    order = sort_rows(groups, contents)
    groups = groups[order]
    starts_group = np.diff(groups, prepend=-1) != 0
    starts_content = starts_group | (contents[order] != np.roll(contents[order], 1))
    has_distinct_rows = 2 * np.bincount(groups, starts_content) >= np.bincount(groups)
    counts = np.cumsum(starts_content | ~has_distinct_rows[groups])
    numbers = np.empty(len(order), np.uint64)
    numbers[order] = counts - np.maximum.accumulate(np.where(starts_group, counts, 0))
    return numbers
