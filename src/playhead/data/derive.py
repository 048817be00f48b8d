"""Columns made by SQL over one row. The SQL can reach no file, and no other row."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import pyarrow as pa

from playhead.base.errors import InputError

_LOCKED = {"enable_external_access": False, "autoinstall_known_extensions": False, "autoload_known_extensions": False}
_OTHER_ROWS = {"SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"}
_CLOCKS = ("now", "today", "current_", "get_current_", "transaction_timestamp", "localtime", "unnest")


@cache
def _database() -> Any:
    import duckdb

    database = duckdb.connect(config=dict(_LOCKED))
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")
    return database


@cache
def _unsteady_functions() -> set[str]:
    query = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate' OR stability = 'VOLATILE'"
    return {name for (name,) in _database().cursor().execute(query).fetchall()}


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


@cache
def inputs_of(name: str, sql: str) -> tuple[str, ...]:
    """The columns that an expression reads, once it is found to depend on them alone."""
    tree = json.loads(_database().cursor().execute("SELECT json_serialize_sql(?)", [f"SELECT ({sql}\n)"]).fetchone()[0])
    if tree["error"]:
        raise InputError(f"data.derive.{name}: {tree['error_message']}. Write one SQL expression.")
    nodes = list(_nodes(tree["statements"]))
    queries = [node for node in nodes if "select_list" in node]
    functions = {node["function_name"].lower() for node in nodes if "function_name" in node}
    if (
        [(len(query["select_list"]), query["from_table"]["type"]) for query in queries] != [(1, "EMPTY")]
        or any(queries[0][clause] for clause in ("modifiers", "where_clause", "qualify"))
        or any(node.get("class") in _OTHER_ROWS for node in nodes)
        or any(function.startswith(_CLOCKS) or function in _unsteady_functions() for function in functions)
    ):
        raise InputError(
            f"data.derive.{name}: must depend on its own row alone: no aggregate, window, subquery, random number "
            "or current time. Use a generator such as count or target_mean to look at other rows."
        )

    def columns(tree: Any) -> list[str]:
        return [".".join(node["column_names"]) for node in _nodes(tree) if node.get("class") == "COLUMN_REF"]

    bound = {column for node in nodes if node.get("class") == "LAMBDA" for column in columns(node["lhs"])}
    return tuple(dict.fromkeys(column for column in columns(tree) if column not in bound))


def evaluate(name: str, sql: str, inputs: dict[str, pa.Array], rows: int) -> pa.Array:
    import duckdb

    columns = {column: values for column, values in inputs.items() if "." not in column} | {"(row)": pa.nulls(rows)}
    for column in inputs.keys() - columns.keys():  # a.b is a name with a dot in it, or column b of side table a
        table = column.split(".")[0]
        fields = {other.split(".", 1)[1]: values for other, values in inputs.items() if other.startswith(f"{table}.")}
        columns[column] = inputs[column]
        columns.setdefault(table, pa.StructArray.from_arrays(list(fields.values()), list(fields)))
    try:
        result = _database().cursor().from_arrow(pa.table(columns)).project(f"({sql}\n)")
        return pa.table(result).column(0).combine_chunks()
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise InputError(f"data.derive.{name}: {str(error).splitlines()[0]}") from None
