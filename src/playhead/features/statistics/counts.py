"""How often a key has been seen."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, override

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import CACHED_BYTES, prefetch_key
from playhead.base.settings import Duration
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data
from playhead.features.context import FeatureContext, Stream, View
from playhead.features.generator import (
    GENERATORS,
    Filtered,
    Part,
    Statistic,
    feature_name,
    require_order,
)
from playhead.features.state import Key
from playhead.features.statistics.trailing import trailing
from playhead.history.clocks import Clock

COUNT = np.dtype([("count", np.int32)])
USER_COUNTS = np.dtype([("rows", np.int32), ("distinct", np.int32)])
REPEATS = np.dtype(
    [
        ("count", np.int32),
        ("user_rows_then", np.int32),  # how many rows the user had, just after the key last came
    ]
)


@GENERATORS.register
class Count(Statistic):
    """The number of visible rows with this row's key, labelled or not. With `span`, those at most
    that long ago.
    """

    kind: str = "count"
    span: Duration | None = None

    @override
    def check(self, data: Data, clock: Clock) -> None:
        if self.span:
            self.require_gaps(data, clock)

    @override
    def minds_ties(self, log: Log) -> bool:
        return False

    @override
    def options(self) -> list[str]:
        return [f"last {self.span}"] if self.span else []

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        if self.span:
            zeros = Stream(view.events, np.zeros(len(view.log), np.float32))
            out[0] = trailing(view, zeros, ids, self.span).counts
        else:
            _count(view.events, ids.codes, view.records(ids, "counts", COUNT), out[0])


@kernel
def _count(steps: Array, keys: Array, state: Array, out: Array) -> None:
    """This loop is tuned by hand, as `means._mean` is. Time any change to it.

    - It does not branch on the kind of step, which ties make unpredictable. Every step writes a
      count, but only a read moves on in `out`, so what a fold wrote is overwritten. The last step
      is a read, so nothing is written past the end. Every step adds to the state: a read adds 0.
    - Its indexes are unsigned, since numba tests each signed one for being negative.
    """
    read = np.uint64(0)
    is_large = state.nbytes > CACHED_BYTES
    for i in range(len(steps)):
        if is_large:
            prefetch_key(state, keys, steps, i)
        step = steps[np.uint64(i)]
        row = np.uint32(step ^ (step >> 31))  # flips the bits of a negative step
        key = np.uint32(keys[row])
        count = state[key].count
        out[read] = count
        state[key].count = count + (step >= 0)
        read += np.uint64(step < 0)


@GENERATORS.register
class Repeats(Filtered):
    """A key within the user's history, say an artist.

    `share` is its part of the user's rows, `rows_since` how many rows the user has had since it
    last came, and `distinct` how many different values of the key the user has had.
    """

    kind: str = "repeats"

    splits_by_key: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"keys": ["item", "genre"]}

    @override
    def check(self, data: Data, clock: Clock) -> None:
        require_order(clock)

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        for key in self.all_keys():
            outputs = ("share", "rows_since", "distinct")
            names = [feature_name(output, key, *self.filter_options) for output in outputs]
            key_with_user = tuple(dict.fromkeys([*context.log.data.user, *key]))
            yield Part(names, partial(self._fill, key), key_with_user)

    def _fill(self, key: Key, view: View, ids: Ids, out: Array) -> None:
        users = view.context.ids(view.log.data.user_column)
        # The names have the key in them, since all keys share `users`, and two may share `ids`.
        by_user = view.records(users, f"user counts for {key}", USER_COUNTS)
        by_key = view.records(ids, f"repeats of {key}", REPEATS)
        _repeats(view.events, users.codes, ids.codes, by_user, by_key, *out)


@kernel
def _repeats(
    steps: Array,
    users: Array,
    keys: Array,
    by_user: Array,
    by_key: Array,
    shares: Array,
    rows_since: Array,
    distinct: Array,
) -> None:
    read = 0
    for i, step in enumerate(steps):
        prefetch_key(by_key, keys, steps, i)
        row = max(step, ~step)
        user = by_user[users[row]]
        repeats = by_key[keys[row]]
        if step >= 0:
            user.rows += 1
            user.distinct += 1 if repeats.count == 0 else 0
            repeats.count += 1
            repeats.user_rows_then = user.rows
        else:
            shares[read] = repeats.count / user.rows
            rows_since[read] = user.rows - repeats.user_rows_then if repeats.count else np.nan
            distinct[read] = user.distinct
            read += 1
