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
from playhead.data.ids import distinct, spell
from playhead.data.numbers import parse, tidy
from playhead.data.tables import Cells

ISO, SPREADSHEET = "ISO8601", "spreadsheet"
LATEST = 9.2e9
"""Seconds either side of 1970 that 64 bits of nanoseconds can hold."""


def find_format(cells: Cells, earlier: str | None = None) -> str:
    """How a column's times are written: a unit, ISO8601 or a pattern. `earlier` is the training file's way."""
    if pa.types.is_temporal(cells.values.type):
        return ISO
    sample = cells.values[:: max(1, len(cells.values) // 1000)]
    numbers, bad = parse(sample)
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) >= bad.sum():
        if len(numbers) and earlier not in UNITS and 25_569 < numbers.min() <= numbers.max() < 60_000:
            if earlier == SPREADSHEET:
                return earlier
            raise InputError(
                f"{cells.source}: {cells.name} has numbers like {numbers[0]:g}, which could be a spreadsheet's days or "
                f"plain seconds. Set data.formats to {{{cells.name}: {SPREADSHEET}}} or {{{cells.name}: s}}."
            )
        return _find_unit(numbers, earlier)
    texts = pd.Series(tidy(pc.unique(cells.values)).drop_null().to_pylist())
    if re.match(r"\d{4}-\d\d?(-|$)", texts[0]):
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
    half = re.search(r"\s*[ap]m$", text, re.IGNORECASE)
    full, is_short = re.subn(r"^(\d\d?[-/. ]\w+[-/. ])(\d\d)\b", r"\g<1>20\2", text[: half.start()] if half else text)
    pattern = pd.tseries.api.guess_datetime_format(full, dayfirst)
    pattern = pattern.replace("%Y", "%y") if pattern and is_short else pattern
    return pattern.replace("%H", "%I") + half[0][:-2] + "%p" if pattern and half else pattern


def _find_unit(numbers: Array, earlier: str | None) -> str:
    if not len(numbers):
        return earlier or "s"
    for pattern, scale in () if earlier in UNITS else (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 10**6)):
        years, months, days = numbers // scale // 10000, numbers // scale // 100 % 100, numbers // scale % 100
        dated = (years >= 1800) & (years < 2200) & (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)
        if dated.mean() > 0.9:
            return pattern
    typical = np.sort(np.abs(numbers))[len(numbers) // 2]
    unit = next((unit for unit in ("s", "ms", "us") if typical * UNITS[unit] / SECOND < LATEST), "ns")
    is_epoch = typical * UNITS[unit] / SECOND > 1e8
    return earlier if earlier in UNITS and not is_epoch else unit


def to_time(cells: Cells, written: str) -> Array:
    """Nanoseconds since 1970, exactly. Every row must have a time."""
    whole, scale, missing = _read(cells, written)
    if missing.any():
        raise cells.error(int(missing.argmax()), "but every row needs a time. Fill it in, or remove the row.")
    limit = LATEST * SECOND / scale
    if len(whole) and max(whole.max(), -whole.min()) > limit:
        remedy = f"Mend the cell, or give the unit in data.formats, as {{{cells.name}: ms}}."
        raise cells.error(int(np.abs(whole).argmax()), f"which is not between the years 1679 and 2261. {remedy}")
    if whole.dtype.kind == "f":  # a float holds an epoch to the microsecond: finer digits are rounding
        fraction, step = np.modf(whole)[0] * scale, min(scale, 1000)
        return whole.astype(np.int64) * scale + np.round(fraction / step).astype(np.int64) * step
    return whole * scale


def to_seconds(cells: Cells, written: str) -> Array:
    """Seconds since 1970, or NaN, for a date that describes a row."""
    whole, scale, missing = _read(cells, written)
    return np.where(missing, np.nan, whole / (SECOND / scale))


def _read(cells: Cells, written: str) -> tuple[Array, int, Array]:
    """Counts of a unit, the unit in nanoseconds, and which cells are missing."""
    values = cells.values
    if pa.types.is_temporal(values.type) and not pa.types.is_time(values.type):
        values = values.cast(pa.timestamp("s")) if pa.types.is_date(values.type) else values
        return _counts(values.cast(pa.int64()), UNITS[values.type.unit])
    if written in UNITS:
        with contextlib.suppress(pa.ArrowInvalid):
            return _counts(values if values.type == pa.int64() else values.cast(pa.int64()), UNITS[written])
        numbers, bad = parse(values)
        whole, scale, missing = np.nan_to_num(numbers), UNITS[written], np.isnan(numbers)
    elif written == SPREADSHEET:  # days since 30 December 1899, to the second
        numbers, bad = parse(values)
        whole, scale, missing = np.nan_to_num(np.round((numbers - 25_569) * 86_400)), SECOND, np.isnan(numbers)
    else:
        places, texts = distinct(values)
        texts = tidy(spell(texts))
        texts = pc.replace_substring(texts, " UTC", "Z") if written == ISO else texts
        try:
            times = pd.to_datetime(
                texts.to_numpy(zero_copy_only=False), "coerce", utc=True, format=written, cache=False
            )
        except ValueError as error:
            raise InputError(f"data.formats.{cells.name}: {error}") from None
        whole, scale, missing = gather(times.asi8, places), UNITS[times.unit], gather(times.isna(), places)
        bad = missing & gather(pc.not_equal(texts, "0").fill_null(False).to_numpy(zero_copy_only=False), places)
    if bad.any():
        remedy = f"Mend the cell, or say how times are written in data.formats, as {{{cells.name}: '%d/%m/%Y %H:%M'}}."
        raise cells.error(int(bad.argmax()), f"which is not a time like the others. {remedy}")
    return whole, scale, missing


def _counts(integers: pa.Array, scale: int) -> tuple[Array, int, Array]:
    if not integers.null_count:
        return integers.to_numpy(), scale, np.zeros(len(integers), bool)
    return integers.fill_null(0).to_numpy(), scale, integers.is_null().to_numpy(zero_copy_only=False)
