"""Finds the column of times. Doubt about it ends in a question, never in a log without times."""

import re
from typing import NamedTuple

import numpy as np

from playhead.auto.survey.findings import Survey
from playhead.auto.survey.known import DAY
from playhead.auto.survey.profile import (
    EPOCH_UNITS_PER_SECOND,
    ID_WORDS,
    MEASURE_WORDS,
    TIME_WORDS,
    Profile,
    determines,
    is_called,
    named,
)
from playhead.base.errors import InputError
from playhead.data.numbers import DATE
from playhead.data.order import is_sorted
from playhead.data.tables import loose
from playhead.data.times import find_format, to_time


class _Step(NamedTuple):
    """A step of time that a column may count."""

    unit: str | None
    """Its name in `data.formats`, if it has a fixed length."""
    cycle: int
    """The highest value that it has as a part of the calendar, where it comes round."""


class _Range(NamedTuple):
    low: float
    high: float


STEPS = {
    "day": _Step("d", cycle=31),
    "week": _Step("w", cycle=53),
    "hour": _Step("h", cycle=24),
    "month": _Step(None, cycle=12),
    "quarter": _Step(None, cycle=4),
}
COUNTER_NAMES = "|".join([*STEPS, "t|year|period|step|round|season"])
PLAIN_NAMES = (
    r"(event_?|unix_?|epoch_?)?(time|timestamp|ts|date|datetime|date_time|epoch)"
    r"(_?(s|ms|us|ns|utc))?"
)
"""Names that say "the time", and not the time of something in particular."""
ATTRIBUTE_WORDS = (
    "added|birth|birthday|birthdate|born|dob|enrolled|first|founded|hired|join|joined|last|launch"
    "|launched|opened|publish|published|register|registered|registration|release|released|since"
    "|signup|sign|upload|uploaded|created|updated|expiry|expires"
)
"""Words in the names of dates that describe a user or an item."""
RECENT_EPOCHS = _Range(8e8, 2.2e9)
"""From 1995 to 2039, in seconds."""
WITHOUT_TIMES = (
    "If the log has no times, pass --clock order for rows in order, or else --clock folds."
)


def find_time(survey: Survey) -> None:
    """Choose the column of times, unless it is given, and read it."""
    is_given = "time" in survey.roles
    if not is_given:
        _choose_time(survey)
    if "time" not in survey.roles:
        return
    name = survey.roles["time"]
    time_format = survey.choices.time_format or _unit_of_steps(survey.profiles[name])
    try:
        read_times(survey, time_format)
    except InputError as error:
        if not is_given and survey.choices.clock_needs_no_times:
            del survey.roles["time"]
            del survey.reasons["time"]
            return
        remedy = "For init, the format is --time-format, and --time names another column."
        raise InputError(f"{error} {remedy} {WITHOUT_TIMES}") from None
    if time_format:
        survey.formats[name] = time_format


def read_times(survey: Survey, time_format: str | None) -> None:
    """Read the column that has the role of the time."""
    cells = survey.train.cells(survey.roles["time"])
    survey.times = to_time(cells, time_format or find_format(cells))


def _choose_time(survey: Survey) -> None:
    """Assign the time if that is safe. In doubt, ask, unless `--clock` has already answered."""
    columns = [
        profile
        for profile in survey.free
        if profile.kind != "constant" and not survey.choices.calls_outcome(profile.name)
    ]
    of_event = [profile for profile in columns if not _describes_owner(survey, profile)]
    likely = _likely_times(survey, columns, of_event)
    usable = [profile for profile in likely if not survey.test_lacks(profile.name)]
    if usable:
        chosen = _first_of_finest(usable)
        question = _ask_if_part_of_date(chosen, columns) or _ask_if_end_of_event(chosen, usable)
        if question is None:
            reason = (
                "Taken as the time: the first of the finest dates that belong to the event, not to "
                "its user or item."
            )
            survey.assign("time", chosen.name, reason)
    elif likely:
        question = (
            f"{likely[0].name} looks like the time, but the test file lacks it. Add it there. "
            f"{WITHOUT_TIMES}"
        )
    else:
        question = _ask_about_possible_time(survey, columns, of_event)
    if question is not None and not survey.choices.clock_needs_no_times:
        raise InputError(question)


def dates_of_event(survey: Survey) -> list[str]:
    """Return the columns of dates that describe neither user nor item, the earliest first."""
    of_event = [profile for profile in survey.free if not _describes_owner(survey, profile)]
    dates = [profile for profile in of_event if profile.kind == "date" or _has_epochs(profile)]
    dates.sort(key=lambda profile: np.nan_to_num(profile.numbers[1:]).mean())
    return [profile.name for profile in dates]


