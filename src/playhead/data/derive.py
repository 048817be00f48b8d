"""Columns made by SQL over one row. The SQL can reach no file, and no other row."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import pyarrow as pa

from playhead.base.errors import InputError

_LOCKED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_OTHER_ROWS = {"SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"}
_CLOCKS = (
    "now",
    "today",
    "current_",
    "get_current_",
    "transaction_timestamp",
    "localtime",
    "unnest",
)


@cache
def _database() -> Any:
    import duckdb

    database = duckdb.connect(config=dict(_LOCKED))
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")
    return database


@cache
def _unsteady_functions() -> set[str]:
    """Those that read other rows, make more rows, draw at random or read the clock; and the macros that call them."""
    query = (
        "SELECT function_name, function_type, stability, macro_definition FROM duckdb_functions()"
    )
    functions = _database().cursor().execute(query).fetchall()
    aggregates = {name for name, kind, _, _ in functions if kind == "aggregate"}
    unsteady = {name for name, _, stability, _ in functions if stability == "VOLATILE"}
    macros = [
        (name, _names_in(definition)) for name, kind, _, definition in functions if kind == "macro"
    ]

    def is_unsteady(called: set[str]) -> bool:
        over_other_rows = (
            "select" not in called and called & aggregates
        )  # in a subquery it runs over this row's list
        return bool(
            over_other_rows or called & unsteady or any(name.startswith(_CLOCKS) for name in called)
        )

    while more := {name for name, called in macros if name not in unsteady and is_unsteady(called)}:
        unsteady |= more
    return unsteady | aggregates


def _names_in(sql: str) -> set[str]:
    """The functions that it calls, and the keywords that matter."""
    return set(
        re.findall(r"\w+(?=\"?\()|\bselect\b|\bcurrent_\w+", re.sub("'[^']*'", "", sql.lower()))
    )


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from _nodes(child)


def inputs_of(name: str, sql: str) -> tuple[str, ...]:
    """The columns that an expression reads."""
    return _compiled(name, sql)[1]


def sources_of(derive: dict[str, str]) -> dict[str, list[str]]:
    """For each derived column, the files' own columns that it is made of, through any derived columns above it."""
    sources: dict[str, list[str]] = {}
    for name, sql in derive.items():
        found = [
            source for column in inputs_of(name, sql) for source in sources.get(column, [column])
        ]
        sources[name] = list(dict.fromkeys(found))
    return sources


@cache
def _compiled(name: str, sql: str) -> tuple[str, tuple[str, ...]]:
    """An expression's inputs, and the expression with them named by number: DuckDB ignores the case of names."""
    tree = json.loads(_call("json_serialize_sql", f"SELECT ({sql}\n)"))
    if tree["error"]:
        raise InputError(f"data.derive.{name}: {tree['error_message']}. Write one SQL expression.")
    nodes = list(_nodes(tree["statements"]))
    queries = [node for node in nodes if "select_list" in node]
    functions = {node["function_name"].lower() for node in nodes if "function_name" in node}
    if (
        [(len(query["select_list"]), query["from_table"]["type"]) for query in queries]
        != [(1, "EMPTY")]
        or any(queries[0][clause] for clause in ("modifiers", "where_clause", "qualify"))
        or any(node.get("class") in _OTHER_ROWS for node in nodes)
        or any(
            function.startswith(_CLOCKS) or function in _unsteady_functions()
            for function in functions
        )
        or any(_is_age_as_of_today(node) for node in nodes)
    ):
        raise InputError(
            f"data.derive.{name}: must depend on its own row alone: no aggregate, window, subquery, random number "
            "or current time. Use a generator such as count or target_mean to look at other rows."
        )

    def references(tree: Any) -> list[dict[str, Any]]:
        return [node for node in _nodes(tree) if node.get("class") == "COLUMN_REF"]

    bound = {
        r["column_names"][0]
        for node in nodes
        if node.get("class") == "LAMBDA"
        for r in references(node["lhs"])
    }
    inputs: dict[str, int] = {}
    for reference in references(tree):
        if (column := ".".join(reference["column_names"])) not in bound:
            reference["column_names"] = [f"input {inputs.setdefault(column, len(inputs))}"]
    return _call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT "), tuple(inputs)


def _is_age_as_of_today(node: dict[str, Any]) -> bool:
    arguments = node.get("children", node.get("arguments", ()))
    return node.get("function_name", "").lower() == "age" and len(arguments) == 1


def _call(function: str, argument: str) -> str:
    return _database().cursor().execute(f"SELECT {function}(?)", [argument]).fetchone()[0]


def evaluate(name: str, sql: str, inputs: list[pa.Array], rows: int) -> pa.Array:
    """`inputs` are in the order of `inputs_of`."""
    import duckdb

    expression, names = _compiled(name, sql)
    if re.search(
        r"(?i)\btimezone\b|\btime zone\b", sql
    ):  # else it would take UTC for the named zone's own time
        inputs = [_with_zone(values) for values in inputs]
    columns = {f"input {i}": values for i, values in enumerate(inputs)} | {"(row)": pa.nulls(rows)}
    try:
        result = pa.table(_database().cursor().from_arrow(pa.table(columns)).project(expression))
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        problem = re.sub(
            r"input (\d+)", lambda match: names[int(match[1])], str(error).splitlines()[0]
        )
        raise InputError(f"data.derive.{name}: {problem}") from None
    if len(result) != rows:
        raise InputError(
            f"data.derive.{name}: must give one value for each row, and gave {len(result)} for {rows}."
        )
    return result.column(0).combine_chunks()


def _with_zone(values: pa.Array) -> pa.Array:
    """Only where it matters, since DuckDB is several times slower on times that have a zone."""
    return values.cast(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(values.type) else values
