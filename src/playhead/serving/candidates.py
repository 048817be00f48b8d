"""The rows that `rank` scores: one user, at one time, with each of some items."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.data.reader import Reader
from playhead.data.settings import is_frame
from playhead.data.sources import read_table
from playhead.data.tables import Table, loose


def rows_to_rank(
    reader: Reader,
    user: Any,
    candidates: Any,
    at: Any,
    context: dict[str, Any],
    now: Callable[[], int],
) -> Table:
    """Return a row for each candidate. The arguments are those of `Warm.rank`."""
    data = reader.data
    if not data.item:
        raise InputError(
            "rank needs data.item, the column of what is ranked. Name it in the config, and train."
        )
    if data.has_users and len(as_list(user)) != len(data.user):
        names = ", ".join(data.user)
        raise InputError(f"rank: the user is a list with a value for each of {names}.")
    given = _read_candidates(candidates, data.item)
    given.cells(data.item)  # it must have the items, and the context must not

    shared = _by_column(reader, context)
    if data.time and at is not None:
        if data.time in shared:
            problem = f"the time is given twice, as `at` and as {data.time}"
            raise InputError(f"rank: {problem}. Leave one out.")
        shared[data.time] = at
    for name in shared:
        if name in data.user or given.find(name):
            problem = f"{name} is given twice: the user or the candidates have it too"
            raise InputError(f"rank: {problem}. Leave one out.")
    if data.time and data.time not in shared and not given.find(data.time):
        shared[data.time] = pa.scalar(now(), pa.timestamp("ns"))
    if data.has_users:
        shared |= dict(zip(data.user, as_list(user), strict=True))

    columns = {name: given.arrow[name] for name in given.arrow.column_names}
    columns |= {name: pa.repeat(value, len(given)) for name, value in shared.items()}
    return Table(given.source, list(columns), pa.table(columns))


def _read_candidates(candidates: Any, item: str) -> Table:
    is_table = is_frame(candidates) and len(getattr(candidates, "shape", (0, 0))) == 2
    if not is_table:
        candidates = list(candidates)
        if not (candidates and isinstance(candidates[0], dict)):
            candidates = {item: candidates}
    return read_table(candidates, what="the candidates")


def _by_column(reader: Reader, context: dict[str, Any]) -> dict[str, Any]:
    """Return the context under the names that the training file and the config use."""
    if not context:
        return {}
    columns = {loose(name): name for name in (*reader.facts.columns, *reader.wanted)}
    shared = {}
    for name, value in context.items():
        if loose(name) not in columns:
            advice = nearest(name, columns.values())
            raise InputError(f"rank: the log has no column {name!r}. {advice}")
        shared[columns[loose(name)]] = value
    return shared