def _describes_owner(survey: Survey, profile: Profile) -> bool:
    return any(determines(owner_codes, profile.codes) for owner_codes in survey.owners.values())


def _likely_times(survey: Survey, columns: list[Profile], of_event: list[Profile]) -> list[Profile]:
    """Return the columns that have the best kind of evidence of being times.

    `of_event` are those of the `columns` that describe neither the user nor the item.
    """
    by_values = [
        profile
        for profile in of_event
        if _has_dates(profile) or _has_epochs(profile) or _has_day_numbers(profile)
    ]
    if by_values:
        return by_values
    by_name = [
        profile
        for profile in of_event
        if _is_plainly_named(survey, profile) or _counts_steps(profile)
    ]
    if by_name:
        return by_name
    return [
        profile
        for profile in columns
        if _has_dates(profile) and is_called(profile.name, PLAIN_NAMES)
    ]


def _first_of_finest(options: list[Profile]) -> Profile:
    """Return the earliest of the columns that are about as full and as fine as any.

    Of two fine dates the later may be the event's end, and one with blanks may be what only some
    events lead to.
    """
    most_filled = max(np.count_nonzero(profile.codes) for profile in options)
    full = [
        profile
        for profile in options
        if is_called(profile.name, PLAIN_NAMES)
        or np.count_nonzero(profile.codes) > 0.9 * most_filled
    ]
    most_distinct = max(profile.distinct for profile in full)
    fine = [profile for profile in full if profile.distinct >= most_distinct / 2]

    def merit(profile: Profile) -> tuple[bool, bool, float]:
        filled_codes = profile.codes[profile.codes > 0]
        mean_time = np.nan_to_num(profile.numbers[filled_codes]).mean()
        return is_called(profile.name, "time|timestamp|ts"), profile.kind == "date", -mean_time

    return max(fine, key=merit)


def _ask_if_part_of_date(chosen: Profile, columns: list[Profile]) -> str | None:
    """Return a question for the user if the chosen column is only a year, a month or a day."""
    parts = [
        profile.name
        for profile in columns
        if is_called(profile.name, "year|month|day") and profile.kind == "number"
    ]
    if len(parts) < 2 or chosen.name not in parts or _unit_of_steps(chosen):
        return None
    return (
        f"The date seems to be spread over {', '.join(parts)}. Put it in one column. Or pass "
        f"--time {chosen.name} to go by that alone, or --clock order if the rows are in order."
    )


def _ask_if_end_of_event(chosen: Profile, options: list[Profile]) -> str | None:
    """Return a question for the user if the chosen date may end an event begun on another day."""
    if chosen.kind != "date" or is_called(chosen.name, PLAIN_NAMES):
        return None
    for other in options:
        may_be_start = named(other.name, "created|opened") or not named(other.name, ATTRIBUTE_WORDS)
        if other.kind != "date" or not may_be_start:
            continue
        gaps = chosen.numbers_by_row() - other.numbers_by_row()
        if np.mean(gaps >= DAY) > 0.02 and np.mean(gaps < 0) < 0.02:
            return (
                f"{chosen.name} is finer than {other.name}, but often on a later day, so it may be "
                "known only after the event. Say when a prediction is needed: "
                f"--time {other.name} or --time {chosen.name}."
            )
    return None


def _ask_about_possible_time(
    survey: Survey, columns: list[Profile], of_event: list[Profile]
) -> str | None:
    """Return a question for the user if some column may be the time, though none is likely to."""
    unlike_attributes = [profile for profile in columns if not named(profile.name, ATTRIBUTE_WORDS)]
    possible = [profile for profile in of_event if _may_be_time(profile)]
    possible += [profile for profile in unlike_attributes if _has_dates(profile)]
    # Where users stay only for a short time, each has about one day.
    possible += [
        profile
        for profile in unlike_attributes
        if _names_steps(profile) and determines(survey.user_codes, profile.codes)
    ]
    for profile in possible:
        name = profile.name
        if not survey.choices.calls_known(name):
            return (
                f"{name} may be the time of each row. If it is, pass --time {name}. {WITHOUT_TIMES}"
            )
    return None


def _has_dates(profile: Profile) -> bool:
    """Return whether most of a column's values are dates. Reading it will name any that are not."""
    if profile.kind == "date":
        return True
    texts = _first_texts(profile)
    dates = [text for text in texts if re.match(rf"(?i){DATE}|\d{{4}}-\d\d$", text)]
    return profile.is_text and len(dates) > len(texts) / 2


