"""Arrow's many types as the few that Playhead reads: numbers, timestamps, dates, booleans and text.

A value must mean the same whatever type or resolution it arrives in. So a duration becomes its
seconds, a period its start, a decimal its number, and a UUID its usual text.
"""

import re
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # so that Parquet keeps periods and intervals
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.arrays import Array
from playhead.base.settings import SECOND, UNITS

BYTES = {kind.id for kind in (pa.binary(), pa.binary(1), pa.large_binary(), pa.binary_view())}
TEXTS = {kind.id for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())}
MOST_TEXT = 2**31 - 2
"""The bytes that one array of type `string` can hold."""
DAYS_IN_A_MONTH = 30
SECONDS_IN_A_DAY = 86_400


def as_arrow(column: Any) -> pa.Array:
    """Return a pandas column or a list as an array. Cells of several types all become text."""
    if isinstance(getattr(column, "dtype", None), pd.SparseDtype):
        column = column.sparse.to_dense()
    is_numpy = isinstance(getattr(column, "dtype", None), np.dtype)
    try:
        # Arrow takes a NumPy array much sooner than a Series.
        return pa.array(np.asarray(column) if is_numpy else column, from_pandas=True)
    except pa.ArrowException, OverflowError:
        texts = pd.Series(column, dtype=object).map(str, na_action="ignore")
        return pa.array(texts, pa.string(), from_pandas=True)


def as_mask(booleans: pa.Array) -> Array:
    """Return booleans without nulls as a NumPy array. It is a copy, since Arrow packs them."""
    return booleans.to_numpy(zero_copy_only=False)


def in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    """Return a column's chunks as one array, even if they hold more text than `string` can."""
    if column.num_chunks == 1:
        return column.chunk(0)
    if column.type.id in TEXTS and column.get_total_buffer_size() > MOST_TEXT:
        column = column.cast(pa.large_string())
    return column.combine_chunks()


def is_text(kind: pa.DataType) -> bool:
    """Return whether a type is one of the two that `plain` gives to text."""
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def plain(values: pa.Array) -> pa.Array:
    """Return the values as numbers, timestamps, dates, booleans or text."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary).take(values.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _of_extension(values)
    if kind.id in TEXTS:
        is_large = values.get_total_buffer_size() > MOST_TEXT
        return values.cast(pa.large_string() if is_large else pa.string())
    if kind.id in BYTES:
        return _map_cells(values, _of_bytes, pa.string())
    if pa.types.is_nested(kind):
        return _map_cells(values, str, pa.string())
    if pa.types.is_decimal(kind):
        return _of_decimals(values)
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    if pa.types.is_interval(kind):
        return _map_cells(values, _seconds_of_interval, pa.float64())
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return _seconds(values)
    return values


def _map_cells(values: pa.Array, convert: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    return pa.array([None if cell is None else convert(cell) for cell in values.to_pylist()], kind)


def _of_bytes(cell: bytes) -> str:
    """Return text as it is. In other bytes, escape spaces at the ends, which an id would lose."""
    text = cell.decode(errors="backslashreplace")
    if text.isprintable() and text.encode() == cell:
        return text
    return re.sub(r"^\s|\s\Z", lambda space: f"\\x{ord(space[0]):02x}", text)


def _of_extension(values: pa.Array) -> pa.Array:
    # A database's own types all have the extension name "opaque", and differ in `type_name`.
    name = getattr(values.type, "type_name", values.type.extension_name)
    if name == "pandas.period":
        return pa.array(values.to_pandas().dt.to_timestamp())
    if name == "pandas.interval":  # as a CSV file has them: (0, 5]
        texts = [None if pd.isna(cell) else str(cell) for cell in values.to_pandas()]
        return pa.array(texts, pa.string())
    if name in ("arrow.uuid", "uuid") and values.storage.type.id in BYTES:
        return _map_cells(values.storage, lambda cell: str(uuid.UUID(bytes=cell)), pa.string())
    return plain(values.storage)


def _of_decimals(values: pa.Array) -> pa.Array:
    """Whole numbers stay exact, since they may be ids."""
    has_fractions = pc.all(pc.equal(pc.floor(values), values)).as_py() is False
    if has_fractions:
        # Through text, they are rounded as a CSV file's would be.
        return values.cast(pa.string()).cast(pa.float64())
    return values.cast(pa.decimal256(76, 0)).cast(pa.string())


def _seconds_of_interval(cell: pa.MonthDayNano) -> float:
    days = DAYS_IN_A_MONTH * cell.months + cell.days
    return days * SECONDS_IN_A_DAY + cell.nanoseconds / SECOND


def _seconds(values: pa.Array) -> pa.Array:
    """Return durations, or times of day, in seconds."""
    counts = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return pc.divide(counts.cast(pa.float64(), safe=False), SECOND / UNITS[values.type.unit])


def flattened(table: pa.Table) -> pa.Table:
    """Return a column such as `properties.price` for each field of a struct, however deep."""
    while any(pa.types.is_struct(field.type) and field.type.num_fields for field in table.schema):
        table = table.flatten()
    return table
