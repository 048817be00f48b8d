"""Columns made by SQL over one row. The SQL can reach no file, and no other row."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import pyarrow as pa

from playhead.base.errors import InputError

_NO_OUTSIDE_ACCESS = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_REFUSED_NODES = {"SUBQUERY", "WINDOW", "STAR", "POSITIONAL_REFERENCE", "PARAMETER"}
_REFUSED_CLAUSES = ("modifiers", "where_clause", "qualify")
_REFUSED_PREFIXES = (
    "now",
    "today",
    "current_",
    "get_current_",
    "transaction_timestamp",
    "localtime",
    "unnest",
)
"""How the names begin of the functions that read the clock or make more rows."""

FILTER = "where "
"""Begins the name of the column that a statistic's `where` stands for. The SQL is the rest."""
VALUE = "the value "
"""Likewise for what a forecast adds up."""
FORMULA = "the formula "

Node = dict[str, Any]
"""A part of DuckDB's syntax tree."""


class _Compiled(NamedTuple):
    expression: str
    """It calls its inputs `input 0`, `input 1` and so on, since DuckDB ignores a name's case."""
    inputs: tuple[str, ...]


def inputs_of(name: str, sql: str) -> tuple[str, ...]:
    """Return the columns that the expression of the derived column `name` reads."""
    return _compile(name, sql).inputs


def sql_of(name: str) -> str:
    """Return the SQL of the column for a filter, which is 1 where a row counts, or for a value."""
    if name.startswith(VALUE):
        return f"CAST(({name.removeprefix(VALUE)}\n) AS DOUBLE)"
    return f"CAST(CAST(({name.removeprefix(FILTER)}\n) AS BOOLEAN) AS TINYINT)"


def sources_of(derive: dict[str, str]) -> dict[str, list[str]]:
    """Return the files' own columns that each derived one is made of, through those above it."""
    sources: dict[str, list[str]] = {}
    for name, sql in derive.items():
        found = []
        for column in inputs_of(name, sql):
            found += sources.get(column, [column])
        sources[name] = list(dict.fromkeys(found))
    return sources


def evaluate(name: str, sql: str, inputs: list[pa.Array], rows: int) -> pa.Array:
    """Return a derived column of so many `rows`. `inputs` are in the order of `inputs_of`."""
    import duckdb

    compiled = _compile(name, sql)
    if re.search(r"(?i)\btimezone\b|\btime zone\b", sql):
        # DuckDB would take a time without a zone for the named zone's own. It is several times
        # slower on times with a zone, so they get one only here.
        inputs = [_in_utc(values) for values in inputs]
    columns = {f"input {i}": values for i, values in enumerate(inputs)}
    columns["(row)"] = pa.nulls(rows)  # so that an expression without inputs has rows too
    try:
        relation = _database().cursor().from_arrow(pa.table(columns))
        result = pa.table(relation.project(compiled.expression))
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        problem = str(error).splitlines()[0]
        problem = re.sub(r"input (\d+)", lambda match: compiled.inputs[int(match[1])], problem)
        raise InputError(f"{_setting(name)}: {problem}") from None
    if len(result) != rows:
        raise InputError(
            f"{_setting(name)}: must give one value for each row, "
            f"and gave {len(result)} for {rows}."
        )
    return result.column(0).combine_chunks()


def _setting(name: str) -> str:
    """Return what an error calls an expression. All but derived columns name themselves."""
    return name if name.startswith((FILTER, VALUE, FORMULA)) else f"data.derive.{name}"


