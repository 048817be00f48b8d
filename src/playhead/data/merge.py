"""New rows against a history: which are new, which were sent before, and which bring a late label."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, rows_where
from playhead.base.errors import InputError
from playhead.data.log import Log, numbered


@dataclass(frozen=True)
class Merged:
    log: Log
    """The history's rows in their places, then the new ones."""
    filled: Array
    """The history's rows whose label or outcomes changed."""


def merge(history: Log, rows: Log, source: str, by_content: bool) -> Merged:
    """A row is known by its id or else, `by_content`, by having the time and all other values of a row of the history.

    `rows` may hold ids and answers alone. Each must then be known.
    """
    is_whole, known = rows.has_events, np.full(len(rows), -1)
    ids = rows.arrays.get("row", np.zeros(len(rows), np.uint64))
    if ids.any():
        near = rows_where(np.isin(history.arrays["row"], ids[ids > 0]))
        places = np.concatenate([near, len(history) + np.arange(len(rows))])
        first = _first_places(np.concatenate([history.arrays["row"][near], ids]))[len(near) :]
        known = np.where((ids > 0) & (places[first] < places[len(near) :]), places[first], -1)
    if not is_whole and ((known < 0) | (known >= len(history))).any():
        row = int(((known < 0) | (known >= len(history))).argmax())
        raise InputError(f"{source}, row {row + 1}: no row of the history has its id. Send the whole event first.")
    if is_whole and by_content and len(rows) and len(near := rows_where(history.when >= rows.when.min())):
        old, new = (numbered(log.own_values(), np.zeros(len(log), np.uint64)) for log in (history.take(near), rows))
        twins = pd.Index(old).get_indexer(new)
        is_anonymous = (ids == 0) | (history.arrays["row"][near][twins] == 0 if ids.any() else True)
        known = np.where((known < 0) & (twins >= 0) & is_anonymous, near[twins], known)
    if not is_whole and (clash := np.abs(history.target[known] - rows.target) > 0).any():
        problem = "the row with its id has another label already. To change that, send the whole event again"
        raise InputError(f"{source}, row {clash.argmax() + 1}: {problem}.")
    log = history.followed_by(rows) if is_whole else replace(history, arrays=dict(history.arrays))
    again = rows_where(known >= 0)
    for name in log.event_arrays if is_whole else ():
        if (differs := log.arrays[name][known[again]] != rows.arrays[name][again]).any():
            problem = f"its id belongs to an earlier row with another {name.removeprefix('id:')}"
            raise InputError(f"{source}, row {again[differs.argmax()] + 1}: {problem}. Give each event its own id.")
    changed = np.zeros(len(log), bool)
    for name in log.answer_arrays if len(again) else ():
        values, filled = rows.arrays[name][again], log.arrays[name].copy()
        filled[known[again][~np.isnan(values)]] = values[~np.isnan(values)]
        changed |= ~np.isnan(filled) & (filled != log.arrays[name])
        log.arrays[name] = filled
    if is_whole and len(again):
        log = log.take(np.concatenate([np.arange(len(history)), len(history) + np.flatnonzero(known < 0)]))
    return Merged(log, rows_where(changed[: len(history)]))


def _first_places(values: Array) -> Array:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]
