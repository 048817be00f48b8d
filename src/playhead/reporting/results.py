"""A run's scores and predictions: all that comparing runs takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.data.log import Log
from playhead.reporting.grid import Grid
from playhead.validation.metrics import Truth

MEMBER = "model:"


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

    def summary(self) -> Grid:
        """Each model's scores beside the blend's, and those of a constant prediction."""
        metrics, metric, models = self.metrics, self.metrics["metric"], self.metrics["models"]
        lines = models | ({"blend": metrics["scores"]} if len(models) > 1 else dict.fromkeys(models, metrics["scores"]))
        second = next(name for name in metrics["scores"]["validation"] if name != metric)
        frame = pd.DataFrame([
            {"model": name} | {f"{part} {m}": parts[part][m] for m in (metric, second) for part in parts}
            for name, parts in [*lines.items(), ("constant", metrics["constant"])]
        ])  # fmt: skip
        margin = f" ± {metrics['validation_margin']:.4f}" if metrics["validation_margin"] is not None else ""
        notes = [
            f"Validation {metric} {metrics['validation']:.4f}{margin} on {metrics['validation_rows']:,} rows; "
            f"{metrics['features']:,} features of {metrics['train_rows']:,} training rows; {metrics['seconds']:.1f} s.",
            self._what_was_read(),
        ]
        if backtest := metrics.get("backtest"):
            each = ", ".join(f"{score:.4f}" for score in backtest["scores"])
            notes.append(
                f"Backtest, earliest first: {each}. Mean {backtest['mean']:.4f}, spread {backtest['spread']:.4f}."
            )
        return Grid(self.name, frame, notes + self.record["notes"])

    def _what_was_read(self) -> str:
        read = self.record["read"]
        parts = [
            f"Read {read['rows']:,} rows of {read['users']:,} users"
            + (", from {:.10} to {:.10}".format(*read["times"]) if read["times"] else "")
        ]
        parts += [f"{read['duplicates']:,} repeat another"] * bool(read["duplicates"])
        parts += [f"{blank:,} have no label"] if (blank := read["blanks"].get(self.config["data"]["target"])) else []
        return "; ".join([*parts, *(f"{count:,} match {name}" for name, count in read["matched"].items())]) + "."


def truth_of(log: Log, rows: Any = slice(None)) -> Truth:
    return Truth.of(log.target[rows], log.users.codes[rows], None if log.weights is None else log.weights[rows])


def scored_rows(log: Log, names: list[str], members: Array, predictions: Array) -> pd.DataFrame:
    """Each row's user (a hash), label and weight, with the blend's prediction and each model's."""
    weights = np.ones(len(log)) if log.weights is None else log.weights
    columns = {"user": log.user_hashes(), "label": log.target, "weight": weights, "prediction": predictions}
    return pd.DataFrame(columns | {MEMBER + name: line for name, line in zip(names, members, strict=True)})


def truth_in(rows: pd.DataFrame) -> Truth:
    return Truth.of(*(rows[name].to_numpy() for name in ("label", "user", "weight")))
