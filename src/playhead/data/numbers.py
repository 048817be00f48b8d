"""Cells as numbers, and the target as labels."""

import contextlib
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError
from playhead.data.arrow import SECONDS_IN_A_DAY, as_mask, is_text
from playhead.data.ids import NO_TEXT, distinct, normalised, spell, spell_rows
from playhead.data.tables import Cells, Table

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n", "-", "?", "."]
WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
FIRST_GROUP = r"^[+-]?[1-9]\d{0,2}"
"""The digits before the first mark between thousands."""
GROUPED_NUMBER = r"[+-]?\d{1,3}([,.]\d{3})+([,.]\d+)?"
ERROR_OR_UNIT = r"#[A-Z/0]+[!?]|-?[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[$€£¥%]"
"""A spreadsheet's error, such as `#DIV/0!`, or a number with a currency or a percent sign."""
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d{{2,4}}|{MONTH} \d\d?, \d{{4}}"
)
DURATION = (
    r"^(?:(?P<days>-?\d+) days?,? \+?)?"
    r"(?P<minus>-?)(?P<hours>\d+):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)$"
)
FIRST_CELLS = 100
"""How many cells are tried first, so that a test which fails does so early."""
STRAY_SHARE = 0.05
"""The largest share of texts in a target that count as bad cells, and not as classes."""
LARGEST = float(np.finfo(np.float32).max)
INT64_LIMIT = 2.0**63

Type = Literal["integer", "number", "dirty", "date", "text"]
"""What a column holds. It is `dirty` if it has numbers, and among them texts that are bad cells."""


class Parsed(NamedTuple):
    """A column as floats."""

    numbers: Array
    """NaN where a cell is missing or is no number."""
    bad: Array
    """Whether a cell is filled with something that is no number."""


def tidy(text: pa.Array) -> pa.Array:
    """Return the text trimmed, with the usual spellings of a missing value as null."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)), NO_TEXT, text)


def parse(values: pa.Array, decimal: str | None = None) -> Parsed:
    """Return each cell as a float. `decimal` is the decimal mark, if it is known."""
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        numbers = np.asarray(values.to_numpy(zero_copy_only=False), float)
        return Parsed(numbers, np.zeros(len(values), bool))
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.string())
    if not (is_text(values.type) and decimal == ","):
        with contextlib.suppress(pa.ArrowInvalid):
            # Arrow is slow to fail, since it words an error for each cell. So a few go first.
            values[:FIRST_CELLS].cast(pa.float64(), safe=False)
            numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return Parsed(numbers, np.zeros(len(values), bool))
    places, text = distinct(values)
    parsed = _parse_text(text.cast(pa.string()), decimal)
    return Parsed(gather(parsed.numbers, places), gather(parsed.bad, places))


def _parse_text(text: pa.Array, decimal: str | None) -> Parsed:
    """Read what Arrow cannot: groups of thousands, decimal commas, yes and no, and durations."""
    text = pc.utf8_lower(tidy(normalised(text, "NFKC")))
    if _any_match(text, r"^[+-]?\d*[ ',.]"):
        text = _without_groups(text, decimal)
    word_values = pa.array(list(WORDS.values()), pa.float64())
    of_words = word_values.take(pc.index_in(text, pa.array(list(WORDS))))
    digits = pc.if_else(pc.match_substring_regex(text, NUMBER), text, NO_TEXT)
    numbers = pc.coalesce(digits.cast(pa.float64()), of_words)
    if pc.any(pc.match_substring(text, ":")).as_py():
        numbers = pc.coalesce(numbers, _seconds(text))
    bad = pc.and_(numbers.is_null(), text.is_valid())
    return Parsed(numbers.to_numpy(zero_copy_only=False), as_mask(bad))


def _seconds(text: pa.Array) -> pa.Array:
    """Read durations such as `0:44:59`, `2 days 03:00:00` or `1 day, 0:00:01.5`.

    `3:45` is not read, since it may be hours and minutes, or minutes and seconds.
    """
    parts = pc.extract_regex(text, DURATION)

    def number(name: str) -> Array:
        digits = pc.struct_field(parts, name)
        digits = pc.if_else(pc.equal(digits, ""), "0", digits)
        return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)

    is_negative = pc.equal(pc.struct_field(parts, "minus"), "-").fill_null(False)
    sign = np.where(is_negative, -1, 1)
    within_day = 3600 * number("hours") + 60 * number("minutes") + number("seconds")
    return pa.array(SECONDS_IN_A_DAY * number("days") + sign * within_day, from_pandas=True)


def _without_groups(text: pa.Array, decimal: str | None) -> pa.Array:
    """Return the text with a point for the decimal mark, and no marks between thousands."""
    # These can be read in one way only: 1 234 and 1'234, then 1,234.5, then 1.234,5.
    text = _ungroup(text, group="[ ']", fraction=r"([.,]\d+)?")
    text = _ungroup(text, group=",", fraction=r"\.\d+")
    text = _ungroup(text, group=r"\.", fraction=r",\d+")
    if decimal:
        group = "," if decimal == "." else "."
        pattern = rf"{FIRST_GROUP}(\{group}\d{{3}})+(\{decimal}\d*)?$"
        is_grouped = pc.match_substring_regex(text, pattern)
        text = pc.if_else(is_grouped, pc.replace_substring(text, group, ""), text)
        return pc.replace_substring(text, decimal, ".")
    # A comma is a decimal mark wherever it could not be a group of thousands.
    text = pc.replace_substring_regex(text, r"^([+-]?\d+),(\d{1,2}|\d{4,})$", r"\1.\2")
    return pc.replace_substring_regex(text, r"^([+-]?(?:0|\d{4,})),(\d{3})$", r"\1.\2")


def _ungroup(text: pa.Array, group: str, fraction: str) -> pa.Array:
    """Rewrite the numbers that have the pattern `group` between thousands and end in `fraction`."""
    is_grouped = pc.match_substring_regex(text, rf"{FIRST_GROUP}({group}\d{{3}})+{fraction}$")
    ungrouped = pc.replace_substring_regex(text, group, "")
    return pc.if_else(is_grouped, pc.replace_substring(ungrouped, ",", "."), text)


def to_numbers(cells: Cells, decimal: str | None = None) -> Array:
    """Return floats. Infinities count as missing, since no statistic or booster can hold them."""
    numbers, bad = parse(cells.values, decimal)
    if bad.any():
        row = int(bad.argmax())
        remedy = "Mend the cell, or leave it blank."
        if "," in str(cells.values[row]) and not decimal:
            remedy = (
                "If it is one, say which mark is the decimal point: "
                "set data.decimal (--decimal) to '.' or ','."
            )
        raise cells.error(row, f"which is not a number. {remedy}")
    return np.where(np.abs(numbers) <= LARGEST, numbers + 0.0, np.nan)  # -0.0 + 0.0 is 0.0


def type_of(cells: Cells, decimal: str | None = None) -> Type:
    """Return what a column of the training file holds."""
    values = cells.values
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return "date"
    numbers, bad = parse(values, decimal)
    filled = numbers[~np.isnan(numbers)]
    if bad.any():
        return _type_with_texts(values.filter(bad), filled)
    if is_text(values.type) and _any_match(values, r"^0\d+$"):  # a leading zero marks a code
        return "text"
    if _are_whole(filled) and (np.abs(filled) < INT64_LIMIT).all():
        return "integer"
    return "number"


def _type_with_texts(texts: pa.Array, numbers: Array) -> Type:
    """Return the type of a column, from its cells that are no numbers and those that are."""
    spellings = pc.unique(texts).cast(pa.string())
    if _all_match(spellings, GROUPED_NUMBER):
        return "number"
    if _all_match(spellings, rf"(?i)({DATE})(,?[ T]\d.*)?"):
        return "date"
    are_rare = len(texts) <= max(1, len(numbers) / 1000) and len(numbers) >= 5
    # Ids may mix texts with whole numbers, but hardly with fractions.
    are_among_fractions = len(texts) <= len(numbers) and not _are_whole(numbers)
    if are_rare or are_among_fractions or _all_match(spellings, ERROR_OR_UNIT):
        return "dirty"
    return "text"


def _are_whole(numbers: Array) -> bool:
    return bool((numbers == np.floor(numbers)).all())


def _any_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, rf"^\s*{pattern}\s*$")).as_py()
        for part in (texts[:FIRST_CELLS], texts)
    )


def find_classes(
    cells: Cells, task: str | None, positive: str | None, decimal: str | None
) -> list[str] | None:
    """Return the target's negative and positive value, spelt as ids, or None for a regression."""
    if task == "regression":
        return None
    values = pc.unique(_spell_labels(pc.unique(cells.values), decimal)).drop_null().to_pylist()
    are_numbers = not parse(pa.array(values, pa.string())).bad.any()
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
        to_numbers(cells, decimal)  # if a bad cell is the cause, this names it
        raise InputError(
            "data.task: classification needs a target with two values; "
            f"{cells.name} has {len(values)}."
        )
    return None


