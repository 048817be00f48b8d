"""New rows against a history: which are new, which were sent before, and which bring a late label.

Each row is judged against the history and the rows above it alike, so the way that rows are batched
does not matter. A row's original is the first row that is the same event, which may be itself.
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
PROBED_ROWS = 100
"""So many rows of a batch are compared first, to rule out most places where it might lie."""


@dataclass(frozen=True)
class Merged:
    """A history with some given rows merged into it."""

    log: Log
    """The history's rows in their places, then the new ones."""
    places: Array
    """Where each of the given rows is in `log`."""
    is_new: Array
    """Marks the given rows that were added. The others repeat an earlier row."""
    filled: Array
    """The history's rows that got a label, an outcome or an id."""


def has_fine_times(log: Log) -> bool:
    """Return whether a log's times are so fine that two rows with equal contents are one event.

    Dates are not: they have one time of day, or two where local midnight moves with summer time.
    Nor are hours in a busy log, whose separate events often look alike.
    """
    if not log.data.time:
        return False
    stride = len(log) // SAMPLED_TIMES + 1
    sample = log.when[::stride]
    times_of_day = np.unique(sample % UNITS["d"])
    if len(times_of_day) <= 2:
        return False
    start = np.quantile(sample, max(0, 1 - LATEST_ROWS / len(log)), method="lower")
    latest = log.take(rows_where((log.when >= start) & log.is_labelled))
    return _share_alike_by_chance(latest) <= MOST_ALIKE


def _share_alike_by_chance(rows: Log) -> float:
    """Estimate the share of rows that equal another without being its retry.

    A retry has the same label, so equal rows with different labels are surely separate events.
    """
    contents = rows.own_hashes()
    order = sort_rows(contents)
    is_alike = np.diff(contents[order]) == 0
    has_other_label = np.diff(rows.target[order]) != 0
    conflicts = np.count_nonzero(is_alike & has_other_label)
    if conflicts < FEWEST_CONFLICTS:
        return 0.0
    _, label_counts = np.unique(rows.target, return_counts=True)
    return float(conflicts / chance_of_differing(label_counts) / len(rows))


def as_stretch_of(history: Log, rows: Log) -> Merged | None:
    """Merge `rows` if the history has them all, one after another, as after observing them."""
    sought = rows.own_hashes()
    if len(rows) > len(history) or len(np.unique(sought)) < FEWEST_ROWS_OF_A_BATCH:
        return None
    held = history.own_hashes()
    starts = rows_where(held[: len(history) - len(rows) + 1] == sought[0])
    for offset in np.linspace(0, len(rows) - 1, PROBED_ROWS).astype(int):
        starts = starts[held[starts + offset] == sought[offset]]
    for start in starts:
        places = start + np.arange(len(rows))
        if (held[places] != sought).any() or _conflict(history.target[places], rows.target).any():
            continue
        log = history.followed_by(rows.take(places[:0]))  # a copy, with the vocabularies of `rows`
        is_changed = _fill(log, rows, places)
        return Merged(log, places, np.zeros(len(rows), bool), rows_where(is_changed))
    return None


def _conflict(labels: Array, others: Array) -> Array:
    """Mark where two labels differ. A blank agrees with any label."""
    return np.abs(labels - others) > 0


