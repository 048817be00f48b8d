"""A run's scores and predictions: all that comparing runs takes."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.stored import StoredFile
from playhead.data.log import Log
from playhead.tasks.forecast_settings import Forecast
from playhead.validation.metrics import Truth

MEMBER = "model:"
"""Begins the name of the column that has one model's predictions."""
BASELINE = "baseline:"
"""Likewise for a baseline."""


@dataclass
class Results:
    """What a run found, without its history and its models."""

    name: str
    config: dict[str, Any]
    metrics: dict[str, Any]
    record: dict[str, Any]
    tables: dict[str, pd.DataFrame | StoredFile]
    """The frames below, by name. A saved one stays a Parquet file until it is needed."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tables": {name: self.table(name) for name in list(self.tables)}}

    @property
    def validation(self) -> pd.DataFrame:
        """The validation rows as `scored_rows` gives them, with their `row` in the file."""
        rows = self.table("validation")
        assert rows is not None
        return rows

    @property
    def test(self) -> pd.DataFrame | None:
        """The same for the test file, with any `id`, and without labels."""
        return self.table("test")

    @property
    def answers(self) -> pd.DataFrame | None:
        """The rows that `score` was given labels for, and whether each is `public`."""
        return self.table("answers")

    @property
    def forecast(self) -> Forecast | None:
        """What it forecasts, unless it predicts a target."""
        settings = self.config.get("forecast")
        return Forecast(**settings) if settings else None

    def table(self, name: str) -> pd.DataFrame | None:
        """Return one of the frames, if the run has it."""
        found = self.tables.get(name)
        if isinstance(found, StoredFile):
            found = self.tables[name] = read_parquet(found).to_pandas()
        return found

    def copy(self) -> Self:
        """Return results that can be changed without changing these. No saved frame is read."""
        metrics = copy.deepcopy(self.metrics)
        return type(self)(self.name, self.config, metrics, dict(self.record), dict(self.tables))

    def add_warnings(self, warnings: list[str]) -> None:
        """Note what is wrong with the run. The record's notes begin with its warnings."""
        count = len(self.record["warnings"])
        self.record["notes"][count:count] = warnings
        self.record["warnings"] += warnings


def read_parquet(file: StoredFile) -> pa.Table:
    """Read and check one of a saved run's tables."""
    try:
        return pq.ParquetFile(pa.BufferReader(file.read())).read()
    except pa.ArrowException, OSError:
        raise InputError(file.damage) from None


def scored_rows(
    log: Log, truth: Truth, names: list[str], members: Array, predictions: Array
) -> pd.DataFrame:
    """Return each row's user (a hash), label, weight and period, and all its predictions."""
    columns = {
        "user": log.user_hashes(),
        "label": log.target,
        "weight": truth.weights,
        "period": truth.periods,
        "prediction": predictions,
    }
    for name, line in zip(names, members, strict=True):
        columns[MEMBER + name] = line
    return pd.DataFrame(columns)


def truth_in(rows: pd.DataFrame) -> Truth:
    """Return what a frame of `scored_rows` is scored against."""
    return Truth.of(*(rows[name].to_numpy() for name in ("label", "user", "weight", "period")))
