"""Cells as instants: epochs in any unit, or dates in text."""

import contextlib
import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError
from playhead.base.settings import SECOND, UNITS
from playhead.data.ids import as_text, distinct
from playhead.data.numbers import parse, tidy
from playhead.data.tables import Cells

ISO = "ISO8601"
DAY_COUNTS = {"spreadsheet": 25_569, "julian": 2_440_587.5}
"""Ways to write a time as a number of days, each with its number for 1 January 1970. SQLite has Julian days."""
DAYS_UNTIL_2064 = 34_431
LATEST = 9.2e9
"""Seconds either side of 1970 that 64 bits of nanoseconds can hold."""
COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""By their number of digits."""
HALF_OF_DAY = r"(?P<space>\s*)[AaPp][Mm](?P<offset> [+-]\d\d:?\d\d)?$"
ZONES = {
    "UTC": "+0000", "GMT": "+0000", "WET": "+0000", "WEST": "+0100", "BST": "+0100", "CET": "+0100", "CEST": "+0200",
    "EET": "+0200", "EEST": "+0300", "MSK": "+0300", "HKT": "+0800", "SGT": "+0800", "JST": "+0900", "KST": "+0900",
    "AEST": "+1000", "AEDT": "+1100", "NZST": "+1200", "NZDT": "+1300", "EST": "-0500", "EDT": "-0400", "CST": "-0600",
    "CDT": "-0500", "MST": "-0700", "MDT": "-0600", "PST": "-0800", "PDT": "-0700",
}  # fmt: skip


def find_format(cells: Cells, earlier: str | None = None) -> str:
    """How a column's times are written: a unit, ISO8601 or a pattern. `earlier` is the training file's way."""
    if pa.types.is_temporal(cells.values.type):
        return ISO
    sample = cells.values[:: max(1, len(cells.values) // 1000)]
    numbers, bad = parse(sample)
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) >= bad.sum():
        found = _find_day_count(cells, numbers, earlier) or _find_compact(cells, numbers, earlier)
        return found or _find_unit(numbers, earlier)
    texts = pd.Series(_with_offsets(tidy(pc.unique(cells.values))).drop_null().to_pylist())
    if re.match(r"\d{4}-\d\d?(-|$)", texts[0]) and not re.search(HALF_OF_DAY, texts[0]):
        return ISO
    with warnings.catch_warnings(action="ignore"):
        guesses = {_guess(text, dayfirst) for text in texts[:20] for dayfirst in (False, True)}
    patterns = {p for p in [*guesses, earlier] if p and "%" in p and not re.match(r"%Y\W?%d", p)}
    read = {p: pd.to_datetime(texts, format=p, errors="coerce", utc=True) for p in sorted(patterns)}
    most = max((times.count() for times in read.values()), default=0)
    best = [pattern for pattern, times in read.items() if times.count() == most]
    if earlier in best and most:
        return earlier
    if any(not read[pattern].equals(read[best[0]]) for pattern in best):
        raise InputError(
            f"{cells.source}: {cells.name} has dates like {texts[0]!r}, and no row settles which part is the day. "
            f"Set data.formats to {{{cells.name}: {best[0]!r}}} or {{{cells.name}: {best[-1]!r}}}."
        )
    return best[0] if best else ISO


def _guess(text: str, dayfirst: bool) -> str | None:
    """pandas' guess, which misses most 12-hour times, and years of two digits."""
    half = re.search(HALF_OF_DAY, text)
    full, is_short = re.subn(
        r"^(\d\d?[-/. ]\w+[-/. ])(\d\d)\b", r"\g<1>20\2", text[: half.start()] if half else text
    )
    pattern = pd.tseries.api.guess_datetime_format(full, dayfirst)
    pattern = pattern.replace("%Y", "%y") if pattern and is_short else pattern
    if not (pattern and half):
        return pattern
    return pattern.replace("%H", "%I") + half["space"] + "%p" + (" %z" if half["offset"] else "")