def _in_utc(values: pa.Array) -> pa.Array:
    return values.cast(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(values.type) else values


@cache
def _database() -> Any:
    import duckdb

    database = duckdb.connect(config=dict(_NO_OUTSIDE_ACCESS))
    database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")
    return database


def _call(function: str, argument: str) -> str:
    return _database().cursor().execute(f"SELECT {function}(?)", [argument]).fetchone()[0]


@cache
def _compile(name: str, sql: str) -> _Compiled:
    tree = json.loads(_call("json_serialize_sql", f"SELECT ({sql}\n)"))
    if tree["error"]:
        raise InputError(f"{_setting(name)}: {tree['error_message']}. Write one SQL expression.")
    nodes = list(_nodes(tree["statements"]))
    if not _is_one_expression(nodes) or any(map(_reaches_beyond_row, nodes)):
        raise InputError(
            f"{_setting(name)}: must depend on its own row alone: no aggregate, window, "
            "subquery, random number or current time. Use a generator such as count or "
            "target_mean to look at other rows."
        )
    inputs = _number_inputs(tree)
    expression = _call("json_deserialize_sql", json.dumps(tree)).removeprefix("SELECT ")
    return _Compiled(expression, inputs)


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        for child in tree.values():
            yield from _nodes(child)
    elif isinstance(tree, list):
        for child in tree:
            yield from _nodes(child)


def _nodes_of_class(tree: Any, node_class: str) -> list[Node]:
    return [node for node in _nodes(tree) if node.get("class") == node_class]


def _number_inputs(tree: Node) -> tuple[str, ...]:
    """Rename the tree's columns by number, in place, and return their names in that order."""
    lambda_parameters = {
        parameter["column_names"][0]
        for function in _nodes_of_class(tree, "LAMBDA")
        for parameter in _nodes_of_class(function["lhs"], "COLUMN_REF")
    }
    numbers: dict[str, int] = {}
    for reference in _nodes_of_class(tree, "COLUMN_REF"):
        column = ".".join(reference["column_names"])
        if column not in lambda_parameters:
            number = numbers.setdefault(column, len(numbers))
            reference["column_names"] = [f"input {number}"]
    return tuple(numbers)


def _is_one_expression(nodes: list[Node]) -> bool:
    """Return whether the nodes are one SELECT of one value, with no other clause."""
    queries = [node for node in nodes if "select_list" in node]
    if len(queries) != 1:
        return False
    query = queries[0]
    return (
        len(query["select_list"]) == 1
        and query["from_table"]["type"] == "EMPTY"
        and not any(query[clause] for clause in _REFUSED_CLAUSES)
    )


def _reaches_beyond_row(node: Node) -> bool:
    if node.get("class") in _REFUSED_NODES:
        return True
    if "function_name" not in node:
        return False
    function = node["function_name"].lower()
    if function.startswith(_REFUSED_PREFIXES) or function in _refused_functions():
        return True
    arguments = node["children"] if "children" in node else node.get("arguments", ())
    return function == "age" and len(arguments) == 1  # which is the age as of today


@cache
def _refused_functions() -> set[str]:
    """Return the aggregates, the volatile functions, and the macros that call a refused one."""
    query = (
        "SELECT function_name, function_type, stability, macro_definition FROM duckdb_functions()"
    )
    aggregates = set()
    refused = set()
    macros = []
    for name, kind, stability, definition in _database().cursor().execute(query).fetchall():
        if kind == "aggregate":
            aggregates.add(name)
        if stability == "VOLATILE":
            refused.add(name)
        if kind == "macro":
            macros.append((name, _names_in(definition)))

    def calls_refused(called: set[str]) -> bool:
        # In a macro's subquery, an aggregate runs over a list of this row.
        if "select" not in called and called & aggregates:
            return True
        return any(name in refused or name.startswith(_REFUSED_PREFIXES) for name in called)

    # Macros call macros, so each round may find more.
    while True:
        more = {name for name, called in macros if name not in refused and calls_refused(called)}
        if not more:
            return refused | aggregates
        refused |= more


def _names_in(sql: str) -> set[str]:
    """Return the functions that the SQL calls, and the keywords that matter."""
    without_strings = re.sub("'[^']*'", "", sql.lower())
    return set(re.findall(r"\w+(?=\"?\()|\bselect\b|\bcurrent_\w+", without_strings))
