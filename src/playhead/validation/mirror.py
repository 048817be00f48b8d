"""Chooses the clock and the validation that mirror a test file."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from playhead.base.arrays import Array
from playhead.base.settings import UNITS, as_list
from playhead.data.ids import spell_rows
from playhead.data.log import Log
from playhead.data.numbers import is_filled
from playhead.data.order import comes_in_runs
from playhead.data.reader import Reader
from playhead.data.settings import Data, Need
from playhead.data.tables import Table
from playhead.history.rounds import count_rounds, first_of_runs
from playhead.validation.shapes import (
    WORDS,
    Shape,
    drifts,
    has_copies,
    is_in_label_order,
    rows_per_user,
    shape_of,
)

LIVE_CUT = {"kind": "cut", "share": 0.2, "live": True}
BLOCKS_PER_PERIOD = 4
FEWEST_USERS_IN_RUNS = 10
"""With fewer users, rows that come one user after another say nothing of the task."""
FEWEST_ROWS_OF_A_KIND = 30
"""Fewer test rows than this may share a value by chance."""
MOST_VALUES_OF_A_KIND = 3
STRAYS = 0.002
"""Values rarer than this among the test rows do not count against their being of one kind."""


@dataclass(frozen=True)
class Mirror:
    """A clock and a validation, as a config would give them, and why they were chosen."""

    clock: dict[str, Any]
    validation: dict[str, Any]
    reason: str
    shape: Shape | None = None
    """How the test rows lie in relation to the log, if there is a test file."""

    def under(self, clock: str) -> Mirror:
        """Return this choice, adapted to another kind of clock."""
        validation = self.validation
        if clock == "order" and isinstance(validation.get("last"), str):
            validation = {"kind": "cut"}  # the order clock knows no durations
        return replace(self, clock={"kind": clock}, validation=validation)


def default_mirror(data: Data, clock: str | None = None) -> Mirror:
    """Choose without a test file, from the settings alone. `clock` is a kind that is fixed."""
    clock = clock or ("time" if data.time else "folds")
    if clock == "folds":
        reason = "Without a test file, rows are held out at random."
        return Mirror({"kind": clock}, {"kind": "random"}, reason)
    if clock == "peel":
        reason = "On the peel clock, each user's next event is the task."
        return Mirror({"kind": clock}, {"kind": "last_n", "n": 1}, reason)
    reason = (
        "The models train on the earlier rows, "
        "and are scored on the latest as a live service would be."
    )
    return Mirror({"kind": clock}, dict(LIVE_CUT), reason)


def mirror_log(log: Log, clock: str | None) -> Mirror:
    """Choose without a test file, looking at the rows if their order may stand for time."""
    if clock == "order":
        return _mirror_order(log)
    if clock or log.data.time:
        return default_mirror(log.data, clock)
    if drifts(log):
        return _mirror_order(log)
    reason = (
        "The log has no times, and does not drift along its rows, so rows are held out at random."
    )
    return replace(default_mirror(log.data), reason=reason)


def _mirror_order(log: Log) -> Mirror:
    """Choose for a log that goes by the order of its rows."""
    users = log.users.codes
    if np.count_nonzero(np.bincount(users)) >= FEWEST_USERS_IN_RUNS and comes_in_runs(users):
        validation = {"kind": "users", "share": 0.2, "live": True}
        reason = (
            "The file holds one user after another, "
            "so further rows are taken to be new users', to replay."
        )
    else:
        validation = dict(LIVE_CUT)
        reason = "The rows are in order, so further rows are taken to follow them."
    clock: dict[str, Any] = {"kind": "order"}
    if has_copies(log):
        clock["together"] = log.data.item
        reason += (
            " Some rows look like copies, so a user's rows with one item do not see each other."
        )
    return Mirror(clock, validation, reason)


def mirror_test(data: Data, train: Table, test: Table, has_delay: bool = False) -> Mirror:
    """Choose so that the validation rows relate to the rest as `test` does to `train`.

    `has_delay` says whether labels become known some time after their rows.
    """
    if not len(test):
        return default_mirror(data)
    narrow_columns = {
        name: values
        for name, values in _narrow_columns(data, train, test).items()
        if not Reader(data, []).is_outcome(name)
    }
    reader = Reader.open(data, [Need(name, "id") for name in narrow_columns])
    log = reader.training_log(train)
    test_rows = reader.later_log(test, log)
    shape = shape_of(log, test_rows)
    if has_delay and shape == "next" and np.median(test_rows.when) > log.when.max():
        shape = "period"  # even with one row for each user: only a cut can wait for labels
    if shape == "random":
        return _mirror_random_sample(log, test_rows)
    if shape == "new users":
        has_labels = test.find(data.target) is not None and is_filled(test, data.target)
        return _mirror_new_users(log, has_labels)
    if shape == "period":
        return _mirror_period(log, test_rows)
    return _mirror_next_events(log, test_rows, narrow_columns)


def _for_shape(
    shape: Shape, clock: dict[str, Any], validation: dict[str, Any], remark: str = ""
) -> Mirror:
    return Mirror(clock, validation, f"The test rows are {WORDS[shape]}.{remark}", shape)


def _mirror_random_sample(log: Log, test_rows: Log) -> Mirror:
    share = round(min(0.2, max(0.1, len(test_rows) / len(log))), 2)
    return _for_shape("random", {"kind": "folds"}, {"kind": "random", "share": share})


def _mirror_new_users(log: Log, has_labels: bool) -> Mirror:
    """Hold out users. If the test rows have labels and an order, they are to be replayed."""
    if log.data.time:
        clock = "time"
    elif is_in_label_order(log):
        clock = "folds"
    else:
        clock = "order"
    validation = {"kind": "users", "share": 0.2, "live": has_labels and clock != "folds"}
    return _for_shape("new users", {"kind": clock}, validation)


def _mirror_period(log: Log, test_rows: Log) -> Mirror:
    """Cut off as long a period as the test rows span, but at most a third of the log.

    The clock refreshes history in blocks of a quarter of that.
    """
    if not log.data.time:
        block_rows = max(1, min(len(test_rows), len(log) // 3) // BLOCKS_PER_PERIOD)
        clock = {"kind": "order", "refresh": block_rows}
        return _for_shape("period", clock, {"kind": "cut", "last": block_rows * BLOCKS_PER_PERIOD})
    # Quantiles stand for the two ends, so that a few stray times do not count.
    test_span = np.quantile(test_rows.when, 0.999) - np.quantile(log.when, 0.999)
    last_third = log.when.max() - np.quantile(log.when, 2 / 3)
    period = min(test_span, last_third)

    # A block is a whole number of the largest unit that fits, and the cut a whole number of blocks.
    length = max(1.0, period / BLOCKS_PER_PERIOD)
    unit = next(unit for unit in ("d", "h", "m", "s", "ms", "us", "ns") if UNITS[unit] <= length)
    units_per_block = math.floor(length / UNITS[unit])
    blocks = max(1, round(period / units_per_block / UNITS[unit]))
    clock = {"kind": "time", "refresh": f"{units_per_block}{unit}"}
    return _for_shape("period", clock, {"kind": "cut", "last": f"{units_per_block * blocks}{unit}"})


def _mirror_next_events(log: Log, test_rows: Log, narrow_columns: dict[str, list[Any]]) -> Mirror:
    """Hold out each user's last rows, of the test rows' kind if those are all of one."""
    count = rows_per_user(test_rows)
    validation = {"kind": "last_n", "n": count}
    if count > 1:
        validation["live"] = False

    where = _distinguishing_filter(log, narrow_columns)
    if where:
        starts_runs = _test_rows_start_runs(log, test_rows, where)
        conditions = ", ".join(f"{name} in {values}" for name, values in where.items())
        ending = ", and start a run of such rows." if starts_runs else "."
        clock = {"kind": "peel", "where": where, "first": starts_runs}
        return _for_shape("next", clock, validation, f" All have {conditions}{ending}")
    if log.data.time and np.median(test_rows.when) >= log.when.max():
        return _for_shape("next", {"kind": "time"}, validation)
    remark = " They lie within the log, as in a contest. For a live service, choose the time clock."
    return _for_shape("next", {"kind": "peel"}, validation, remark)


def _narrow_columns(data: Data, train: Table, test: Table) -> dict[str, list[Any]]:
    """Return the columns in which the test rows have only a few values, with those values."""
    if len(test) < FEWEST_ROWS_OF_A_KIND:
        return {}
    roles = {*data.user, data.item, data.time, data.target, data.id, *data.outcomes}
    found = {}
    for name in test.arrow.column_names:
        if name in roles or name not in train.arrow.column_names:
            continue
        codes, spellings = spell_rows([test.cells(name).values])
        is_usual = np.bincount(codes) >= STRAYS * len(test)
        values = pc.unique(spellings.filter(is_usual)).to_pylist()
        has_few_strays = is_usual[codes].mean() > 1 - 3 * STRAYS
        if len(values) <= MOST_VALUES_OF_A_KIND and None not in values and has_few_strays:
            found[name] = [_as_setting(value) for value in sorted(values)]
    return found


def _as_setting(text: str) -> int | str:
    """Return a whole number as one, unless that would change its spelling, as with "007"."""
    return int(text) if text.isdecimal() and str(int(text)) == text else text


def _is_in_last_round(log: Log) -> Array:
    return count_rounds(log.users.codes, log.when, np.ones(len(log), bool)) == 1


def _distinguishing_filter(log: Log, narrow_columns: dict[str, list[Any]]) -> dict[str, Any]:
    """Return a `where` on the column that most sets the test rows apart from users' last rows.

    It is empty if no column does.
    """
    is_last = _is_in_last_round(log)
    shares = {
        name: log.matches({name: tuple(values)})[is_last].mean()
        for name, values in narrow_columns.items()
    }
    # A filter must leave rows to validate on, and one that most rows pass explains nothing.
    candidates = [name for name, share in shares.items() if 0.01 < share < 0.8]
    if not candidates:
        return {}
    best = min(candidates, key=lambda name: (len(narrow_columns[name]), shares[name]))
    values = narrow_columns[best]
    return {best: values[0] if len(values) == 1 else values}


def _test_rows_start_runs(log: Log, test_rows: Log, where: dict[str, Any]) -> bool:
    """Return whether test rows follow a row of their kind far less often than is usual."""
    users = log.users.codes
    matches = log.matches({name: tuple(as_list(values)) for name, values in where.items()})
    usual_share = 1 - first_of_runs(users, log.when, matches).sum() / matches.sum()
    precedes_a_test_row = _is_in_last_round(log) & np.isin(users, test_rows.users.codes)
    return bool(usual_share > 0.2 and matches[precedes_a_test_row].mean() < usual_share / 2)
