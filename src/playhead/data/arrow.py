"""Arrow's many types as the few that the rest of Playhead reads: numbers, timestamps, dates, booleans and text.

A value must mean the same whatever type or resolution it arrives in. So a duration becomes its seconds, a period its
start, a decimal its number, and a UUID its usual text.
"""

import re
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # so that Parquet's periods and intervals are read as such
import pyarrow as pa
import pyarrow.compute as pc

from playhead.base.settings import SECOND, UNITS

BYTES = {kind.id for kind in (pa.binary(), pa.binary(1), pa.large_binary(), pa.binary_view())}
TEXTS = {kind.id for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())}
MOST_TEXT = 2**31 - 2
"""The bytes that one array of type `string` can hold."""
DAYS_IN_A_MONTH = 30


def as_arrow(column: Any) -> pa.Array:
    """A pandas column or a list. Cells of several types are judged one by one, by their spelling."""
    if isinstance(getattr(column, "dtype", None), pd.SparseDtype):
        column = column.sparse.to_dense()
    try:
        is_numpy = isinstance(
            getattr(column, "dtype", None), np.dtype
        )  # which Arrow takes much sooner than a Series
        return pa.array(np.asarray(column) if is_numpy else column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(
            pd.Series(column, dtype=object).map(str, na_action="ignore"),
            pa.string(),
            from_pandas=True,
        )


def in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    if column.type.id in TEXTS and column.get_total_buffer_size() > MOST_TEXT:
        column = column.cast(pa.large_string())
    return column.combine_chunks()


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def plain(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary).take(values.indices)
    if isinstance(kind, pa.BaseExtensionType):
        return _of_extension(values)
    if kind.id in TEXTS:
        return values.cast(
            pa.string() if values.get_total_buffer_size() <= MOST_TEXT else pa.large_string()
        )
    if kind.id in BYTES:
        return _each(values, _of_bytes)
    if pa.types.is_nested(kind):
        return _each(values, str)
    if pa.types.is_decimal(kind):
        return _of_decimals(values)
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    if pa.types.is_duration(kind) or pa.types.is_time(kind) or pa.types.is_interval(kind):
        return _seconds(values)
    return values


def _each(
    values: pa.Array, convert: Callable[[Any], Any], kind: pa.DataType | None = None
) -> pa.Array:
    return pa.array(
        [None if cell is None else convert(cell) for cell in values.to_pylist()],
        kind or pa.string(),
    )


def _of_bytes(cell: bytes) -> str:
    """Text as it is. In other bytes, those at the ends that look like spaces must not be trimmed as ids' spaces are."""
    text = cell.decode(errors="backslashreplace")
    if text.isprintable() and text.encode() == cell:
        return text
    return re.sub(r"^\s|\s\Z", lambda space: f"\\x{ord(space[0]):02x}", text)


def _of_extension(values: pa.Array) -> pa.Array:
    name = getattr(
        values.type, "type_name", values.type.extension_name
    )  # a database's own types are "opaque"
    if name == "pandas.period":
        return pa.array(values.to_pandas().dt.to_timestamp())
    if name == "pandas.interval":
        return _intervals(values)
    if name in ("arrow.uuid", "uuid") and values.storage.type.id in BYTES:
        return _each(values.storage, lambda cell: str(uuid.UUID(bytes=cell)))
    return plain(values.storage)


def _intervals(values: pa.Array) -> pa.Array:
    """As a CSV file has them: `(0, 5]`."""
    return pa.array(
        [None if pd.isna(cell) else str(cell) for cell in values.to_pandas()], pa.string()
    )


def _of_decimals(values: pa.Array) -> pa.Array:
    """Whole numbers stay exact, since they may be ids."""
    if pc.all(pc.equal(pc.floor(values), values)).as_py() is False:
        return values.cast(pa.string()).cast(
            pa.float64()
        )  # through text, which rounds as a CSV file's would
    return values.cast(pa.decimal256(76, 0)).cast(pa.string())


def _seconds(values: pa.Array) -> pa.Array:
    if pa.types.is_interval(values.type):

        def seconds(cell: Any) -> float:
            return (DAYS_IN_A_MONTH * cell.months + cell.days) * 86_400 + cell.nanoseconds / SECOND

        return _each(values, seconds, pa.float64())
    counts = values.cast(pa.int32() if values.type.bit_width == 32 else pa.int64())
    return pc.divide(counts.cast(pa.float64(), safe=False), SECOND / UNITS[values.type.unit])


def flattened(table: pa.Table) -> pa.Table:
    """With a column `properties.price` for each field of a struct `properties`, however deep."""
    while any(pa.types.is_struct(field.type) and field.type.num_fields for field in table.schema):
        table = table.flatten()
    return table
