"""Finds the column of times. Doubt about it ends in a question, never in a log without times."""

import re

import numpy as np

from playhead.auto.survey.findings import Survey
from playhead.auto.survey.known import DAY
from playhead.auto.survey.profile import (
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

PLAIN_NAMES = r"(event_?|unix_?|epoch_?)?(time|timestamp|ts|date|datetime|date_time|epoch)(_?(s|ms|us|ns|utc))?"
ATTRIBUTE_WORDS = (
    "added|birth|birthday|birthdate|born|dob|enrolled|first|founded|hired|join|joined|last|launch|launched|opened"
    "|publish|published|register|registered|registration|release|released|since|signup|sign|upload|uploaded"
    "|created|updated|expiry|expires"
)
STEPS = {
    "day": ("d", 31),
    "week": ("w", 53),
    "hour": ("h", 24),
    "month": ("", 12),
    "quarter": ("", 4),
}
"""Columns that count steps of time: the unit, and how many values they would have as a part of the calendar."""
COUNTER_NAMES = "|".join([*STEPS, "t|year|period|step|round|season"])
RECENT_EPOCHS = (8e8, 2.2e9)
"""From 1995 to 2039, in seconds."""
WITHOUT = "If the log has no times, pass --clock order for rows in order, or else --clock folds."


def find_time(found: Survey) -> None:
    is_given = "time" in found.roles
    if not is_given:
        _choose(found)
    if "time" not in found.roles:
        return
    name = found.roles["time"]
    written = found.choices.time_format or _unit_of_steps(found.profiles[name])
    cells = found.train.cells(name)
    try:
        found.times = to_time(cells, written or find_format(cells))
    except InputError as error:
        if not is_given and found.choices.clock in ("order", "folds"):
            del found.roles["time"], found.reasons["time"]
            return
        remedy = "For init, the format is --time-format, and --time names another column."
        raise InputError(f"{error} {remedy} {WITHOUT}") from None
    if written:
        found.formats[name] = written


def _choose(found: Survey) -> None:
    choices = found.choices
    free = [p for p in found.free if p.kind != "constant" and not choices.calls_outcome(p.name)]
    of_event = [
        p for p in free if not any(determines(owner, p.codes) for owner in found.owners.values())
    ]
    sure = [p for p in of_event if _has_dates(p) or _has_epochs(p) or _is_named_and_shaped_so(p)]
    sure = sure or [p for p in of_event if _is_plainly_named(found, p) or _counts_steps(p)]
    sure = sure or [p for p in free if _has_dates(p) and is_called(p.name, PLAIN_NAMES)]
    usable = [p for p in sure if found.test is None or found.test.find(p.name)]
    if usable:
        reason = "Taken as the time: the first of the finest dates that belong to the event, not to its user or item."
        chosen = _first_of_finest(usable)
        if (doubt := _doubt_about(chosen, usable, free)) is None:
            found.assign("time", chosen.name, reason)
        elif choices.clock not in ("order", "folds"):
            raise InputError(doubt)
        return
    if choices.clock in ("order", "folds"):
        return
    if sure:
        raise InputError(
            f"{sure[0].name} looks like the time, but the test file lacks it. Add it there. {WITHOUT}"
        )
    doubtful = [p for p in of_event if _may_be_time(p)]
    unlike_attributes = [p for p in free if not named(p.name, ATTRIBUTE_WORDS)]
    doubtful += [p for p in unlike_attributes if _has_dates(p)]
    # Where users stay only for a short time, each has about one day.
    doubtful += [
        p for p in unlike_attributes if _names_steps(p) and determines(found.user_codes, p.codes)
    ]
    if doubtful := [p for p in doubtful if not choices.calls_known(p.name)]:
        name = doubtful[0].name
        raise InputError(
            f"{name} may be the time of each row. If it is, pass --time {name}. {WITHOUT}"
        )


def _is_plainly_named(found: Survey, profile: Profile) -> bool:
    """A `time` of small numbers in no order may be how long the event took."""
    if loose(profile.name) != "time" or profile.kind != "number":
        return is_called(profile.name, PLAIN_NAMES)
    values = profile.numbers[profile.codes]
    return (
        _usual_range(profile)[1] > 1e6 or is_sorted(values) or is_sorted(values, found.user_codes)
    )


def _doubt_about(chosen: Profile, options: list[Profile], free: list[Profile]) -> str | None:
    """The question to ask, if it is only a part of the date, or may end an event that began on another day."""
    parts = [p.name for p in free if is_called(p.name, "year|month|day") and p.kind == "number"]
    if len(parts) > 1 and chosen.name in parts and not _unit_of_steps(chosen):
        return (
            f"The date seems to be spread over {', '.join(parts)}. Put it in one column. Or pass "
            f"--time {chosen.name} to go by that alone, or --clock order if the rows are in order."
        )
    if chosen.kind != "date" or is_called(chosen.name, PLAIN_NAMES):
        return None
    for other in options:
        is_attribute = named(other.name, ATTRIBUTE_WORDS) and not named(
            other.name, "created|opened"
        )
        if other.kind == "date" and not is_attribute:
            gaps = chosen.numbers[chosen.codes] - other.numbers[other.codes]
            if np.mean(gaps >= DAY) > 0.02 and np.mean(gaps < 0) < 0.02:
                return (
                    f"{chosen.name} is finer than {other.name}, but often on a later day, so it may be known only "
                    f"after the event. Say when a prediction is needed: --time {other.name} or --time {chosen.name}."
                )
    return None


def _first_of_finest(options: list[Profile]) -> Profile:
    """Of two fine dates the later may be the event's end, and one with blanks may be what only some events lead to."""
    fullest = max(np.count_nonzero(profile.codes) for profile in options)
    options = [
        p
        for p in options
        if is_called(p.name, PLAIN_NAMES) or np.count_nonzero(p.codes) > 0.9 * fullest
    ]
    finest = max(profile.distinct for profile in options)

    def lateness(profile: Profile) -> tuple[bool, bool, float]:
        mean = np.nan_to_num(profile.numbers[profile.codes[profile.codes > 0]]).mean()
        return not is_called(profile.name, "time|timestamp|ts"), profile.kind != "date", mean

    return min((profile for profile in options if profile.distinct >= finest / 2), key=lateness)


def _has_dates(profile: Profile) -> bool:
    """Whether most of its values are dates. If some are not, reading it names them."""
    if profile.kind == "date":
        return True
    texts = profile.values.texts(np.arange(1, min(len(profile.values), 100)))
    dates = [text for text in texts if re.match(rf"(?i){DATE}|\d{{4}}-\d\d$", text or "")]
    return profile.is_text and len(dates) > len(texts) / 2


def _has_epochs(profile: Profile) -> bool:
    """Numbers that all lie in recent decades, in one unit, under a name that says neither an id nor an amount."""
    if profile.kind != "number" or (
        named(profile.name, MEASURE_WORDS) and not named(profile.name, TIME_WORDS)
    ):
        return False
    low, high = _usual_range(profile)
    if high > 2 * low and not named(
        profile.name, TIME_WORDS
    ):  # over 25 years: few logs are that long
        return False
    return any(
        RECENT_EPOCHS[0] < low / 1000**unit and high / 1000**unit < RECENT_EPOCHS[1]
        for unit in range(4)
    )


def _is_named_and_shaped_so(profile: Profile) -> bool:
    """Such as a `played_at` of a spreadsheet's days, whose format is then asked for."""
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


def _counts_steps(profile: Profile) -> bool:
    """Such as a `day` from 1 to 700, or a `week` by which the file is sorted. A `day` from 1 to 31 may come round."""
    if not (is_called(profile.name, COUNTER_NAMES) and profile.kind == "number"):
        return False
    cycle = next(
        (cycle for word, (_, cycle) in STEPS.items() if is_called(profile.name, word)), np.inf
    )
    return _usual_range(profile)[1] > cycle or bool(
        (np.diff(profile.numbers[profile.codes]) >= 0).all()
    )


def _may_be_time(profile: Profile) -> bool:
    if is_called(profile.name, "hour|day") and profile.distinct <= (
        24 if named(profile.name, "hour") else 7
    ):
        return False
    if is_called(profile.name, f"{COUNTER_NAMES}|time") or re.search(
        r"(timestamp|date|_at|_on)$", profile.name.lower()
    ):
        texts = profile.values.texts(np.arange(1, min(len(profile.values), 100)))
        return profile.distinct > 2 and any(
            re.search(r"\d", text or "") for text in texts
        )  # not `summer`
    if _names_steps(profile):
        return True
    if profile.kind != "number" or named(profile.name, f"{ID_WORDS}|{MEASURE_WORDS}"):
        return False
    are_wide_epochs = _usual_range(profile)[0] > 1e8 and profile.distinct > 30
    return are_wide_epochs or _has_range_of_dates(profile)


def _names_steps(profile: Profile) -> bool:
    """Such as `event_day` or `TransactionDT`, but not `day_of_month` or `plays_per_week`."""
    if profile.kind != "number" or not profile.is_whole or named(profile.name, "of|per|last"):
        return False
    if named(profile.name, "yearmonth|yyyymm|yearweek"):
        return True
    return named(profile.name, "day|week|month|date|dt|period") and profile.distinct > 12


def _usual_range(profile: Profile) -> tuple[float, float]:
    """Without a few strays at either end."""
    numbers = profile.numbers[profile.codes[:: len(profile.codes) // 10_000 + 1]]
    if np.isnan(numbers).all():
        return np.nan, np.nan
    low, high = np.nanquantile(numbers, [0.02, 0.98])
    return low, high


def _unit_of_steps(profile: Profile) -> str | None:
    """For small numbers in a column such as `day`, so that a delay or a half-life means what it says."""
    if profile.kind == "number" and _usual_range(profile)[1] < 25_000:
        return next(
            (unit for word, (unit, _) in STEPS.items() if unit and is_called(profile.name, word)),
            None,
        )
    return None
