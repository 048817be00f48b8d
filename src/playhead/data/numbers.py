"""Cells as numbers, and the target as labels."""

import contextlib
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError
from playhead.data.arrow import is_text
from playhead.data.ids import NO_TEXT, distinct, normalised, spell, spell_rows
from playhead.data.tables import Cells, Table

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n", "-", "?", "."]
WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
DATE += rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?, \d{{4}}"
DURATION = r"^(?:(?P<days>-?\d+) days?,? \+?)?(?P<minus>-?)(?P<h>\d+):(?P<m>[0-5]\d):(?P<s>[0-5]\d(?:\.\d+)?)$"
FIRST_CELLS = 100
STRAY_SHARE = 0.05
LARGEST = float(np.finfo(np.float32).max)

Type = Literal["integer", "number", "dirty", "date", "text"]


def tidy(text: pa.Array) -> pa.Array:
    """Trimmed, with the usual spellings of a missing value as null."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)), NO_TEXT, text)


def parse(values: pa.Array, decimal: str | None = None) -> tuple[Array, Array]:
    """Each cell as a float, NaN where it is missing or no number, and whether it is no number."""
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return np.asarray(values.to_numpy(zero_copy_only=False), float), np.zeros(len(values), bool)
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.string())
    if not (is_text(values.type) and decimal == ","):
        with contextlib.suppress(pa.ArrowInvalid):
            values[:FIRST_CELLS].cast(
                pa.float64(), safe=False
            )  # Arrow is slow to fail: it words an error for each cell
            return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), np.zeros(
                len(values), bool
            )
    places, text = distinct(values)
    text = pc.utf8_lower(tidy(normalised(text.cast(pa.string()), "NFKC")))
    if pc.any(pc.match_substring_regex(text, r"^[+-]?\d*[ ',.]")).as_py():
        text = _without_groups(text, decimal)
    words = pa.array(list(WORDS.values()), pa.float64()).take(
        pc.index_in(text, pa.array(list(WORDS)))
    )
    numbers = pc.coalesce(
        pc.if_else(pc.match_substring_regex(text, NUMBER), text, NO_TEXT).cast(pa.float64()), words
    )
    if pc.any(pc.match_substring(text, ":")).as_py():
        numbers = pc.coalesce(numbers, _seconds(text))
    bad = pc.and_(numbers.is_null(), text.is_valid())
    return gather(numbers.to_numpy(zero_copy_only=False), places), gather(
        bad.to_numpy(zero_copy_only=False), places
    )


def _seconds(text: pa.Array) -> pa.Array:
    """Durations such as `0:44:59`, `2 days 03:00:00` or `1 day, 0:00:01.5`. Whether `3:45` has hours is unsettled."""
    parts = pc.extract_regex(text, DURATION)

    def number(name: str) -> Array:
        digits = pc.struct_field(parts, name)
        return (
            pc.if_else(pc.equal(digits, ""), "0", digits)
            .cast(pa.float64())
            .to_numpy(zero_copy_only=False)
        )

    sign = np.where(pc.equal(pc.struct_field(parts, "minus"), "-").fill_null(False), -1, 1)
    seconds = 86_400 * number("days") + sign * (3600 * number("h") + 60 * number("m") + number("s"))
    return pa.array(seconds, from_pandas=True)


def _without_groups(text: pa.Array, decimal: str | None) -> pa.Array:
    """With a point for the decimal mark, and no marks between thousands."""
    for group, mark in (
        ("[ ']", r"([.,]\d+)?"),
        (",", r"\.\d+"),
        (r"\.", r",\d+"),
    ):  # groups that can be nothing else
        grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+{mark}$")
        text = pc.if_else(
            grouped,
            pc.replace_substring(pc.replace_substring_regex(text, group, ""), ",", "."),
            text,
        )
    if decimal:
        group = "," if decimal == "." else "."
        grouped = pc.match_substring_regex(
            text, rf"^[+-]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{decimal}\d*)?$"
        )
        return pc.replace_substring(
            pc.if_else(grouped, pc.replace_substring(text, group, ""), text), decimal, "."
        )
    # A comma is a decimal mark wherever it could not be a group of thousands.
    text = pc.replace_substring_regex(text, r"^([+-]?\d+),(\d{1,2}|\d{4,})$", r"\1.\2")
    return pc.replace_substring_regex(text, r"^([+-]?(?:0|\d{4,})),(\d{3})$", r"\1.\2")


def to_numbers(cells: Cells, decimal: str | None = None) -> Array:
    """Floats. Infinities count as missing, since no statistic or booster can hold them."""
    numbers, bad = parse(cells.values, decimal)
    if bad.any():
        row = int(bad.argmax())
        remedy = "Mend the cell, or leave it blank."
        if "," in str(cells.values[row]) and not decimal:
            remedy = "If it is one, say which mark is the decimal point: set data.decimal (--decimal) to '.' or ','."
        raise cells.error(row, f"which is not a number. {remedy}")
    return np.where(np.abs(numbers) <= LARGEST, numbers + 0.0, np.nan)


def type_of(cells: Cells, decimal: str | None = None) -> Type:
    """What a column of the training file holds. A stray text among numbers is a bad cell, so the type is `dirty`."""
    if pa.types.is_timestamp(cells.values.type) or pa.types.is_date(cells.values.type):
        return "date"
    numbers, bad = parse(cells.values, decimal)
    filled = numbers[~np.isnan(numbers)]
    if bad.any():
        texts = pc.unique(cells.values.filter(bad)).cast(pa.string())
        if _all_match(texts, r"[+-]?\d{1,3}([,.]\d{3})+([,.]\d+)?"):
            return "number"
        if _all_match(texts, rf"(?i)({DATE})(,?[ T]\d.*)?"):
            return "date"
        is_stray = bad.sum() <= max(1, len(filled) / 1000) and len(filled) >= 5
        is_stray |= bad.sum() <= len(filled) and (filled != np.floor(filled)).any()
        has_unit = _all_match(texts, r"#[A-Z/0]+[!?]|-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[$€£¥%]")
        return "dirty" if is_stray or has_unit else "text"
    if (
        is_text(cells.values.type)
        and pc.any(pc.match_substring_regex(cells.values, r"^0\d+$")).as_py()
    ):
        return "text"
    return (
        "integer"
        if (filled == np.floor(filled)).all() and (np.abs(filled) < 2.0**63).all()
        else "number"
    )


def _all_match(texts: pa.Array, pattern: str) -> bool:
    some = (texts[:FIRST_CELLS], texts)
    return all(
        pc.all(pc.match_substring_regex(part, rf"^\s*{pattern}\s*$")).as_py() for part in some
    )


def find_classes(
    cells: Cells, task: str | None, positive: str | None, decimal: str | None
) -> list[str] | None:
    """The target's negative and positive value, spelt as ids, or None for a regression."""
    if task == "regression":
        return None
    values = pc.unique(_spell_labels(pc.unique(cells.values), decimal)).drop_null().to_pylist()
    are_numbers = not parse(pa.array(values, pa.string()))[1].any()
    if len(values) > 2 and not are_numbers:
        _refuse_more_classes(cells, values, decimal)
    if positive is not None:
        positive = _spell_labels(pa.array([positive]), decimal)[0].as_py()
        if positive not in values or len(values) != 2:
            raise InputError(
                f"data.positive: must be one of the target's two values, but it has {values[:5]}."
            )
        return sorted(values, key=lambda value: value == positive)
    if set(values) <= {"0", "1"}:
        return ["0", "1"]
    if len(values) == 2 and are_numbers:
        return sorted(values, key=float)
    if len(values) == 2:
        raise InputError(f"data.positive: say which of {values[0]!r} and {values[1]!r} to predict.")
    if task:
        to_numbers(cells, decimal)
        raise InputError(
            f"data.task: classification needs a target with two values; {cells.name} has {len(values)}."
        )
    return None


