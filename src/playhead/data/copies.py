"""Which rows of a user are copies of one row, and which are separate events, without times.

Both functions give each row a number, which its copies share. Neither looks at a label.
"""

from collections.abc import Callable

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.sorting import sort_rows

MOST_COPIES = 3
"""A user with more rows than this for each of their items comes back to those items."""


def numbers_within_pair(users: Array, items: Array, contents_of: Callable[[Array], Array]) -> Array:
    """Number the separate events of each pair of a user and an item.

    All the rows of a pair are copies, with the number 0, unless the user comes back to items. Their
    contents then decide, as in `numbers_within`. `contents_of` returns those of the given rows.
    """
    order = sort_rows(users, items)
    sorted_users = users[order]
    starts_pair = _starts_run(sorted_users) | _starts_run(items[order])
    rows_per_user = np.bincount(users)
    items_per_user = np.bincount(sorted_users, starts_pair)
    comes_back = rows_per_user > MOST_COPIES * items_per_user
    places = rows_where(comes_back[sorted_users])
    numbers = np.zeros(len(users), np.uint64)
    if len(places):
        rows = order[places]
        pairs = np.cumsum(starts_pair[places])
        numbers[rows] = numbers_within(pairs, contents_of(rows))
    return numbers


def numbers_within(groups: Array, contents: Array) -> Array:
    """Number each group's rows from 0. Rows with equal contents share a number, as copies.

    Where over half of a group's rows repeat another, the columns say too little to identify a row.
    Each row of such a group gets its own number.
    """
    order = sort_rows(groups, contents)
    groups = groups[order]
    contents = contents[order]
    starts_group = _starts_run(groups)
    starts_content = starts_group | (contents != np.roll(contents, 1))
    is_mostly_repeats = 2 * np.bincount(groups, starts_content) < np.bincount(groups)
    events_so_far = np.cumsum(starts_content | is_mostly_repeats[groups])
    events_at_group_start = np.maximum.accumulate(np.where(starts_group, events_so_far, 0))
    numbers = np.empty(len(order), np.uint64)
    numbers[order] = events_so_far - events_at_group_start
    return numbers


def _starts_run(codes: Array) -> Array:
    return np.diff(codes, prepend=-1) != 0
