"""A run's scores and predictions: all that comparing runs takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.data.log import Log
from playhead.validation.metrics import Truth
from playhead.validation.splits import Cut, Validation

MEMBER = "model:"
PERIODS = 10


@dataclass
class Results:
    name: str
    config: dict[str, Any]
    metrics: dict[str, Any]
    record: dict[str, Any]
    validation: pd.DataFrame
    """As `scored_rows`, with each one's `row` in the training file."""
    test: pd.DataFrame | None = None
    """The same for the test file, with any `id`, and without labels."""
    answers: pd.DataFrame | None = None
    """The rows that `score` was given labels for, and whether each is `public`."""

    def add_warnings(self, warnings: list[str]) -> None:
        """What is wrong with the run. The record's notes begin with its warnings."""
        count = len(self.record["warnings"])
        self.record["notes"][count:count] = warnings
        self.record["warnings"] += warnings


def periods_of(log: Log, validation: Validation) -> Array:
    """Each row's tenth of the time, if the score stands for other periods, or there are no users to resample."""
    if not len(log) or not (isinstance(validation, Cut) or np.ptp(log.users.codes) == 0):
        return np.zeros(len(log), np.int8)
    return (np.sort(log.when).searchsorted(log.when) * PERIODS // len(log)).astype(np.int8)


def truth_of(log: Log, periods: Array | None = None, rows: Any = slice(None)) -> Truth:
    weights = None if log.weights is None else log.weights[rows]
    return Truth.of(log.target[rows], log.users.codes[rows], weights, periods)


def scored_rows(
    log: Log, truth: Truth, names: list[str], members: Array, predictions: Array
) -> pd.DataFrame:
    """Each row's user (a hash), label, weight and period, with the blend's prediction and each model's."""
    columns = {
        "user": log.user_hashes(),
        "label": log.target,
        "weight": truth.weights,
        "period": truth.periods,
    }
    columns["prediction"] = predictions
    return pd.DataFrame(
        columns | {MEMBER + name: line for name, line in zip(names, members, strict=True)}
    )


def truth_in(rows: pd.DataFrame) -> Truth:
    return Truth.of(*(rows[name].to_numpy() for name in ("label", "user", "weight", "period")))
