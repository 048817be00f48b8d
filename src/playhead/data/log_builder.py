"""Converts the columns of one table to the arrays of a log, each according to its role."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Array, gather
from playhead.base.work import in_parallel
from playhead.data.arrow import as_mask
from playhead.data.ids import Vocabulary, hash_texts, serial_numbers, spell_rows
from playhead.data.joined import JoinedTable
from playhead.data.log import Log
from playhead.data.numbers import to_labels, to_numbers
from playhead.data.settings import Need
from playhead.data.tables import Cells
from playhead.data.times import to_seconds

MOST_CACHED_ROWS = 1000
"""A longer table is converted sooner than its cells are looked up."""

Labels = Literal["ignored", "optional", "required"]
"""What becomes of a file's target and weights.

Its outcomes go with them, but only the training file must have any.
"""
NeedsByRole = dict[str, Need]
CellCache = dict[tuple[str, pa.DataType], dict[Any, Any]]
"""For each use of a column and each Arrow type that it came in, what its cells were read as."""


class LogBuilder:
    """Builds one log from one table. Each `_read_` method fills arrays that no other one writes.

    Args:
        joined: The table, with its side tables and derived columns.
        history: The log whose codes to continue, or None for the training file.
        labels: Whether the target, the weights and the outcomes are read.
        outcomes: The columns that are known only after the event.
        cache: The cells that a warm run has converted before.
    """

    def __init__(
        self,
        joined: JoinedTable,
        history: Log | None,
        labels: Labels,
        outcomes: frozenset[str],
        cache: CellCache | None,
    ) -> None:
        self._joined = joined
        self._data = joined.data
        self._size = len(joined.table)
        self._labels = labels
        self._cache = cache
        self._is_training = history is None
        self._known_ids = {} if history is None else history.vocabularies
        self._older_sides = {} if history is None else history.sides
        self._log = Log(
            joined.data, joined.facts, {}, dict(self._older_sides), dict(self._known_ids), outcomes
        )

    def build(self, columns: dict[str, NeedsByRole], only_answers: bool = False) -> Log:
        """Return the log with these columns. With `only_answers`, it has row ids and no events."""
        log = self._log
        jobs: list[Callable[[], None]] = [self._read_target_and_weights, self._read_row_ids]
        if not only_answers:
            jobs.append(self._read_time_and_user)
        held = self._side_columns_in_history()
        for name, needs in columns.items():
            if name in log.outcomes:
                jobs.append(partial(self._read_outcome, name, needs))
            elif not only_answers and name not in held:
                jobs.append(partial(self._read_feature_column, name, needs))
        in_parallel(lambda job: job(), jobs, "reading columns")
        if not only_answers:
            self._read_links()
        # The jobs end in any order, and the order of the arrays goes into the rows' hashes.
        return replace(
            log, arrays=dict(sorted(log.arrays.items())), sides=dict(sorted(log.sides.items()))
        )

    def _side_columns_in_history(self) -> set[str]:
        """Return the columns of side tables that the history holds, and that need no reading."""
        links = {f"link:{side.number}" for side in self._joined.sides if not side.is_new}
        return {
            key.partition(":")[2] for key, (link, _) in self._log.sides.items() if link in links
        }

    def _read_target_and_weights(self) -> None:
        """One job reads both, since the check of the weights needs the target."""
        self._log.arrays["target"] = self._target()
        if self._data.weight:
            self._log.arrays["weight"] = self._weights(self._data.weight)

    def _target(self) -> Array:
        is_required = self._labels == "required" and self._data.has_target
        cells = self._answer_cells(self._data.target, "data.target", is_required)
        if cells is None:
            dtype = np.float32 if self._log.is_classification else np.float64
            return np.full(self._size, np.nan, dtype)
        convert = partial(to_labels, cells, self._log.facts.classes, self._data.decimal)
        return self._cached("target", cells.values, convert)

    def _weights(self, name: str) -> Array:
        cells = self._answer_cells(name, "data.weight", self._labels == "required")
        if cells is None:
            return np.full(self._size, np.nan)
        weights = to_numbers(cells, self._data.decimal)
        bad = ~(weights >= 0) & self._log.is_labelled
        if bad.any():
            raise cells.error(int(bad.argmax()), "but a labelled row needs a weight of 0 or more.")
        return weights

    def _read_outcome(self, name: str, needs: NeedsByRole) -> None:
        is_required = self._labels == "required" and self._is_training
        cells = self._answer_cells(name, _first_path(needs), is_required)
        if cells is None:
            numbers = np.full(self._size, np.nan)
        else:
            numbers = to_numbers(cells, self._data.decimal)
        self._log.arrays[f"number:{name}"] = numbers

    def _answer_cells(self, name: str, path: str, is_required: bool) -> Cells | None:
        """Return a column that is known only after the event, or None if it is not to be read."""
        if is_required or (self._labels != "ignored" and self._joined.has(name)):
            return self._joined.cells(name, path)
        return None

    def _read_row_ids(self) -> None:
        name = self._data.id
        if not name:
            return
        arrays = self._log.arrays
        table = self._joined.table
        if not table.find(name):
            arrays["row"] = np.zeros(self._size, np.uint64)
            arrays["serial"] = np.zeros(self._size, np.int64)
            return
        places, ids = spell_rows([table.cells(name).values])
        hashes = np.where(as_mask(ids.is_valid()), hash_texts(ids), np.uint64(0))
        arrays["row"] = gather(hashes, places)
        arrays["serial"] = gather(serial_numbers(ids), places)

    def _read_time_and_user(self) -> None:
        """A user of one column is left to `_read_feature_column`, like any other id."""
        data = self._data
        if data.time:
            self._log.arrays["time"] = self._joined.times()
        if len(data.user) > 1:
            columns = [self._joined.cells(name, "data.user").values for name in data.user]
            self._log.arrays[f"id:{data.user_column}"] = self._encode(data.user_column, columns)

    def _read_feature_column(self, name: str, needs: NeedsByRole) -> None:
        """Read a column that is known before the event, once in each role that is asked of it."""
        found = self._joined.find(name, _first_path(needs))
        cells = found.cells
        if "plain" in needs:
            self._joined.settle_type(cells, name)
        for role in {self._log.facts.role(name, role) for role in needs}:
            if role == "id":
                values = self._ids(name, cells)
            elif role == "date":
                values = to_seconds(cells, self._joined.time_format(cells))
            else:
                values = to_numbers(cells, self._data.decimal)
            self._store(f"{role}:{name}", values, found.side)

    def _ids(self, name: str, cells: Cells) -> Array:
        if name not in self._known_ids:
            return self._encode(name, [cells.values])
        encode = partial(self._encode, name, [cells.values])
        return self._cached(f"id:{name}", cells.values, encode, limit=len(self._known_ids[name]))

    def _encode(self, name: str, columns: list[pa.Array]) -> Array:
        """Return the codes of the id that the columns make, and give the log its vocabulary."""
        encode = self._known_ids[name].encode if name in self._known_ids else Vocabulary.of
        codes, vocabulary = encode(*spell_rows(columns))
        self._log.vocabularies[name] = vocabulary
        return codes

    def _store(self, key: str, values: Array, side: int | None) -> None:
        if side is None:
            self._log.arrays[key] = values
            return
        if self._older_sides:
            # A newer side table goes below the older, to which the history stays linked.
            _, older = self._older_sides[key]
            values = np.concatenate([older, values])
        self._log.sides[key] = (f"link:{side}", values)

    def _read_links(self) -> None:
        """Link each row to the newest version of each side table that the log has a column of."""
        for link, values in dict(self._log.sides.values()).items():
            side = self._joined.sides[int(link.removeprefix("link:"))]
            # The newest version comes last, and ends in the blank for rows without a match.
            older_rows = np.int32(len(values) - len(side.table) - 1)
            self._log.arrays[link] = self._joined.link(side.number) + older_rows

    def _cached(
        self, use: str, values: pa.Array, convert: Callable[[], Array], limit: float = np.inf
    ) -> Array:
        """Return `convert()`, from the cache if it has every cell. It keeps codes below `limit`."""
        if (
            self._cache is None
            or not 0 < self._size == len(values) <= MOST_CACHED_ROWS
            or pa.types.is_temporal(values.type)
        ):
            return convert()
        known = self._cache.setdefault((use, values.type), {})
        # NaN differs from itself, so it cannot be a key.
        cells = [cell if cell == cell else None for cell in values.to_pylist()]
        if all(cell in known for cell in cells):
            return np.array([known[cell] for cell in cells])
        codes = convert()
        for cell, code in zip(cells, codes, strict=True):
            if not code >= limit:  # unlike `<`, this keeps the NaN of a missing label
                known[cell] = code
        return codes


def _first_path(needs: NeedsByRole) -> str:
    """Return the setting under which an error in the column is reported."""
    return next(iter(needs.values())).path