def merge(history: Log, rows: Log, source: str, by_content: bool) -> Merged:
    """Add to a history the rows that it lacks, and fill in what the others bring.

    Args:
        history: The rows so far.
        rows: The rows to add. They may hold ids and answers alone, if the history has every id.
        source: What error messages call `rows`.
        by_content: Whether a row that no id matches is still a repeat if it has the known values of
            an earlier row, and no other label.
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
    places = np.searchsorted(kept, originals)
    return Merged(log.take(kept), places, is_new, rows_where(is_changed[:size]))


def originals_by_id(history: Log, rows: Log) -> Array:
    """Return, for each of `rows`, the first row with its id, which may be itself.

    The numbers of `rows` go on from those of the history.
    """
    own = len(history) + np.arange(len(rows))
    ids = rows.row_ids
    if not ids.any():
        return own
    in_history = rows_where(np.isin(history.row_ids, ids[ids > 0]))
    candidates = np.concatenate([in_history, own])
    candidate_ids = np.concatenate([history.row_ids[in_history], ids])
    _, first_of_group, groups = np.unique(candidate_ids, return_index=True, return_inverse=True)
    own_groups = groups[len(in_history) :]
    originals = candidates[first_of_group[own_groups]]
    return np.where(ids > 0, originals, own)


def without_reused_ids(history: Log, rows: Log) -> Log:
    """Return the rows without any id that belongs to another event.

    That happens when each file numbers its rows from 1.
    """
    if not rows.row_ids.any():
        return rows
    originals = history.followed_by(rows).take(originals_by_id(history, rows))
    is_same = originals.event_hashes() == rows.event_hashes()
    return replace(rows, arrays=rows.arrays | {"row": np.where(is_same, rows.row_ids, 0)})


def _require_known(history: Log, answers: Log, originals: Array, source: str) -> None:
    is_unknown = originals >= len(history)
    if is_unknown.any():
        problem = "no row of the history has its id. Send the whole event first"
        raise InputError(f"{source}, row {is_unknown.argmax() + 1}: {problem}.")
    clashes = _conflict(history.target[originals], answers.target)
    if clashes.any():
        problem = (
            "the row with its id has another label already. "
            "To change that, send the whole event again"
        )
        raise InputError(f"{source}, row {clashes.argmax() + 1}: {problem}.")


def _require_same_events(log: Log, originals: Array, source: str) -> None:
    """Raise InputError if a row is another event than its original. `log` ends with the rows."""
    for name in log.event_arrays:
        values = log.arrays[name]
        differs = values[originals] != values[len(log) - len(originals) :]
        if differs.any():
            problem = f"its id belongs to an earlier row with another {name.removeprefix('id:')}"
            raise InputError(
                f"{source}, row {differs.argmax() + 1}: {problem}. Give each event its own id."
            )


def _originals_by_content(log: Log, originals: Array) -> Array:
    """Return `originals`, with the rows that no id matched now matched by content.

    `log` ends with the given rows.
    """
    size = len(log) - len(originals)
    own = size + np.arange(len(originals))
    recent = rows_where(log.when[:size] >= log.when[size:].min())
    unmatched = own[originals == own]
    places = np.concatenate([recent, unmatched])
    candidates = log.take(places)
    contents = candidates.own_hashes()
    columns = [candidates.arrays[name] for name in log.answer_arrays]
    answers = np.column_stack(columns).astype(np.float64)
    matches = _match(sort_rows(contents), contents, answers, candidates.row_ids.copy(), len(recent))
    original_of = np.arange(len(log))
    original_of[places] = places[matches]
    return original_of[originals]


@kernel
def _match(order: Array, contents: Array, answers: Array, ids: Array, first_given: int) -> Array:
    """Return each row's first earlier row with equal contents that no id or answer contradicts.

    A row without one gets itself, as do the history's, which are those before `first_given`.
    `order` brings equal contents together. A matched row lends its id and answers to its original.
    """
    matches = np.arange(len(order))
    start = 0  # where the rows with the current contents begin
    for end, row in enumerate(order):
        if contents[row] != contents[order[start]]:
            start = end
        if row < first_given:
            continue
        for earlier in order[start:end]:
            is_original = matches[earlier] == earlier
            both_have_ids = ids[row] != 0 and ids[earlier] != 0
            if not is_original or both_have_ids or _answers_conflict(answers, row, earlier):
                continue
            matches[row] = earlier
            ids[earlier] |= ids[row]
            for column in range(answers.shape[1]):
                if not np.isnan(answers[row, column]):
                    answers[earlier, column] = answers[row, column]
            break
    return matches


@kernel
def _answers_conflict(answers: Array, row: int, other: int) -> bool:
    conflict = False
    for column in range(answers.shape[1]):
        conflict |= abs(answers[row, column] - answers[other, column]) > 0  # false for a blank
    return conflict


def _fill(log: Log, repeats: Log, originals: Array) -> Array:
    """Give the originals any answers and ids that their repeats have. Mark the changed rows."""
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
