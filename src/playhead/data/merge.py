"""New rows against a history: which are new, which were sent before, and which bring a late label.

Each row is judged against the history and the rows above it alike, so the way that rows are batched does not matter.
"""

from dataclasses import dataclass, replace

import numpy as np

from playhead.base.arrays import Array, chance_of_differing, kernel, rows_where
from playhead.base.errors import InputError
from playhead.base.settings import UNITS
from playhead.base.sorting import sort_rows
from playhead.data.log import Log

SAMPLED_TIMES = 10_000
LATEST_ROWS = 50_000
MOST_ALIKE = 0.005
FEWEST_CONFLICTS = 3
FEWEST_ROWS_OF_A_BATCH = 10


@dataclass(frozen=True)
class Merged:
    log: Log
    """The history's rows in their places, then the new ones."""
    places: Array
    """Where each of the given rows is in `log`."""
    is_new: Array
    """Which of the given rows were added. The others repeat a row of the history, or one above them."""
    filled: Array
    """The history's rows that got a label, an outcome or an id."""


def has_fine_times(log: Log) -> bool:
    """Whether its times are fine enough that two rows with equal contents must be one event.

    Dates are not: they have one time of day, or two where local midnight moves with summer time. Nor are hours in a
    busy log, whose separate events often look alike.
    """
    if not log.data.time:
        return False
    sample = log.when[:: len(log) // SAMPLED_TIMES + 1]
    if len(np.unique(sample % UNITS["d"])) <= 2:
        return False
    start = np.quantile(sample, max(0, 1 - LATEST_ROWS / len(log)), method="lower")
    return (
        _share_alike_by_chance(log.take(rows_where((log.when >= start) & log.is_labelled)))
        <= MOST_ALIKE
    )


def _share_alike_by_chance(rows: Log) -> float:
    """How many rows equal another without being its retry, estimated from those among them with another label."""
    contents = rows.known_hashes()
    order = sort_rows(contents)
    conflicts = np.count_nonzero(
        (np.diff(contents[order]) == 0) & (np.diff(rows.target[order]) != 0)
    )
    if conflicts < FEWEST_CONFLICTS:
        return 0.0
    chance_of_another_label = chance_of_differing(np.unique(rows.target, return_counts=True)[1])
    return float(conflicts / chance_of_another_label / len(rows))


def as_stretch_of(history: Log, rows: Log) -> Merged | None:
    """If the history holds all of `rows`, one after another, as it does after observing them."""
    sought = rows.known_hashes()
    if len(rows) > len(history) or len(np.unique(sought)) < FEWEST_ROWS_OF_A_BATCH:
        return None
    held = history.known_hashes()
    starts = rows_where(held[: len(history) - len(rows) + 1] == sought[0])
    for offset in np.linspace(0, len(rows) - 1, 100).astype(int):
        starts = starts[held[starts + offset] == sought[offset]]
    for start in starts:
        places = start + np.arange(len(rows))
        if (held[places] == sought).all() and not (
            np.abs(history.target[places] - rows.target) > 0
        ).any():
            log = history.followed_by(rows.take(places[:0]))
            is_changed = _fill(log, rows, places)
            return Merged(log, places, np.zeros(len(rows), bool), rows_where(is_changed))
    return None


def merge(history: Log, rows: Log, source: str, by_content: bool) -> Merged:
    """A row is known by its id or else, `by_content`, by having the known values of an earlier row and no other label.

    `rows` may hold ids and answers alone. Each must then be known.
    """
    size = len(history)
    originals = originals_by_id(history, rows)
    if not rows.has_events:
        _require_known(history, rows, originals, source)
        log = replace(history, arrays=dict(history.arrays))
    else:
        log = history.followed_by(rows)
        _require_same_events(log, originals, source)
        if by_content and len(rows):
            originals = _originals_by_content(log, originals)
    is_new = originals == size + np.arange(len(rows))
    repeats = rows_where(~is_new)
    if not len(repeats):
        return Merged(log, originals, is_new, repeats)
    is_changed = _fill(log, rows.take(repeats), originals[repeats])
    kept = np.concatenate([np.arange(size), originals[is_new]])
    return Merged(
        log.take(kept), np.searchsorted(kept, originals), is_new, rows_where(is_changed[:size])
    )


def originals_by_id(history: Log, rows: Log) -> Array:
    """For each of `rows`, the first row with its id, which may be itself. Rows are numbered on from the history's."""
    own = len(history) + np.arange(len(rows))
    ids = rows.row_ids
    if not ids.any():
        return own
    near = rows_where(np.isin(history.row_ids, ids[ids > 0]))
    _, first, groups = np.unique(
        np.concatenate([history.row_ids[near], ids]), return_index=True, return_inverse=True
    )
    originals = np.concatenate([near, own])[first[groups[len(near) :]]]
    return np.where(ids > 0, originals, own)


def without_reused_ids(history: Log, rows: Log) -> Log:
    """The rows, with no id where it belongs to another event, as when each file numbers its rows from 1."""
    if not rows.row_ids.any():
        return rows
    originals = history.followed_by(rows).take(originals_by_id(history, rows))
    is_same = originals.event_hashes() == rows.event_hashes()
    return replace(rows, arrays=rows.arrays | {"row": rows.row_ids * is_same})


def _require_known(history: Log, answers: Log, originals: Array, source: str) -> None:
    is_unknown = originals >= len(history)
    if is_unknown.any():
        problem = "no row of the history has its id. Send the whole event first"
        raise InputError(f"{source}, row {is_unknown.argmax() + 1}: {problem}.")
    clashes = np.abs(history.target[originals] - answers.target) > 0
    if clashes.any():
        problem = "the row with its id has another label already. To change that, send the whole event again"
        raise InputError(f"{source}, row {clashes.argmax() + 1}: {problem}.")


def _require_same_events(log: Log, originals: Array, source: str) -> None:
    """`log` ends with the given rows."""
    for name in log.event_arrays:
        values = log.arrays[name]
        differs = values[originals] != values[len(log) - len(originals) :]
        if differs.any():
            problem = f"its id belongs to an earlier row with another {name.removeprefix('id:')}"
            raise InputError(
                f"{source}, row {differs.argmax() + 1}: {problem}. Give each event its own id."
            )


def _originals_by_content(log: Log, originals: Array) -> Array:
    """`originals`, with the rows that no id matched now matched by content. `log` ends with the given rows."""
    size = len(log) - len(originals)
    own = size + np.arange(len(originals))
    near = rows_where(log.when[:size] >= log.when[size:].min())
    numbers = np.concatenate([near, own[originals == own]])
    candidates = log.take(numbers)
    contents = candidates.known_hashes()
    answers = np.column_stack([candidates.arrays[name] for name in log.answer_arrays]).astype(
        np.float64
    )
    matches = _match(sort_rows(contents), contents, answers, candidates.row_ids.copy(), len(near))
    moved = np.arange(len(log))
    moved[numbers] = numbers[matches]
    return moved[originals]


@kernel
def _match(order: Array, contents: Array, answers: Array, ids: Array, first_given: int) -> Array:
    """Each row's first earlier row with equal contents that no id or answer contradicts, or else itself.

    `order` brings equal contents together. A matched row lends its id and answers to its original.
    """
    matches = np.arange(len(order))
    start = 0
    for end, row in enumerate(order):
        if contents[row] != contents[order[start]]:
            start = end
        if row < first_given:
            continue
        for earlier in order[start:end]:
            agrees = matches[earlier] == earlier and not (ids[row] and ids[earlier])
            for column in range(answers.shape[1]):
                agrees = (
                    agrees and not abs(answers[row, column] - answers[earlier, column]) > 0
                )  # a blank agrees
            if agrees:
                matches[row] = earlier
                ids[earlier] |= ids[row]
                for column in range(answers.shape[1]):
                    if not np.isnan(answers[row, column]):
                        answers[earlier, column] = answers[row, column]
                break
    return matches


def _fill(log: Log, repeats: Log, originals: Array) -> Array:
    """Give the originals whatever answers and ids their repeats have. Returns which rows of `log` changed."""
    is_given = {name: ~np.isnan(repeats.arrays[name]) for name in log.answer_arrays}
    if log.data.id:
        is_given |= dict.fromkeys(["row", "serial"], repeats.row_ids > 0)
    is_changed = np.zeros(len(log), bool)
    for name, given in is_given.items():
        places = originals[given]
        values = log.arrays[name].copy()
        values[places] = repeats.arrays[name][given]
        is_changed[places] |= values[places] != log.arrays[name][places]
        log.arrays[name] = values
    return is_changed
