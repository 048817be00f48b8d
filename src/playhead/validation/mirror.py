"""Chooses the clock and the validation that mirror a test file."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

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
FEWEST_ROWS_OF_A_KIND = 30
STRAYS = 0.002
"""Values rarer than this among the test rows do not count against their being of one kind."""


@dataclass(frozen=True)
class Mirror:
    clock: dict[str, Any]
    validation: dict[str, Any]
    reason: str
    shape: Shape | None = None

    def under(self, clock: str) -> "Mirror":
        """For another kind of clock than the one that it chose."""
        is_timed = clock == "order" and isinstance(self.validation.get("last"), str)
        return replace(
            self, clock={"kind": clock}, validation={"kind": "cut"} if is_timed else self.validation
        )


def default_mirror(data: Data, clock: str | None = None) -> Mirror:
    """For want of a test file."""
    clock = clock or ("time" if data.time else "folds")
    if clock == "folds":
        return Mirror(
            {"kind": clock}, {"kind": "random"}, "Without a test file, rows are held out at random."
        )
    if clock == "peel":
        reason = "On the peel clock, each user's next event is the task."
        return Mirror({"kind": clock}, {"kind": "last_n", "n": 1}, reason)
    reason = "The models train on the earlier rows, and are scored on the latest as a live service would be."
    return Mirror({"kind": clock}, dict(LIVE_CUT), reason)


def mirror_log(log: Log, clock: str | None) -> Mirror:
    """As `default_mirror`, after a look at a log that has no times, or is to go by its order."""
    if clock != "order" and (clock or log.data.time):
        return default_mirror(log.data, clock)
    if not clock and not drifts(log):
        reason = "The log has no times, and does not drift along its rows, so rows are held out at random."
        return replace(default_mirror(log.data), reason=reason)
    order: dict[str, Any] = {"kind": "order"}
    copies = ""
    if has_copies(log):
        order["together"] = log.data.item
        copies = (
            " Some rows look like copies, so a user's rows with one item do not see each other."
        )
    if np.count_nonzero(np.bincount(log.users.codes)) >= 10 and comes_in_runs(log.users.codes):
        reason = "The file holds one user after another, so further rows are taken to be new users', to replay."
        return Mirror(order, {"kind": "users", "share": 0.2, "live": True}, reason + copies)
    return Mirror(
        order,
        dict(LIVE_CUT),
        "The rows are in order, so further rows are taken to follow them." + copies,
    )


def mirror_test(data: Data, train: Table, test: Table, has_delay: bool = False) -> Mirror:
    """Where labels come with a delay, even one row for each user is a later period: only a cut can wait for labels."""
    if not len(test):
        return default_mirror(data)
    kinds = {
        name: values
        for name, values in _narrow_columns(data, train, test).items()
        if not Reader(data, []).is_outcome(name)
    }
    reader = Reader.open(data, [Need(name, "id") for name in kinds])
    log = reader.training_log(train)
    rows = reader.later_log(test, log)
    shape = shape_of(log, rows)
    if has_delay and shape == "next" and np.median(rows.when) > log.when.max():
        shape = "period"
    reason = f"The test rows are {WORDS[shape]}."
    share = round(min(0.2, max(0.1, len(rows) / len(log))), 2)
    ordered = {"kind": "time" if data.time else "folds" if is_in_label_order(log) else "order"}
    if shape == "random":
        return Mirror({"kind": "folds"}, {"kind": "random", "share": share}, reason, shape)
    if shape == "new users":
        live = (
            test.find(data.target) is not None
            and is_filled(test, data.target)
            and ordered["kind"] != "folds"
        )
        return Mirror(ordered, {"kind": "users", "share": 0.2, "live": live}, reason, shape)
    if shape == "period":
        return Mirror(*_blocks(log, rows), reason, shape)
    n = rows_per_user(rows)
    validation = {"kind": "last_n", "n": n} | ({"live": False} if n > 1 else {})
    where = _kind(log, kinds)
    if not where:
        if data.time and np.median(rows.when) >= log.when.max():
            return Mirror({"kind": "time"}, validation, reason, shape)
        reason += (
            " They lie within the log, as in a contest. For a live service, choose the time clock."
        )
        return Mirror({"kind": "peel"}, validation, reason, shape)
    first = _start_runs(log, rows, where)
    reason += f" All have {', '.join(f'{c} in {v}' for c, v in where.items())}" + (
        ", and start a run of such rows." if first else "."
    )
    return Mirror({"kind": "peel", "where": where, "first": first}, validation, reason, shape)


def _blocks(log: Log, rows: Log) -> tuple[dict[str, Any], dict[str, Any]]:
    """Blocks of a quarter of the period, and a cut as long as the period, or a third of the log if that is less."""
    if not log.data.time:
        block = max(1, min(len(rows), len(log) // 3) // BLOCKS_PER_PERIOD)
        return {"kind": "order", "refresh": block}, {
            "kind": "cut",
            "last": block * BLOCKS_PER_PERIOD,
        }
    end = log.when.max()
    period = min(
        np.quantile(rows.when, 0.999) - np.quantile(log.when, 0.999),
        end - np.quantile(log.when, 2 / 3),
    )
    length = max(1.0, period / BLOCKS_PER_PERIOD)
    unit = next(unit for unit in ("d", "h", "m", "s", "ms", "us", "ns") if UNITS[unit] <= length)
    count = math.floor(length / UNITS[unit])
    blocks = max(1, round(period / count / UNITS[unit]))
    return {"kind": "time", "refresh": f"{count}{unit}"}, {
        "kind": "cut",
        "last": f"{count * blocks}{unit}",
    }


def _narrow_columns(data: Data, train: Table, test: Table) -> dict[str, list[Any]]:
    """The columns in which the test rows have only a few values, with those values."""
    roles = {*data.user, data.item, data.time, data.target, data.id, *data.outcomes}
    found = {}
    for name in test.arrow.column_names if len(test) >= FEWEST_ROWS_OF_A_KIND else ():
        if name not in roles and name in train.arrow.column_names:
            places, labels = spell_rows([test.cells(name).values])
            usual = np.bincount(places) >= STRAYS * len(test)
            values = pc.unique(labels.filter(usual)).to_pylist()
            if len(values) <= 3 and None not in values and usual[places].mean() > 1 - 3 * STRAYS:
                found[name] = [
                    int(value) if value.isdecimal() and str(int(value)) == value else value
                    for value in sorted(values)
                ]
    return found


def _kind(log: Log, columns: dict[str, list[Any]]) -> dict[str, Any]:
    """The one column that most sets the test rows apart from the users' last rows, if any does."""
    last = count_rounds(log.users.codes, log.when, np.ones(len(log), bool)) == 1
    shares = {
        name: log.matches({name: tuple(values)})[last].mean() for name, values in columns.items()
    }
    narrow = [name for name, share in shares.items() if 0.01 < share < 0.8]
    if not narrow:
        return {}
    name = min(narrow, key=lambda name: (len(columns[name]), shares[name]))
    return {name: columns[name][0] if len(columns[name]) == 1 else columns[name]}


def _start_runs(log: Log, rows: Log, where: dict[str, Any]) -> bool:
    """Whether a test row follows a row of its own kind far less often than such rows do in the log."""
    users = log.users.codes
    matching = log.matches({name: tuple(as_list(values)) for name, values in where.items()})
    usually = 1 - first_of_runs(users, log.when, matching).sum() / matching.sum()
    last = (count_rounds(users, log.when, np.ones(len(log), bool)) == 1) & np.isin(
        users, rows.users.codes
    )
    return bool(usually > 0.2 and matching[last].mean() < usually / 2)