def _has_epochs(profile: Profile) -> bool:
    """Return whether the numbers are recent epochs in one unit, and not named like an amount."""
    if profile.kind != "number":
        return False
    is_named_like_time = named(profile.name, TIME_WORDS)
    if named(profile.name, MEASURE_WORDS) and not is_named_like_time:
        return False
    low, high = _usual_range(profile)
    if high > 2 * low and not is_named_like_time:  # over 25 years: few logs are that long
        return False
    return any(
        RECENT_EPOCHS.low < low / unit and high / unit < RECENT_EPOCHS.high
        for unit in EPOCH_UNITS_PER_SECOND
    )


def _has_day_numbers(profile: Profile) -> bool:
    """Return whether a column is like a `played_at` of a spreadsheet's days.

    Its format is asked for when it is read.
    """
    return (
        profile.kind == "number"
        and named(profile.name, f"{TIME_WORDS}|hour")
        and _has_range_of_dates(profile)
    )


def _has_range_of_dates(profile: Profile) -> bool:
    low, high = _usual_range(profile)
    are_spreadsheet_days = low > 36_000 and high < 51_000  # 1998 to 2039
    are_compact_dates = low > 1e7 and high < 3e7  # 20240301, or 24030122 with the hour
    are_julian_days = low > 2_450_000 and high < 2_466_000
    return are_spreadsheet_days or are_julian_days or are_compact_dates


def _is_plainly_named(survey: Survey, profile: Profile) -> bool:
    if loose(profile.name) != "time" or profile.kind != "number":
        return is_called(profile.name, PLAIN_NAMES)
    # A `time` of small numbers in no order may be how long the event took.
    if _usual_range(profile).high > 1e6:
        return True
    numbers = profile.numbers_by_row()
    return is_sorted(numbers) or is_sorted(numbers, survey.user_codes)


def _counts_steps(profile: Profile) -> bool:
    """Return whether a column is like a `day` from 1 to 700, or a `week` that never falls.

    A `day` from 1 to 31 in no order may be that of the month.
    """
    if profile.kind != "number" or not is_called(profile.name, COUNTER_NAMES):
        return False
    step = _step_named_by(profile)
    if step is not None and _usual_range(profile).high > step.cycle:
        return True
    return bool((np.diff(profile.numbers_by_row()) >= 0).all())


def _may_be_time(profile: Profile) -> bool:
    """Return whether a column's name or numbers are enough like times to ask about it."""
    name = profile.name
    if is_called(name, "hour|day"):
        hours_or_weekdays = 24 if named(name, "hour") else 7
        if profile.distinct <= hours_or_weekdays:
            return False
    ends_like_date = re.search(r"(timestamp|date|_at|_on)$", name.lower())
    if is_called(name, f"{COUNTER_NAMES}|time") or ends_like_date:
        has_digits = any(re.search(r"\d", text) for text in _first_texts(profile))  # not `summer`
        return profile.distinct > 2 and has_digits
    if _names_steps(profile):
        return True
    if profile.kind != "number" or named(name, f"{ID_WORDS}|{MEASURE_WORDS}"):
        return False
    may_be_epochs = _usual_range(profile).low > 1e8 and profile.distinct > 30
    return may_be_epochs or _has_range_of_dates(profile)


def _names_steps(profile: Profile) -> bool:
    """Return whether a column is like `event_day` or `TransactionDT`, and unlike `day_of_month`."""
    if profile.kind != "number" or not profile.is_whole or named(profile.name, "of|per|last"):
        return False
    if named(profile.name, "yearmonth|yyyymm|yearweek"):
        return True
    return named(profile.name, "day|week|month|date|dt|period") and profile.distinct > 12


def _unit_of_steps(profile: Profile) -> str | None:
    """Return the unit of a column such as `day`, if it holds small numbers.

    With that, a delay or a half-life means what it says.
    """
    step = _step_named_by(profile)
    if step is not None and profile.kind == "number" and _usual_range(profile).high < 25_000:
        return step.unit
    return None


def _step_named_by(profile: Profile) -> _Step | None:
    for word, step in STEPS.items():
        if is_called(profile.name, word):
            return step
    return None


def _first_texts(profile: Profile) -> list[str]:
    """Return a column's first few distinct values, as they are written."""
    codes = np.arange(1, min(len(profile.values), 100))
    return [text or "" for text in profile.values.texts(codes)]


def _usual_range(profile: Profile) -> _Range:
    """Return the range of a column's numbers, without a few strays at either end."""
    stride = len(profile.codes) // 10_000 + 1
    numbers = profile.numbers[profile.codes[::stride]]
    if np.isnan(numbers).all():
        return _Range(np.nan, np.nan)
    return _Range(*np.nanquantile(numbers, [0.02, 0.98]))
