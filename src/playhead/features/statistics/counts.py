"""How often a key has been seen."""

from collections.abc import Iterator
from typing import ClassVar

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
    Keyed,
    Part,
    Statistic,
    feature_name,
    require_order,
)
from playhead.features.statistics.trailing import trailing
from playhead.history.clocks import Clock


@GENERATORS.register
class Count(Statistic):
    """The number of visible rows with this row's key, labelled or not. With `span`, those at most that long ago."""

    kind: str = "count"
    span: Duration | None = None

    def check(self, data: Data, clock: Clock) -> None:
        if self.span:
            self.require_gaps(data, clock)

    def minds_ties(self, log: Log) -> bool:
        return False

    def options(self) -> list[str]:
        return [f"last {self.span}"] if self.span else []

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        if self.span:
            out[0] = trailing(
                view, Stream(view.events, np.zeros(len(view.log), np.float32)), ids, self.span
            )[0]
        else:
            _count(view.events, ids.codes, view.state(ids, 0, dtype=np.int32), out)


@kernel
def _count(steps: Array, keys: Array, state: Array, out: Array) -> None:
    # No branch on the kind of step, which ties make unpredictable, and no signed index, which needs a check.
    i = np.uint64(0)
    counts = state.reshape(-1)
    line = out.reshape(-1)
    is_large = state.nbytes > CACHED_BYTES
    for j in range(len(steps)):
        if is_large:
            prefetch_key(state, keys, steps, j)
        step = steps[np.uint64(j)]
        key = np.uint32(keys[np.uint32(step ^ step >> 31)])
        line[i] = count = counts[key]
        counts[key] = count + (step >= 0)
        i += np.uint64(step < 0)


@GENERATORS.register
class Repeats(Keyed):
    """A key within the user's history, say an artist.

    `share` is its part of the user's rows, `rows_since` how many rows the user has had since it last came, and
    `distinct` how many different values of the key the user has had.
    """

    kind: str = "repeats"

    splits_by_key: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"keys": ["item", "genre"]}

    def check(self, data: Data, clock: Clock) -> None:
        require_order(clock)

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        for key in self.all_keys():
            names = [feature_name(output, key) for output in ("share", "rows_since", "distinct")]
            yield Part(names, self._fill, tuple(dict.fromkeys([*context.log.data.user, *key])))

    def _fill(self, view: View, ids: Ids, out: Array) -> None:
        users = view.context.ids(view.log.data.user_column)
        by_user, by_key = (view.state(key, 0, 0, dtype=np.int32) for key in (users, ids))
        _repeats(view.events, users.codes, ids.codes, by_user, by_key, out)


@kernel
def _repeats(
    steps: Array, users: Array, keys: Array, by_user: Array, by_key: Array, out: Array
) -> None:
    i = 0
    for j, step in enumerate(steps):
        prefetch_key(by_key, keys, steps, j)
        row = max(step, ~step)
        user = users[row]
        key = keys[row]
        rows = by_user[user, 0]
        count = by_key[key, 0]
        rows_then = by_key[key, 1]
        if step >= 0:
            by_user[user, 0] = rows + 1
            by_user[user, 1] += count == 0
            by_key[key, 0] = count + 1
            by_key[key, 1] = rows + 1
        else:
            out[0, i] = count / rows
            out[1, i] = rows - rows_then if count else np.nan
            out[2, i] = by_user[user, 1]
            i += 1
