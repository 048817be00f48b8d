"""The clock and the validation that `init` writes."""

import re
from dataclasses import replace

import numpy as np

from playhead.auto.survey import Survey
from playhead.auto.survey.overlap import is_table_of_snapshots, key_with_one_label
from playhead.auto.survey.profile import Profile
from playhead.base.errors import InputError
from playhead.base.settings import nanoseconds
from playhead.data.labels import LabelSummary
from playhead.data.log import Log
from playhead.data.order import comes_in_runs, is_sorted, is_sorted_by_label
from playhead.data.reader import Reader
from playhead.data.settings import Data, Need
from playhead.history.clocks import CLOCKS
from playhead.pipelines.history import require_something_to_learn
from playhead.validation.mirror import Mirror, default_mirror, mirror_log, mirror_test
from playhead.validation.splits import VALIDATIONS
from playhead.validation.widening import widened


def choose_timing(
    found: Survey, data: Data, recipe: str, delay: str | int | None
) -> tuple[Mirror, Log]:
    """Also returns the log that they were chosen on, which has its roles and the clock's columns."""
    if found.choices.clock == "time" and not data.time:
        raise InputError(
            "--clock time needs a column of times. Name it with --time, or use --clock order."
        )
    length = _delay(found, delay)
    log = _coded(found, data, [])
    require_something_to_learn(data.target, LabelSummary.of(log.target))
    if found.test:
        mirror = mirror_test(data, found.train, found.test, has_delay=length is not None)
    else:
        mirror = mirror_log(log, found.choices.clock)
    mirror = _under_chosen_clock(found, mirror, recipe, length)
    if not data.time and not found.choices.clock and mirror.clock["kind"] != "folds":
        mirror = _unless_sorted(found, data, mirror)
    if needs := CLOCKS.build(mirror.clock).needs():
        log = _coded(found, data, needs)
    return _with_enough_of_each_class(mirror, log), log


def _coded(found: Survey, data: Data, needs: list[Need]) -> Log:
    return Reader.open(data, needs).training_log(found.train)


def _delay(found: Survey, delay: str | int | None) -> str | None:
    """None where labels are known at once."""
    clock = found.choices.clock
    if delay is None:
        if clock in (None, "time") and is_table_of_snapshots(found):
            raise InputError(
                f"{found.train.source} looks like a table of snapshots: many users have one row on each of the same "
                "dates. If a label looks ahead, such as churn within 90 days, the labels of successive dates overlap. "
                "Say how long a label takes to be known, such as --delay 90d, or --delay 0 if it is known at once."
            )
        _require_labels_of_their_own(found)
        return None
    if re.fullmatch(r"0+(\.0*)?\s*[a-zA-Z]*", str(delay).strip()):
        return None
    try:
        nanoseconds(str(delay))
    except ValueError as error:
        raise InputError(f"--delay: {error}") from None
    if "time" not in found.roles or clock not in (None, "time"):
        raise InputError(
            "--delay needs the time clock. Name the column of times with --time, and leave out --clock."
        )
    return str(delay)


def _require_labels_of_their_own(found: Survey) -> None:
    key = None if found.test else key_with_one_label(found)
    if key is None:
        return
    problem = (
        f"In {found.train.source}, all the rows of one {key} have the same label, so each would give away the others'. "
        f"Keep one row for each {key}"
    )
    if "time" in found.roles and found.choices.clock in (None, "time"):
        raise InputError(
            f"{problem}, or say how long a label takes to be known, such as --delay 90d or --delay 0."
        )
    raise InputError(
        f"{problem}. Or pass --delay 0 if, in use, a row's label is known before its next row comes."
    )


def _under_chosen_clock(found: Survey, mirror: Mirror, recipe: str, delay: str | None) -> Mirror:
    if delay:
        own = mirror.clock if mirror.clock["kind"] == "time" else {"kind": "time"}
        return replace(
            mirror,
            clock=own | {"delay": delay},
            reason=f"{mirror.reason} A label takes {delay} to be known.",
        )
    clock = found.choices.clock
    chooser = "--clock"
    if not clock and recipe == "deezer" and mirror.validation["kind"] == "last_n":
        clock = "peel"
        chooser = "The recipe"
    if clock and clock != mirror.clock["kind"]:
        return replace(
            mirror.under(clock), reason=f"{mirror.reason} {chooser} asks for the {clock} clock."
        )
    return mirror


def _unless_sorted(found: Survey, data: Data, mirror: Mirror) -> Mirror:
    """For a log without times whose order the mirror would rely on."""
    column: Profile | None
    if is_sorted_by_label(found.labels, [profile.codes for profile in found.profiles.values()]):
        column = found.profiles[data.target]
    else:
        column = next((profile for profile in found.free if _sorts_the_file(found, profile)), None)
    if column is None:
        return mirror
    is_attribute = any(own.about for own in found.columns if own.name == column.name)
    if column.name != data.target and column.kind == "number" and not is_attribute:
        raise InputError(
            f"The rows are sorted by {column.name}, and their labels change along it. If it counts time, pass --time "
            f"{column.name}. If it does not, the order says nothing: pass --clock folds."
        )
    reason = f"The file is sorted by {column.name}, so its order is not that of the events."
    validation = (
        {"kind": "users"} if mirror.shape == "new users" else default_mirror(data).validation
    )
    return Mirror({"kind": "folds"}, validation, reason)


def _sorts_the_file(found: Survey, profile: Profile) -> bool:
    """A counter of rows, overall or for each user, does not: it is what a file in the order of events would have."""
    if profile.kind == "id":
        is_small = profile.distinct < np.count_nonzero(np.bincount(found.user_codes))
        return (
            bool(is_small) and comes_in_runs(profile.codes) and not comes_in_runs(found.user_codes)
        )
    if profile.kind != "number" or profile.is_row_number or profile.counts_up:
        return False
    values = profile.numbers[profile.codes]
    counts_events = np.mean(np.diff(values)[np.diff(found.user_codes) == 0] == 1) > 0.9
    return is_sorted(values) or (is_sorted(values, found.user_codes) and not counts_events)


def _with_enough_of_each_class(mirror: Mirror, log: Log) -> Mirror:
    usual = VALIDATIONS.build(mirror.validation)
    wider = widened(usual, log, CLOCKS.build(mirror.clock), seed=0)
    if wider is usual:
        return mirror
    settings = {"kind": wider.kind} | wider.model_dump(exclude_unset=True, exclude_none=True)
    return replace(
        mirror,
        validation=settings,
        reason=f"{mirror.reason} One class is rare, so more rows are held out.",
    )