def _refuse_more_classes(cells: Cells, values: list[str], decimal: str | None) -> None:
    """A few texts among numbers are not classes but bad cells, which are named where they are read."""
    if parse(cells.values, decimal)[1].mean() > STRAY_SHARE and len(values) < len(cells.values) / 2:
        written = sorted(pc.unique(spell(cells.values)).drop_null().to_pylist())
        shown = ", ".join(written[:5]) + (", ..." if len(written) > 5 else "")
        raise InputError(
            f"data.target: {cells.name} has {len(written):,} classes ({shown}). Playhead predicts two classes only, "
            "or a number. Add a column that sets one class against the rest, in the file or under data.derive."
        )


def to_labels(cells: Cells, classes: list[str] | None, decimal: str | None = None) -> Array:
    if classes is None:
        return to_numbers(cells, decimal)
    places, values = distinct(cells.values)
    spelt = _spell_labels(values, decimal)
    labels = pc.index_in(spelt, pa.array(classes))
    bad = gather(pc.and_(labels.is_null(), spelt.is_valid()).to_numpy(zero_copy_only=False), places)
    if bad.any():
        raise cells.error(
            int(bad.argmax()), f"which is neither {classes[0]} nor {classes[1]}. Mend the cell."
        )
    return gather(labels.cast(pa.float32()).to_numpy(zero_copy_only=False), places)


def _spell_labels(values: pa.Array, decimal: str | None) -> pa.Array:
    numbers, bad = parse(values, decimal)
    return pc.if_else(bad, spell(values), spell(pa.array(numbers)))


def is_filled(table: Table, name: str) -> bool:
    """Whether a column has a cell that is not blank."""
    labels = spell_rows([table.cells(name).values])[1]
    return tidy(labels).null_count < len(labels)
