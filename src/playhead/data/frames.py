"""Frames, dicts and lists of dicts as tables."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from playhead.base.errors import InputError
from playhead.data.arrow import as_arrow, flattened
from playhead.data.settings import is_frame, is_polars
from playhead.data.tables import Table, loose


class ColumnFilter:
    """Which of a source's columns to read: all, or those that are `wanted`."""

    def __init__(self, wanted: Collection[str] | None) -> None:
        self.wanted = None if wanted is None else {loose(name) for name in wanted}
        # A wanted `properties.price` may be a field of the column `properties`.
        self._parents = {
            name[:end] for name in self.wanted or () for end, mark in enumerate(name) if mark == "."
        }

    def choose(self, names: list[str]) -> list[str]:
        """Return those of a source's names to read. A name that stands twice cannot be read."""
        if self.wanted is None:
            return [name for name in names if names.count(name) == 1]
        needed = self.wanted | self._parents
        return [name for name in names if loose(name) in needed and names.count(name) == 1]


def table_of(source: str, names: list[str], arrow: pa.Table, columns: ColumnFilter) -> Table:
    """Return a table in which nested fields are columns of their own.

    `names` are all the columns of the source, and `arrow` has those that were read.
    """
    structs = [field.name for field in arrow.schema if pa.types.is_struct(field.type)]
    if not structs:
        return Table(source, names, arrow)
    fields = flattened(arrow.select(structs))
    unwanted = [name for name in structs if loose(name) not in (columns.wanted or ())]
    arrow = arrow.drop_columns(unwanted)
    names = [name for name in names if name not in unwanted]
    for name in fields.column_names:
        if name not in names:
            names.append(name)
            arrow = arrow.append_column(name, fields[name])
    return Table(source, names, arrow)


def read_frame(frame: Any, what: str, columns: ColumnFilter) -> Table:
    """Return a frame, a dict of columns, a row or a list of rows, which messages call `what`."""
    if isinstance(frame, pd.Series):
        is_row = frame.index.inferred_type == "string"
        frame = frame.to_dict() if is_row else frame.to_frame()
    if isinstance(frame, pd.DataFrame):
        return _read_pandas(frame, what, columns)
    if is_polars(frame):
        return _read_polars(frame, what, columns)
    if is_frame(frame):
        arrow = frame if isinstance(frame, pa.Table) else pa.table(frame)
        names = arrow.column_names
        return table_of(what, names, arrow.select(columns.choose(names)), columns)
    if isinstance(frame, Mapping) and frame and all(map(_is_column, frame.values())):
        if len({len(column) for column in frame.values()}) > 1:
            raise InputError(f"{what} has columns of different lengths.")
        return _of_columns(what, list(frame), frame, columns)
    rows = [frame] if isinstance(frame, Mapping) else frame
    if not (isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows)):
        raise InputError(
            f"{what} should be a path, a DataFrame, a row as a dict, or a list of such rows."
        )
    return _read_rows(rows, what, columns)


def _of_columns(
    what: str, names: list[str], values: Mapping[str, Any], columns: ColumnFilter
) -> Table:
    arrays = {name: as_arrow(values[name]) for name in columns.choose(names)}
    return table_of(what, names, pa.table(arrays), columns)


def _read_rows(rows: list[Mapping[str, Any]], what: str, columns: ColumnFilter) -> Table:
    rows = list(map(_flat_row, rows))
    names = list({name: None for row in rows for name in row})
    values = {name: [row.get(name) for row in rows] for name in columns.choose(names)}
    return _of_columns(what, names, values, columns)


def _read_pandas(frame: pd.DataFrame, what: str, columns: ColumnFilter) -> Table:
    """A level of the index that has a name is a column too, as in the frame's Parquet file."""
    names = [str(name) for name in frame.columns]
    values = dict(zip(names, (column for _, column in frame.items()), strict=True))
    for level, name in enumerate(frame.index.names):
        if name is not None and loose(str(name)) not in map(loose, names):
            names.append(str(name))
            values[str(name)] = frame.index.get_level_values(level).to_series()
    return replace(_of_columns(what, names, values, columns), index=frame.index)


def _read_polars(frame: Any, what: str, columns: ColumnFilter) -> Table:
    """A lazy frame computes the chosen columns alone."""
    import polars

    schema = frame.collect_schema()
    names = schema.names()
    expressions = []
    for name in columns.choose(names):
        expression = polars.nth(names.index(name))
        if "128" in str(schema[name]):  # Arrow has no integers of 128 bits
            expression = expression.cast(str)
        expressions.append(expression)
    arrays = {}
    for column in frame.lazy().select(expressions).collect().iter_columns():
        if column.dtype == polars.Object:  # nor Python's objects
            arrays[column.name] = as_arrow(column.to_list())
        else:
            arrays[column.name] = column.to_arrow()
    return table_of(what, names, pa.table(arrays), columns)


def _is_column(value: Any) -> bool:
    return pd.api.types.is_list_like(value) and not isinstance(value, Mapping)


def _flat_row(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Flatten one row. Arrow cannot flatten a field that is a number here and a text there."""
    if not any(isinstance(value, dict) for value in row.values()):
        return row
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{field}": cell for field, cell in _flat_row(value).items()}
        else:
            flat[name] = value
    return flat