def _with_offsets(texts: pa.Array) -> pa.Array:
    """With a zone's abbreviation, such as `EDT`, replaced by its offset from UTC."""
    zones = pc.struct_field(
        pc.extract_regex(texts, r"[\dMm] (?P<zone>[A-Z]{3,4})(?: \d{4})?$"), "zone"
    )
    for zone in ZONES.keys() & set(pc.unique(zones).to_pylist()):
        texts = pc.replace_substring(texts, f" {zone}", f" {ZONES[zone]}")
    return texts


def _find_day_count(cells: Cells, numbers: Array, earlier: str | None) -> str | None:
    if earlier in UNITS or not len(numbers):
        return None
    for name, start in DAY_COUNTS.items():
        if start < numbers.min() and numbers.max() < start + DAYS_UNTIL_2064:
            if earlier == name:
                return name
            raise InputError(
                f"{cells.source}: {cells.name} has numbers like {numbers[0]:.10g}, which could be {name} days or "
                f"plain seconds. Set data.formats to {{{cells.name}: {name}}} or {{{cells.name}: s}}."
            )
    return None


def _find_compact(cells: Cells, numbers: Array, earlier: str | None) -> str | None:
    """The pattern of numbers like 20240301 or 2024030122. With two digits for the year they could be anything."""
    numbers = np.unique(numbers[numbers > 0])
    if earlier in UNITS or not len(numbers) or (numbers % 1).any():
        return None
    digits = len(str(int(numbers[len(numbers) // 2])))
    pattern = COMPACT.get(digits)
    is_epoch_like = (
        digits == 10
    )  # so nothing less than all of them will do, and none from before 1990
    if is_epoch_like and numbers[0] < 1.99e9:
        pattern = None
    if pattern and pattern == earlier:
        return pattern
    texts = pd.Series(numbers.astype(np.int64).astype(str))

    def share_read(pattern: str) -> float:
        years = pd.to_datetime(
            texts[texts.str.len() == digits], format=pattern, errors="coerce"
        ).dt.year
        return years.between(1900 if digits < 8 else 1800, 2199).sum() / len(texts)

    if pattern and share_read(pattern) > (0.999 if is_epoch_like else 0.9):
        return pattern
    short = COMPACT.get(digits + 2, "").replace("%Y", "%y")
    if short and share_read(short) == 1 and (not is_epoch_like or len(texts) >= 30):
        if earlier == short:
            return short
        raise InputError(
            f"{cells.source}: {cells.name} has numbers like {texts[0]}, which could be dates or plain counts. "
            f"Set data.formats to {{{cells.name}: {short!r}}}, or to a unit, as {{{cells.name}: s}}."
        )
    return None


def _find_unit(numbers: Array, earlier: str | None) -> str:
    if not len(numbers):
        return earlier or "s"
    typical = np.sort(np.abs(numbers))[len(numbers) // 2]
    unit = next(
        (unit for unit in ("s", "ms", "us") if typical * UNITS[unit] / SECOND < LATEST), "ns"
    )
    is_epoch = typical * UNITS[unit] / SECOND > 1e8
    return earlier if earlier in UNITS and not is_epoch else unit


def to_time(cells: Cells, written: str) -> Array:
    """Nanoseconds since 1970, exactly. Every row must have a time."""
    whole, scale, missing = _read(cells, written)
    if missing.any():
        raise cells.error(
            int(missing.argmax()), "but every row needs a time. Fill it in, or remove the row."
        )
    limit = LATEST * SECOND / scale
    if len(whole) and max(whole.max(), -whole.min()) > limit:
        remedy = f"Mend the cell, or give the unit in data.formats, as {{{cells.name}: ms}}."
        raise cells.error(
            int(np.abs(whole).argmax()), f"which is not between the years 1679 and 2261. {remedy}"
        )
    if written in UNITS and not pa.types.is_temporal(cells.values.type):
        _refuse_mixed_units(cells, whole, scale)
    if (
        whole.dtype.kind == "f"
    ):  # a float holds an epoch to the microsecond: finer digits are rounding
        fraction = np.modf(whole)[0] * scale
        step = min(scale, 1000)
        return whole.astype(np.int64) * scale + np.round(fraction / step).astype(np.int64) * step
    return whole * scale


def _refuse_mixed_units(cells: Cells, whole: Array, scale: int) -> None:
    """Among milliseconds, an epoch in seconds would be read as a day in January 1970, and come before all others."""
    recent = 1e8 * SECOND / scale
    if scale >= SECOND or not len(whole) or not whole.min() < recent <= whole.max():
        return
    is_old = (whole > 1e8) & (whole < recent)
    if is_old.any() and whole[is_old].max() < recent / 20:  # a counter from 0 would fill the gap
        problem = "which is in a coarser unit than the other times. Write them all in one unit."
        raise cells.error(int(is_old.argmax()), problem)


def to_seconds(cells: Cells, written: str) -> Array:
    """Seconds since 1970, or NaN, for a date that describes a row."""
    whole, scale, missing = _read(cells, written)
    return np.where(missing, np.nan, whole / (SECOND / scale))


def _read(cells: Cells, written: str) -> tuple[Array, int, Array]:
    """Counts of a unit, the unit in nanoseconds, and which cells are missing."""
    values = cells.values
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.timestamp("s")) if pa.types.is_date(values.type) else values
        return _counts(values.cast(pa.int64()), UNITS[values.type.unit])
    if written in UNITS:
        with contextlib.suppress(pa.ArrowInvalid):
            return _counts(
                values if values.type == pa.int64() else values.cast(pa.int64()), UNITS[written]
            )
        numbers, bad = parse(values)
        whole = np.nan_to_num(numbers)
        scale = UNITS[written]
        missing = np.isnan(numbers)
    elif written in DAY_COUNTS:  # to the second
        numbers, bad = parse(values)
        seconds = np.round((numbers - DAY_COUNTS[written]) * 86_400)
        whole = np.nan_to_num(seconds)
        scale = SECOND
        missing = np.isnan(numbers)
    else:
        places, texts = distinct(values)
        texts = tidy(as_text(texts))
        if written == ISO or "%z" in written:
            texts = _with_offsets(texts)
        times = _parse_texts(texts, written, cells.name)
        whole = gather(times.asi8, places)
        scale = UNITS[times.unit]
        missing = gather(times.isna(), places)
        bad = missing & gather(
            pc.not_equal(texts, "0").fill_null(False).to_numpy(zero_copy_only=False), places
        )
    if bad.any():
        remedy = f"Mend the cell, or say how times are written in data.formats, as {{{cells.name}: '%d/%m/%Y %H:%M'}}."
        raise cells.error(int(bad.argmax()), f"which is not a time like the others. {remedy}")
    return whole, scale, missing


def _parse_texts(texts: pa.Array, pattern: str, column: str) -> pd.DatetimeIndex:
    """ISO dates, which a workbook's date cells become, are read beside any pattern that looks unlike them."""
    strings = texts.to_numpy(zero_copy_only=False)
    try:
        times = pd.to_datetime(strings, "coerce", utc=True, format=pattern, cache=False)
    except ValueError as error:
        raise InputError(f"data.formats.{column}: {error}") from None
    if pattern.startswith((ISO, "%Y", "%y")) or not times.hasnans:
        return times
    is_iso = (
        pc.match_substring_regex(texts, r"^\d{4}-\d\d-\d\d")
        .fill_null(False)
        .to_numpy(zero_copy_only=False)
    )
    as_iso = pd.to_datetime(strings, "coerce", utc=True, format=ISO, cache=False)
    return times.as_unit("us").where(~is_iso, as_iso.as_unit("us"))


def _counts(integers: pa.Array, scale: int) -> tuple[Array, int, Array]:
    if not integers.null_count:
        return integers.to_numpy(), scale, np.zeros(len(integers), bool)
    return (
        integers.fill_null(0).to_numpy(),
        scale,
        integers.is_null().to_numpy(zero_copy_only=False),
    )
