"""Cells as instants: epochs in any unit, or dates in text."""

import contextlib
import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError
from playhead.base.settings import SECOND, UNITS
from playhead.data.arrow import SECONDS_IN_A_DAY, as_mask
from playhead.data.ids import as_text, distinct
from playhead.data.numbers import parse, tidy
from playhead.data.tables import Cells

ISO = "ISO8601"
DAY_COUNTS = {"spreadsheet": 25_569, "julian": 2_440_587.5}
"""Ways to write a time in days, each with its number for 1 January 1970. SQLite has Julian days."""
DAYS_UNTIL_2064 = 34_431
LATEST = 9.2e9
"""Seconds either side of 1970 that 64 bits of nanoseconds can hold."""
EARLIEST_EPOCH = 1e8
"""Seconds from 1970 to March 1973. A smaller number is more likely a counter than an epoch."""
COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""The patterns of dates that are written as one number, by their number of digits."""
HALF_OF_DAY = r"(?P<space>\s*)[AaPp][Mm](?P<offset> [+-]\d\d:?\d\d)?$"
SHORT_YEAR = r"^(\d\d?[-/. ]\w+[-/. ])(\d\d)\b"
ZONE = r"[\dMm] (?P<zone>[A-Z]{3,4})(?: \d{4})?$"
ZONES = {
    "UTC": "+0000", "GMT": "+0000", "WET": "+0000", "WEST": "+0100", "BST": "+0100",
    "CET": "+0100", "CEST": "+0200", "EET": "+0200", "EEST": "+0300", "MSK": "+0300",
    "HKT": "+0800", "SGT": "+0800", "JST": "+0900", "KST": "+0900",
    "AEST": "+1000", "AEDT": "+1100", "NZST": "+1200", "NZDT": "+1300",
    "EST": "-0500", "EDT": "-0400", "CST": "-0600", "CDT": "-0500",
    "MST": "-0700", "MDT": "-0600", "PST": "-0800", "PDT": "-0700",
}  # fmt: skip


class _Instants(NamedTuple):
    counts: Array
    """The units since 1970, as integers or floats."""
    unit: int
    """In nanoseconds."""
    missing: Array


def find_format(cells: Cells, earlier: str | None = None) -> str:
    """Return how a column's times are written: a unit, a count of days, ISO8601 or a pattern.

    `earlier` is the training file's format, which settles what these cells leave open.
    """
    if pa.types.is_temporal(cells.values.type):
        return ISO
    step = max(1, len(cells.values) // 1000)
    numbers, bad = parse(cells.values[::step])
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < bad.sum():
        return _find_pattern(cells, earlier)
    return (
        _find_day_count(cells, numbers, earlier)
        or _find_compact(cells, numbers, earlier)
        or _find_unit(numbers, earlier)
    )


def _find_pattern(cells: Cells, earlier: str | None) -> str:
    """Return the pattern that reads the most texts. Refuse a tie between two that disagree."""
    texts = pd.Series(_with_offsets(tidy(pc.unique(cells.values))).drop_null().to_pylist())
    first = texts[0]
    if re.match(r"\d{4}-\d\d?(-|$)", first) and not re.search(HALF_OF_DAY, first):
        return ISO
    readings = {
        pattern: pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
        for pattern in _candidate_patterns(texts, earlier)
    }
    most = max((times.count() for times in readings.values()), default=0)
    best = [pattern for pattern, times in readings.items() if times.count() == most]
    if earlier in best and most:
        return earlier
    if any(not readings[pattern].equals(readings[best[0]]) for pattern in best):
        raise InputError(
            f"{cells.source}: {cells.name} has dates like {first!r}, and no row settles which "
            f"part is the day. Set data.formats to {{{cells.name}: {best[0]!r}}} or "
            f"{{{cells.name}: {best[-1]!r}}}."
        )
    return best[0] if best else ISO


def _candidate_patterns(texts: pd.Series, earlier: str | None) -> list[str]:
    """Return the patterns that the first texts suggest. Nobody writes the year and then the day."""
    with warnings.catch_warnings(action="ignore"):
        guesses = {_guess(text, dayfirst) for text in texts[:20] for dayfirst in (False, True)}
    return sorted(
        pattern
        for pattern in guesses | {earlier}
        if pattern and "%" in pattern and not re.match(r"%Y\W?%d", pattern)
    )


def _guess(text: str, dayfirst: bool) -> str | None:
    """Return pandas' guess, with help for 12-hour times and two-digit years, which it misses."""
    half_of_day = re.search(HALF_OF_DAY, text)
    if half_of_day:
        text = text[: half_of_day.start()]
    text, has_short_year = re.subn(SHORT_YEAR, r"\g<1>20\2", text)
    pattern = pd.tseries.api.guess_datetime_format(text, dayfirst)
    if not pattern:
        return pattern
    if has_short_year:
        pattern = pattern.replace("%Y", "%y")
    if half_of_day:
        pattern = pattern.replace("%H", "%I") + half_of_day["space"] + "%p"
        if half_of_day["offset"]:
            pattern += " %z"
    return pattern


