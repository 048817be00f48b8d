"""The clock and the validation that `init` writes."""

import re
from dataclasses import replace
from typing import NamedTuple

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
from playhead.tasks.label import require_something_to_learn
from playhead.validation.mirror import Mirror, default_mirror, mirror_log, mirror_test
from playhead.validation.splits import VALIDATIONS
from playhead.validation.widening import widened

ZERO_DURATION = r"0+(\.0*)?\s*[a-zA-Z]*"
"""Zero, with or without a unit: `0`, `0d` or `0.0 h`."""


class Timing(NamedTuple):
    """The clock and the validation that `init` chose, and the log that it chose them on."""

    mirror: Mirror
    """The settings of the clock and of the validation, and the reason for them."""
    log: Log
    """The training log, with only its roles and the columns that the clock needs."""


def choose_timing(survey: Survey, data: Data, recipe: str, delay: str | int | None) -> Timing:
    """Choose the clock and the validation. Where no choice is safe, raise InputError.

    They mirror the test file, if there is one. `recipe` and `delay` are the arguments of `init`.
    """
    chosen_clock = survey.choices.clock
    if chosen_clock == "time" and not data.time:
        raise InputError(
            "--clock time needs a column of times. Name it with --time, or use --clock order."
        )
    if delay is None:
        _require_no_overlap_of_labels(survey)
    label_delay = _checked_delay(survey, delay)
    log = _read_log(survey, data, needs=[])
    require_something_to_learn(data.target, LabelSummary.of(log.target))

    if survey.test:
        mirror = mirror_test(data, survey.train, survey.test, has_delay=label_delay is not None)
    else:
        mirror = mirror_log(log, chosen_clock)
    if label_delay:
        mirror = _with_delay(mirror, label_delay)
    else:
        mirror = _under_chosen_clock(mirror, chosen_clock, recipe)
    if not data.time and not chosen_clock and mirror.clock["kind"] != "folds":
        mirror = _with_folds_if_sorted(mirror, survey, data)

    if needs := CLOCKS.build(mirror.clock).needs():
        log = _read_log(survey, data, needs)
    return Timing(_with_enough_of_each_class(mirror, log), log)


def _read_log(survey: Survey, data: Data, needs: list[Need]) -> Log:
    return Reader.open(data, needs).training_log(survey.train)


def _allows_time_clock(survey: Survey) -> bool:
    return survey.choices.clock in (None, "time")


def _require_no_overlap_of_labels(survey: Survey) -> None:
    """Ask for --delay where, with labels known at once, one row's could give away another's."""
    if _allows_time_clock(survey) and is_table_of_snapshots(survey):
        raise InputError(
            f"{survey.train.source} looks like a table of snapshots: many users have one row on "
            "each of the same dates. If a label looks ahead, such as churn within 90 days, the "
            "labels of successive dates overlap. Say how long a label takes to be known, such as "
            "--delay 90d, or --delay 0 if it is known at once."
        )
    if survey.test:
        return
    key = key_with_one_label(survey)
    if key is None:
        return
    problem = (
        f"In {survey.train.source}, all the rows of one {key} have the same label, so each would "
        f"give away the others'. Keep one row for each {key}"
    )
    if "time" in survey.roles and _allows_time_clock(survey):
        raise InputError(
            f"{problem}, or say how long a label takes to be known, such as --delay 90d or "
            "--delay 0."
        )
    raise InputError(
        f"{problem}. Or pass --delay 0 if, in use, a row's label is known before its next row "
        "comes."
    )


def _checked_delay(survey: Survey, delay: str | int | None) -> str | None:
    """Return the delay as a duration, or None where labels are known at once."""
    if delay is None or re.fullmatch(ZERO_DURATION, str(delay).strip()):
        return None
    try:
        nanoseconds(str(delay))
    except ValueError as error:
        raise InputError(f"--delay: {error}") from None
    if "time" not in survey.roles or not _allows_time_clock(survey):
        raise InputError(
            "--delay needs the time clock. Name the column of times with --time, and leave out "
            "--clock."
        )
    return str(delay)


def _with_delay(mirror: Mirror, delay: str) -> Mirror:
    time_clock = mirror.clock if mirror.clock["kind"] == "time" else {"kind": "time"}
    return replace(
        mirror,
        clock=time_clock | {"delay": delay},
        reason=f"{mirror.reason} A label takes {delay} to be known.",
    )


def _under_chosen_clock(mirror: Mirror, clock: str | None, recipe: str) -> Mirror:
    """Switch to the clock that the user asks for or, failing that, the recipe."""
    chooser = "--clock"
    if not clock and recipe == "deezer" and mirror.validation["kind"] == "last_n":
        clock = "peel"
        chooser = "The recipe"
    if not clock or clock == mirror.clock["kind"]:
        return mirror
    reason = f"{mirror.reason} {chooser} asks for the {clock} clock."
    return replace(mirror.under(clock), reason=reason)


def _with_folds_if_sorted(mirror: Mirror, survey: Survey, data: Data) -> Mirror:
    """Stop relying on the order of a log without times, if the file is sorted by a column."""
    column = _column_sorted_by(survey, data)
    if column is None:
        return mirror
    attributes = {known.name for known in survey.columns if known.about}
    may_be_time = column.kind == "number" and column.name not in {data.target, *attributes}
    if may_be_time:
        raise InputError(
            f"The rows are sorted by {column.name}, and their labels change along it. If it counts "
            f"time, pass --time {column.name}. If it does not, the order says nothing: pass "
            "--clock folds."
        )
    reason = f"The file is sorted by {column.name}, so its order is not that of the events."
    if mirror.shape == "new users":
        return Mirror({"kind": "folds"}, {"kind": "users"}, reason)
    return Mirror({"kind": "folds"}, default_mirror(data).validation, reason)


def _column_sorted_by(survey: Survey, data: Data) -> Profile | None:
    all_codes = [profile.codes for profile in survey.profiles.values()]
    if is_sorted_by_label(survey.labels, all_codes):
        return survey.profiles[data.target]
    return next((profile for profile in survey.free if _sorts_the_file(survey, profile)), None)


def _sorts_the_file(survey: Survey, profile: Profile) -> bool:
    """Return whether the file is sorted by a column, overall or within each user.

    A counter of rows does not count: a file in the order of events would have one too.
    """
    users = survey.user_codes
    if profile.kind == "id":
        user_count = int(np.count_nonzero(np.bincount(users)))
        is_coarser_than_user = profile.distinct < user_count
        return is_coarser_than_user and comes_in_runs(profile.codes) and not comes_in_runs(users)
    if profile.kind != "number" or profile.is_row_number or profile.counts_up:
        return False
    values = profile.numbers[profile.codes]
    steps_within_user = np.diff(values)[np.diff(users) == 0]
    counts_user_events = np.mean(steps_within_user == 1) > 0.9
    return is_sorted(values) or (is_sorted(values, users) and not counts_user_events)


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
