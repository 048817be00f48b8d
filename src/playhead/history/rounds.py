"""Each user's rows, counted back from the last."""

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.sorting import sort_rows


def count_rounds(users: Array, when: Array, matching: Array) -> Array:
    """Round 1 is a user's last matching row. Rows with equal times share a round.

    Any other row takes the round of its user's latest matching row at or before it, or 0 if there is none.
    """
    return _count_rounds(sort_rows(users, when), users, when, matching)


def first_of_runs(users: Array, when: Array, matching: Array) -> Array:
    """The matching rows that begin an unbroken run. Rows with equal times count as one, matching if any does."""
    return _first_of_runs(sort_rows(users, when), users, when, matching)


def next_rows(users: Array, when: Array, rows: Array) -> Array:
    """For each of `rows`, the place among them of its user's first later row, or -1."""
    users = users[rows]
    when = when[rows]
    return _next_rows(sort_rows(users, when), users, when)


@kernel
def _count_rounds(order: Array, users: Array, when: Array, matching: Array) -> Array:
    rounds = np.zeros(len(order), np.int32)
    users = users[order]
    when = when[order]
    matching = matching[order]
    count, waiting, found = 0, len(order), False  # rows from i up to `waiting` have no round yet
    for i in range(len(order) - 1, -1, -1):
        found |= matching[i]
        is_first = i == 0 or users[i - 1] != users[i]
        if found and (is_first or when[i - 1] != when[i]):
            count += 1
            for j in range(i, waiting):
                rounds[order[j]] = count
            waiting = i
            found = False
        if is_first:
            count = 0
            waiting = i
    return rounds


@kernel
def _first_of_runs(order: Array, users: Array, when: Array, matching: Array) -> Array:
    first = np.zeros(len(order), np.bool_)
    users = users[order]
    when = when[order]
    matching = matching[order]
    before = now = False
    for i in range(len(order)):
        if i == 0 or users[i] != users[i - 1]:
            before = now = False
        elif when[i] != when[i - 1]:
            before = now
            now = False
        now |= matching[i]
        first[order[i]] = matching[i] and not before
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
