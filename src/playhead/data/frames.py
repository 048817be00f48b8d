"""Frames, dicts and lists of dicts as tables."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa

from playhead.base.errors import InputError
from playhead.data.arrow import as_arrow, flattened
from playhead.data.settings import is_frame
from playhead.data.tables import Table, loose


class Choice:
    """Which of a source's columns to read: all, or those that are `wanted`."""

    def __init__(self, wanted: Collection[str] | None) -> None:
        self.wanted = None if wanted is None else {loose(name) for name in wanted}
        self._holders = {
            name[:end] for name in self.wanted or () for end, mark in enumerate(name) if mark == "."
        }

    def columns(self, names: list[str]) -> list[str]:
        """A wanted `properties.price` may lie within `properties`. A name that stands twice cannot be read."""
        if self.wanted is None:
            return [name for name in names if names.count(name) == 1]
        is_wanted = (self.wanted | self._holders).__contains__
        return [name for name in names if is_wanted(loose(name)) and names.count(name) == 1]


def table_of(source: str, names: list[str], arrow: pa.Table, choose: Choice) -> Table:
    """`arrow` has some of the columns that the source `names`. Nested fields become columns of their own."""
    structs = [field.name for field in arrow.schema if pa.types.is_struct(field.type)]
    if not structs:
        return Table(source, names, arrow)
    fields = flattened(arrow.select(structs))
    unwanted = [name for name in structs if loose(name) not in (choose.wanted or ())]
    arrow = arrow.drop_columns(unwanted)
    names = [name for name in names if name not in unwanted]
    for name in fields.column_names:
        if name not in names:
            names.append(name)
            arrow = arrow.append_column(name, fields[name])
    return Table(source, names, arrow)


def read_frame(frame: Any, what: str, choose: Choice) -> Table:
    """`what` is how messages call it."""
    if isinstance(frame, pd.Series):  # a row of a frame, or else a column
        frame = frame.to_dict() if frame.index.inferred_type == "string" else frame.to_frame()
    if isinstance(frame, pd.DataFrame):
        return _read_pandas(frame, what, choose)
    if hasattr(type(frame), "collect_schema"):
        return _read_polars(frame, what, choose)
    if is_frame(frame):
        arrow = frame if isinstance(frame, pa.Table) else pa.table(frame)
        return table_of(
            what, arrow.column_names, arrow.select(choose.columns(arrow.column_names)), choose
        )
    if isinstance(frame, Mapping) and frame and all(map(_is_column, frame.values())):
        if len({len(column) for column in frame.values()}) > 1:
            raise InputError(f"{what} has columns of different lengths.")
        return _of_columns(what, list(frame), frame, choose)
    rows = [frame] if isinstance(frame, Mapping) else frame
    if not (isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows)):
        raise InputError(
            f"{what} should be a path, a DataFrame, a row as a dict, or a list of such rows."
        )
    rows = list(map(_flat_row, rows))
    names = list({name: None for row in rows for name in row})
    return _of_columns(
        what,
        names,
        {name: [row.get(name) for row in rows] for name in choose.columns(names)},
        choose,
    )


def _of_columns(what: str, names: list[str], columns: Mapping[str, Any], choose: Choice) -> Table:
    return table_of(
        what,
        names,
        pa.table({name: as_arrow(columns[name]) for name in choose.columns(names)}),
        choose,
    )


def _read_pandas(frame: pd.DataFrame, what: str, choose: Choice) -> Table:
    """A level of the index that has a name is a column too, as it is in the frame's Parquet file."""
    names = [str(name) for name in frame.columns]
    columns = dict(zip(names, (column for _, column in frame.items()), strict=True))
    for level, name in enumerate(frame.index.names):
        if name is not None and loose(str(name)) not in map(loose, names):
            names.append(str(name))
            columns[str(name)] = frame.index.get_level_values(level).to_series()
    return replace(_of_columns(what, names, columns, choose), index=frame.index)


def _read_polars(frame: Any, what: str, choose: Choice) -> Table:
    """A lazy frame computes the chosen columns alone. Arrow has neither integers of 128 bits nor Python's objects."""
    import polars

    schema = frame.collect_schema()
    names = schema.names()
    chosen = choose.columns(names)
    columns = [polars.nth(names.index(name)) for name in chosen]
    columns = [
        c.cast(str) if "128" in str(schema[name]) else c
        for c, name in zip(columns, chosen, strict=True)
    ]
    computed = frame.lazy().select(columns).collect()
    arrays = {
        column.name: as_arrow(column.to_list())
        if column.dtype == polars.Object
        else column.to_arrow()
        for column in computed.iter_columns()
    }
    return table_of(what, names, pa.table(arrays), choose)


def _is_column(value: Any) -> bool:
    return pd.api.types.is_list_like(value) and not isinstance(value, Mapping)


def _flat_row(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Row by row, since a field may be a number in one and a text in the next."""
    if not any(isinstance(value, dict) for value in row.values()):
        return row
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{field}": own for field, own in _flat_row(value).items()}
        else:
            flat[name] = value
    return flat