def _with_offsets(texts: pa.Array) -> pa.Array:
    """Replace a zone's abbreviation, such as `EDT`, by its offset from UTC."""
    zones = pc.struct_field(pc.extract_regex(texts, ZONE), "zone")
    for zone in ZONES.keys() & set(pc.unique(zones).to_pylist()):
        texts = pc.replace_substring(texts, f" {zone}", f" {ZONES[zone]}")
    return texts


def _find_day_count(cells: Cells, numbers: Array, earlier: str | None) -> str | None:
    """Numbers that could be days could be seconds too, so only `earlier` can make them days."""
    if earlier in UNITS or not len(numbers):
        return None
    for name, start in DAY_COUNTS.items():
        if start < numbers.min() and numbers.max() < start + DAYS_UNTIL_2064:
            if earlier == name:
                return name
            raise InputError(
                f"{cells.source}: {cells.name} has numbers like {numbers[0]:.10g}, which could be "
                f"{name} days or plain seconds. Set data.formats to {{{cells.name}: {name}}} or "
                f"{{{cells.name}: s}}."
            )
    return None


def _find_compact(cells: Cells, numbers: Array, earlier: str | None) -> str | None:
    """Return the pattern of numbers like 20240301 or 2024030122, if they are such."""
    numbers = np.unique(numbers[numbers > 0])
    if earlier in UNITS or not len(numbers) or (numbers % 1).any():
        return None
    median = numbers[len(numbers) // 2]
    digits = len(str(int(median)))
    pattern = COMPACT.get(digits)
    # An epoch in seconds has ten digits too. So all of those must be dates, and none before 1990.
    is_epoch_like = digits == 10
    if is_epoch_like and numbers[0] < 1990_00_00_00:
        pattern = None
    if pattern and pattern == earlier:
        return pattern
    texts = pd.Series(numbers.astype(np.int64).astype(str))
    least_share = 0.999 if is_epoch_like else 0.9
    if pattern and _share_of_dates(texts, digits, pattern) > least_share:
        return pattern

    # With two digits for the year they could be anything, so only `earlier` can make them dates.
    short = COMPACT.get(digits + 2, "").replace("%Y", "%y")
    could_be_chance = is_epoch_like and len(texts) < 30
    if not short or _share_of_dates(texts, digits, short) < 1 or could_be_chance:
        return None
    if earlier == short:
        return short
    raise InputError(
        f"{cells.source}: {cells.name} has numbers like {texts[0]}, which could be dates or plain "
        f"counts. Set data.formats to {{{cells.name}: {short!r}}}, or to a unit, as "
        f"{{{cells.name}: s}}."
    )


def _share_of_dates(texts: pd.Series, digits: int, pattern: str) -> float:
    """Return the share of the texts that have so many digits and give a plausible year."""
    dates = pd.to_datetime(texts[texts.str.len() == digits], format=pattern, errors="coerce")
    first_year = 1900 if digits < 8 else 1800
    return dates.dt.year.between(first_year, 2199).sum() / len(texts)


def _find_unit(numbers: Array, earlier: str | None) -> str:
    """Return the coarsest unit that keeps the typical time in range. A counter keeps `earlier`."""
    if not len(numbers):
        return earlier or "s"
    median = np.sort(np.abs(numbers))[len(numbers) // 2]
    for unit in ("s", "ms", "us", "ns"):
        seconds = median * UNITS[unit] / SECOND
        if seconds < LATEST:
            break
    is_epoch = seconds > EARLIEST_EPOCH
    return earlier if earlier in UNITS and not is_epoch else unit


def to_time(cells: Cells, written: str) -> Array:
    """Return nanoseconds since 1970, exactly, from the format `written`. No cell may be blank."""
    counts, unit, missing = _read(cells, written)
    if missing.any():
        problem = "but every row needs a time. Fill it in, or remove the row."
        raise cells.error(int(missing.argmax()), problem)
    limit = LATEST * SECOND / unit
    if len(counts) and max(counts.max(), -counts.min()) > limit:
        raise cells.error(
            int(np.abs(counts).argmax()),
            "which is not between the years 1679 and 2261. "
            f"Mend the cell, or give the unit in data.formats, as {{{cells.name}: ms}}.",
        )
    if written in UNITS and not pa.types.is_temporal(cells.values.type):
        _refuse_mixed_units(cells, counts, unit)
    if counts.dtype.kind != "f":
        return counts * unit
    # A float holds an epoch to the microsecond. Its finer digits are rounding errors.
    fractions, _ = np.modf(counts)
    step = min(unit, UNITS["us"])
    steps = np.round(fractions * unit / step).astype(np.int64)
    return counts.astype(np.int64) * unit + steps * step


def _refuse_mixed_units(cells: Cells, counts: Array, unit: int) -> None:
    """Among milliseconds, an epoch in seconds would be a day in January 1970, before all others."""
    earliest = EARLIEST_EPOCH * SECOND / unit
    if unit >= SECOND or not len(counts) or not counts.min() < earliest <= counts.max():
        return
    is_coarser = (counts > EARLIEST_EPOCH) & (counts < earliest)
    # A counter from 0 would fill the gap between those and the others.
    if is_coarser.any() and counts[is_coarser].max() < earliest / 20:
        problem = "which is in a coarser unit than the other times. Write them all in one unit."
        raise cells.error(int(is_coarser.argmax()), problem)


def to_seconds(cells: Cells, written: str) -> Array:
    """Return seconds since 1970, or NaN, for a date that describes a row."""
    counts, unit, missing = _read(cells, written)
    return np.where(missing, np.nan, counts / (SECOND / unit))


def _read(cells: Cells, written: str) -> _Instants:
    values = cells.values
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("s"))
    if pa.types.is_temporal(values.type):
        return _of_integers(values.cast(pa.int64()), UNITS[values.type.unit])
    if written in UNITS:
        return _read_epochs(cells, UNITS[written])
    if written in DAY_COUNTS:
        return _read_days(cells, DAY_COUNTS[written])
    return _read_texts(cells, written)


def _read_epochs(cells: Cells, unit: int) -> _Instants:
    values = cells.values
    with contextlib.suppress(pa.ArrowInvalid):
        integers = values if values.type == pa.int64() else values.cast(pa.int64())
        return _of_integers(integers, unit)
    numbers, bad = parse(values)
    _refuse_bad_cells(cells, bad)
    return _Instants(np.nan_to_num(numbers), unit, np.isnan(numbers))


def _read_days(cells: Cells, days_until_1970: float) -> _Instants:
    """Read numbers of days, to the second."""
    days, bad = parse(cells.values)
    _refuse_bad_cells(cells, bad)
    seconds = np.round((days - days_until_1970) * SECONDS_IN_A_DAY)
    return _Instants(np.nan_to_num(seconds), SECOND, np.isnan(days))


def _read_texts(cells: Cells, pattern: str) -> _Instants:
    places, texts = distinct(cells.values)
    texts = tidy(as_text(texts))
    if pattern == ISO or "%z" in pattern:
        texts = _with_offsets(texts)
    times = _parse_texts(texts, pattern, cells.name)
    missing = gather(times.isna(), places)
    is_filled = as_mask(pc.not_equal(texts, "0").fill_null(False))  # 0 stands for no date
    _refuse_bad_cells(cells, missing & gather(is_filled, places))
    return _Instants(gather(times.asi8, places), UNITS[times.unit], missing)


def _refuse_bad_cells(cells: Cells, bad: Array) -> None:
    if bad.any():
        raise cells.error(
            int(bad.argmax()),
            "which is not a time like the others. Mend the cell, or say how times are written in "
            f"data.formats, as {{{cells.name}: '%d/%m/%Y %H:%M'}}.",
        )


def _parse_texts(texts: pa.Array, pattern: str, column: str) -> pd.DatetimeIndex:
    """ISO dates, which a workbook's date cells become, are read beside any pattern unlike them."""
    strings = texts.to_numpy(zero_copy_only=False)
    try:
        times = pd.to_datetime(strings, "coerce", utc=True, format=pattern, cache=False)
    except ValueError as error:
        raise InputError(f"data.formats.{column}: {error}") from None
    if pattern.startswith((ISO, "%Y", "%y")) or not times.hasnans:
        return times
    is_iso = as_mask(pc.match_substring_regex(texts, r"^\d{4}-\d\d-\d\d").fill_null(False))
    as_iso = pd.to_datetime(strings, "coerce", utc=True, format=ISO, cache=False)
    return times.as_unit("us").where(~is_iso, as_iso.as_unit("us"))


def _of_integers(integers: pa.Array, unit: int) -> _Instants:
    if not integers.null_count:
        return _Instants(integers.to_numpy(), unit, np.zeros(len(integers), bool))
    return _Instants(integers.fill_null(0).to_numpy(), unit, as_mask(integers.is_null()))
