"""A run's scores and predictions: all that comparing runs takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.data.log import Log
from playhead.reporting.grid import Grid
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

    def summary(self) -> Grid:
        """What is wrong, if anything; then each model's scores beside the blend's, and those of a constant."""
        metrics, metric, models = self.metrics, self.metrics["metric"], self.metrics["models"]
        lines = models | ({"blend": metrics["scores"]} if len(models) > 1 else dict.fromkeys(models, metrics["scores"]))
        second = next(name for name in metrics["scores"]["validation"] if name != metric)
        frame = pd.DataFrame([
            {"model": name} | {f"{part} {m}": parts[part][m] for m in (metric, second) for part in parts}
            for name, parts in [*lines.items(), ("constant", metrics["constant"])]
        ])  # fmt: skip
        warnings = self.record["warnings"]
        notes = [*warnings, *self._figures(), self._what_was_read(), *self.record["notes"][len(warnings) :]]
        return Grid(self.name, frame, notes, warnings=len(warnings))

    def _figures(self) -> Iterator[str]:
        metrics = self.metrics
        margin = f" ± {metrics['validation_margin']:.4f}" if metrics["validation_margin"] is not None else ""
        yield (
            f"Validation {metrics['metric']} {metrics['validation']:.4f}{margin} "
            f"on {metrics['validation_rows']:,} rows; "
            f"{metrics['features']:,} features of {metrics['train_rows']:,} training rows; {metrics['seconds']:.1f} s."
        )
        if backtest := metrics.get("backtest"):
            each = ", ".join(f"{score:.4f}" for score in backtest["scores"])
            yield f"Backtest, earliest first: {each}. Mean {backtest['mean']:.4f}, spread {backtest['spread']:.4f}."
        if metrics["positive"]:
            yield f"Each prediction is the chance that {self.config['data']['target']} is {metrics['positive']}."

    def _what_was_read(self) -> str:
        read = self.record["read"]
        period = ", from {:.10} to {:.10}".format(*read["times"]) if read["times"] else ""
        users = f" of {read['users']:,} users" if read["users"] > 1 else ""
        sentences = [f"Read {read['rows']:,} rows{users}{period}."]
        if read["duplicates"]:
            sentences.append(f"{read['duplicates']:,} rows are exact duplicates. They were kept.")
        if unlabelled := read["blanks"].get(self.config["data"]["target"]):
            sentences.append(f"{unlabelled:,} have no label.")
        sentences += [f"{count:,} match {name}." for name, count in read["matched"].items()]
        return " ".join(sentences)


def periods_of(log: Log, validation: Validation) -> Array:
    """Each row's tenth of the time, if the score stands for other periods, or there are no users to resample."""
    if not len(log) or not (isinstance(validation, Cut) or np.ptp(log.users.codes) == 0):
        return np.zeros(len(log), np.int8)
    return (np.sort(log.when).searchsorted(log.when) * PERIODS // len(log)).astype(np.int8)


def truth_of(log: Log, periods: Array | None = None, rows: Any = slice(None)) -> Truth:
    weights = None if log.weights is None else log.weights[rows]
    return Truth.of(log.target[rows], log.users.codes[rows], weights, periods)


def scored_rows(log: Log, truth: Truth, names: list[str], members: Array, predictions: Array) -> pd.DataFrame:
    """Each row's user (a hash), label, weight and period, with the blend's prediction and each model's."""
    columns = {"user": log.user_hashes(), "label": log.target, "weight": truth.weights, "period": truth.periods}
    columns["prediction"] = predictions
    return pd.DataFrame(columns | {MEMBER + name: line for name, line in zip(names, members, strict=True)})


def truth_in(rows: pd.DataFrame) -> Truth:
    return Truth.of(*(rows[name].to_numpy() for name in ("label", "user", "weight", "period")))