def _refuse_more_classes(cells: Cells, values: list[str], decimal: str | None) -> None:
    """A few texts among numbers are not classes but bad cells, which are named when read."""
    share_of_texts = parse(cells.values, decimal).bad.mean()
    if share_of_texts > STRAY_SHARE and len(values) < len(cells.values) / 2:
        classes = sorted(pc.unique(spell(cells.values)).drop_null().to_pylist())
        shown = ", ".join(classes[:5])
        if len(classes) > 5:
            shown += ", ..."
        raise InputError(
            f"data.target: {cells.name} has {len(classes):,} classes ({shown}). "
            "Playhead predicts two classes only, or a number. Add a column that sets one class "
            "against the rest, in the file or under data.derive."
        )


def to_labels(cells: Cells, classes: list[str] | None, decimal: str | None = None) -> Array:
    """Return the target as 0 and 1 for its `classes`, or without any as numbers. A blank is NaN."""
    if classes is None:
        return to_numbers(cells, decimal)
    places, values = distinct(cells.values)
    spelt = _spell_labels(values, decimal)
    labels = pc.index_in(spelt, pa.array(classes))
    bad = gather(as_mask(pc.and_(labels.is_null(), spelt.is_valid())), places)
    if bad.any():
        negative, positive = classes
        problem = f"which is neither {negative} nor {positive}. Mend the cell."
        raise cells.error(int(bad.argmax()), problem)
    return gather(labels.cast(pa.float32()).to_numpy(zero_copy_only=False), places)


def _spell_labels(values: pa.Array, decimal: str | None) -> pa.Array:
    """Give `1`, `1.0`, `true` and `yes` one spelling."""
    numbers, bad = parse(values, decimal)
    return pc.if_else(bad, spell(values), spell(pa.array(numbers)))


def is_filled(table: Table, name: str) -> bool:
    """Return whether a column has a cell that is not blank."""
    _, labels = spell_rows([table.cells(name).values])
    return tidy(labels).null_count < len(labels)
