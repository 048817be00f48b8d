"""Collaborative filtering along the sweep: what like-minded users made of the item."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.errors import InputError
from playhead.data.ids import Ids
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, View
from playhead.features.generator import GENERATORS, Generator, Part
from playhead.history.clocks import Clock

OUTPUTS = ("by_items", "by_taste", "overlap", "after_last", "after_recent")
BY_ITEMS, BY_TASTE, OVERLAP, AFTER_LAST, AFTER_RECENT = range(len(OUTPUTS))
SHRINKAGE = 10
"""A correlation over n shared items counts for n / (n + SHRINKAGE) of itself."""
LEAST_WEIGHT = 0.1
"""It is added to a weighted mean's divisor, so that a few remote neighbours say little."""
RECENT_DECAY = 0.8
"""In `after_recent`, each of the user's items weighs this much of the one after it."""


class Rings(NamedTuple):
    """For each user its last items, or for each item its last users. The oldest is overwritten."""

    counts: Array
    """How many each has had in all."""
    members: Array
    values: Array


class Likeness(NamedTuple):
    """How like the user a neighbour is."""

    cosine: float
    correlation: float
    recent_share: float
    other_mean: float
    """The neighbour's mean value."""


@GENERATORS.register
class Neighbours(Generator):
    """What the item's last `users` other users made of it, each weighted by how like this user they
    are over the last `items` items of both.

    A neighbour's value counts as its difference from their own mean. `by_items` weighs it by the
    squared cosine of the two sets of items, and `by_taste` by the correlation of their values on
    the shared ones. `overlap` is the mean cosine. `after_last` is the share of the neighbours who
    took the user's last item too, and `after_recent` the same for the last few.
    """

    kind: str = "neighbours"
    of: str | None = None
    """The target by default. Or an outcome, or a value that a generator provides."""
    users: int = Field(32, ge=1, le=1000)
    items: int = Field(128, ge=1, le=10_000)

    example: ClassVar[dict[str, object]] = {"users": 5, "items": 8}

    @property
    @override
    def reads_target(self) -> bool:
        return not self.of

    @override
    def check(self, data: Data, clock: Clock) -> None:
        if not (data.has_users and data.item):
            raise InputError("needs data.user and data.item.")

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        if self.of and self.of != data.target:
            yield Need(self.of, "number", "of", own_row=False)

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        names = [f"{self.label}.{output}" for output in OUTPUTS]
        yield Part(names, self._fill, uses=(self.of,) if self.of else ())

    def _fill(self, view: View, _: Ids, out: Array) -> None:
        data = view.log.data
        users = view.context.ids(data.user_column)
        items = view.context.ids(str(data.item))
        stream = view.stream(self.of)
        by_user = _rings(view, users, self.items, "of users", reads_all=True)
        by_item = _rings(view, items, self.users, "of items", reads_all=False)
        _neighbours(stream.steps, users.codes, items.codes, stream.values, by_user, by_item, out)


def _rings(view: View, ids: Ids, length: int, name: str, reads_all: bool) -> Rings:
    def state(field: str, width: int, dtype: type) -> Array:
        if reads_all:
            view.load_whole(ids, f"{field} {name}")
        return view.state(ids, *[0] * width, dtype=dtype, name=f"{field} {name}")

    return Rings(
        counts=state("counts", 1, np.int64).reshape(-1),
        members=state("members", length, np.int32),
        values=state("values", length, np.float32),
    )


@kernel
def _neighbours(
    steps: Array,
    users: Array,
    items: Array,
    values: Array,
    by_user: Rings,
    by_item: Rings,
    out: Array,
) -> None:
    # For each item of the user who is read: how far back they took it, from 1 on. Otherwise 0.
    backs = np.zeros(len(by_item.counts), np.int32)
    read = 0
    for step in steps:
        row = max(step, ~step)
        user = users[row]
        item = items[row]
        if step < 0:
            _read(user, item, by_user, by_item, backs, out[:, read])
            read += 1
        elif user and item:  # a blank is nobody's neighbour
            _push(by_user, user, item, values[row])
            _push(by_item, item, user, values[row])


@kernel
def _push(rings: Rings, owner: int, member: int, value: float) -> None:
    place = rings.counts[owner] % rings.members.shape[1]
    rings.members[owner, place] = member
    rings.values[owner, place] = value
    rings.counts[owner] += 1


@kernel
def _size(rings: Rings, owner: int) -> int:
    return min(rings.counts[owner], rings.members.shape[1])


@kernel
def _place(rings: Rings, owner: int, back: int) -> int:
    """Return the place of the member that came so many before the latest."""
    return (rings.counts[owner] - 1 - back) % rings.members.shape[1]


@kernel
def _mean(rings: Rings, owner: int) -> float:
    return rings.values[owner, : _size(rings, owner)].mean()


@kernel
def _read(user: int, item: int, by_user: Rings, by_item: Rings, backs: Array, out: Array) -> None:
    out[:] = np.nan
    size = _size(by_user, user)
    if not size:
        return
    for back in range(size - 1, -1, -1):  # of an item that is there twice, the latest stands
        backs[by_user.members[user, _place(by_user, user, back)]] = back + 1
    own_mean = _mean(by_user, user)
    is_counted = np.empty(size, np.bool_)

    neighbours = 0
    item_total = item_weight = taste_total = taste_weight = 0.0
    overlap = after_last = after_recent = 0.0
    for k in range(_size(by_item, item)):
        other = by_item.members[item, k]
        if other == user:
            continue
        likeness = _compare(user, own_mean, other, by_user, backs, is_counted)
        deviation = by_item.values[item, k] - likeness.other_mean
        neighbours += 1
        item_total += likeness.cosine**2 * deviation
        item_weight += likeness.cosine**2
        taste_total += likeness.correlation * deviation
        taste_weight += abs(likeness.correlation)
        overlap += likeness.cosine
        after_last += is_counted[0]
        after_recent += likeness.recent_share

    backs[by_user.members[user, :size]] = 0
    if neighbours:
        out[BY_ITEMS] = item_total / (item_weight + LEAST_WEIGHT**2)
        out[BY_TASTE] = taste_total / (taste_weight + LEAST_WEIGHT)
        out[OVERLAP] = overlap / neighbours
        out[AFTER_LAST] = after_last / neighbours
        out[AFTER_RECENT] = after_recent / neighbours


@kernel
def _compare(
    user: int, own_mean: float, other: int, by_user: Rings, backs: Array, is_counted: Array
) -> Likeness:
    """Compare two users. `is_counted` gets the user's items that both have, the latest first."""
    is_counted[:] = False
    other_size = _size(by_user, other)
    other_mean = _mean(by_user, other)
    shared = 0
    products = own_squares = other_squares = recent_share = 0.0
    place = _place(by_user, other, 0) + 1
    for _ in range(other_size):
        place = place - 1 if place else other_size - 1
        back = backs[by_user.members[other, place]] - 1
        if back < 0 or is_counted[back]:
            continue
        is_counted[back] = True
        own_deviation = by_user.values[user, _place(by_user, user, back)] - own_mean
        other_deviation = by_user.values[other, place] - other_mean
        shared += 1
        products += own_deviation * other_deviation
        own_squares += own_deviation**2
        other_squares += other_deviation**2
        recent_share += (1 - RECENT_DECAY) * RECENT_DECAY**back
    cosine = shared / np.sqrt(len(is_counted) * other_size)
    correlation = products / np.sqrt(own_squares * other_squares + 1e-12)
    return Likeness(cosine, correlation * shared / (shared + SHRINKAGE), recent_share, other_mean)
