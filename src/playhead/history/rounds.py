"""Each user's rows, counted back from the last."""

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.sorting import sort_rows


def count_rounds(users: Array, when: Array, matching: Array) -> Array:
    """Return each row's round. Round 1 is a user's last matching row.

    Rows with equal times share a round. A row that does not match takes the round of its user's
    latest matching row at or before it, or 0 if there is none.
    """
    return _count_rounds(sort_rows(users, when), users, when, matching)


def first_of_runs(users: Array, when: Array, matching: Array) -> Array:
    """Mark the matching rows that begin an unbroken run of them.

    A user's rows with equal times count as one row, which matches if any of them does.
    """
    return _first_of_runs(sort_rows(users, when), users, when, matching)


def next_rows(users: Array, when: Array, rows: Array) -> Array:
    """Return, for each of `rows`, the place among them of its user's first later row, or -1."""
    users = users[rows]
    when = when[rows]
    return _next_rows(sort_rows(users, when), users, when)


@kernel
def _count_rounds(order: Array, users: Array, when: Array, matching: Array) -> Array:
    rounds = np.zeros(len(order), np.int32)
    users = users[order]
    when = when[order]
    matching = matching[order]
    count = 0
    waiting_end = len(order)  # the rows from i up to here have no round yet
    has_match = False  # whether one of those rows matches
    for i in range(len(order) - 1, -1, -1):
        has_match |= matching[i]
        is_users_first = i == 0 or users[i - 1] != users[i]
        if has_match and (is_users_first or when[i - 1] != when[i]):
            count += 1
            for j in range(i, waiting_end):
                rounds[order[j]] = count
            waiting_end = i
            has_match = False
        if is_users_first:
            count = 0
            waiting_end = i
    return rounds


@kernel
def _first_of_runs(order: Array, users: Array, when: Array, matching: Array) -> Array:
    first = np.zeros(len(order), np.bool_)
    users = users[order]
    when = when[order]
    matching = matching[order]
    previous_time_matches = False
    this_time_matches = False
    for i in range(len(order)):
        if i == 0 or users[i] != users[i - 1]:
            previous_time_matches = False
            this_time_matches = False
        elif when[i] != when[i - 1]:
            previous_time_matches = this_time_matches
            this_time_matches = False
        this_time_matches |= matching[i]
        first[order[i]] = matching[i] and not previous_time_matches
    return first


@kernel
def _next_rows(order: Array, users: Array, when: Array) -> Array:
    following = np.full(len(order), -1, np.int32)
    users = users[order]
    when = when[order]
    later = -1
    for i in range(len(order) - 2, -1, -1):
        if users[i] != users[i + 1]:
            later = -1
        elif when[i] != when[i + 1]:
            later = order[i + 1]
        following[order[i]] = later
    return following
