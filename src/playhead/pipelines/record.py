"""A run's record: what was read, with which libraries, and how the features drift."""

from collections import Counter
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array
from playhead.data.log import Log
from playhead.data.overlap import has_distinct_events
from playhead.data.sources import fingerprint
from playhead.features.table import Features
from playhead.pipelines.holdout import Holdout
from playhead.pipelines.verdict import notes_on
from playhead.validation.shapes import Shape

Record = dict[str, Any]
DRIFT_ROWS = 5_000
RECENT_TIMES = 10_000
LIBRARIES = (
    "playhead numpy numba pandas pyarrow scikit-learn xgboost xgboost-cpu lightgbm gensim implicit"
)


class Tally(NamedTuple):
    """Counts of a log, or of all the rows of some of its users."""

    rows: int
    blanks: Counter[str]
    times: list[int]
    """The first and the last, or none."""
    duplicates: int

    @classmethod
    def of(cls, log: Log) -> Self:
        """Count a log."""
        blanks = {log.data.target: np.isnan(log.target).sum()} if log.data.has_target else {}
        for name in [*log.arrays, *log.sides]:
            role, _, column = name.partition(":")
            if column and role != "link":
                values = log.column(column, role).flat()
                is_blank = values == 0 if role == "id" else np.isnan(values)
                blanks[column] = is_blank.sum()
        times = []
        if log.data.time and len(log):
            times = [int(log.when.min()), int(log.when.max())]
        hashes = np.sort(log.row_hashes())
        duplicates = int((hashes[1:] == hashes[:-1]).sum())
        return cls(len(log), Counter(blanks), times, duplicates)


def facts(holdout: Holdout, shape: Shape, read: Record, notes: list[str]) -> Record:
    """Return the record as it stands after validation."""
    config = holdout.config
    inputs = {str(file): fingerprint(file) for file in config.data.sources}
    versions = {name: _version(name) for name in LIBRARIES.split()}
    return {
        "shape": shape,
        "warnings": [],
        "notes": notes + notes_on(config),
        "read": read,
        "observed": [],
        "drift": drift(holdout.training.features, holdout.validation.features, "validation"),
        "inputs": {file: digest for file, digest in inputs.items() if digest},
        "versions": {name: found for name, found in versions.items() if found},
    }


def what_was_read(log: Log, tallies: list[Tally]) -> Record:
    """Add up the tallies of a log's parts. Of `log` only the vocabularies and the facts count."""
    blanks = sum((tally.blanks for tally in tallies), Counter[str]())
    times = [time for tally in tallies for time in tally.times]
    return {
        "rows": sum(tally.rows for tally in tallies),
        "users": len(log.vocabularies[log.data.user_column]) - 1,
        "blanks": {name: int(count) for name, count in sorted(blanks.items())},
        "times": [_to_the_second(min(times)), _to_the_second(max(times))] if times else None,
        "duplicates": sum(tally.duplicates for tally in tallies),
        "matched": dict(log.facts.matched),
    }


def of_further_log(log: Log) -> Record:
    """Return what a run must remember of a further log, as it was in training."""
    times = np.unique(log.when)
    return {
        "rows": len(log),
        "times": [_to_the_second(int(times[0])), _to_the_second(int(times[-1]))],
        "longest_pause": int(np.diff(times[-RECENT_TIMES:]).max(initial=0)),
        "knows_rows_by_content": has_distinct_events(log),
    }


def drift(train: Features, later: Features, to: str) -> Record:
    """Return the Kolmogorov-Smirnov distance of each dense feature. Blanks count as lowest."""
    distances = {}
    samples = zip(train.columns, _sorted_sample(train), _sorted_sample(later), strict=True)
    for column, before, after in samples:
        if column.generator.startswith("features"):
            distances[column.name] = _distance(before, after)
    return {"to": to, "features": distances}


def _sorted_sample(features: Features) -> Array:
    step = len(features) // DRIFT_ROWS + 1
    return np.sort(np.nan_to_num(features.dense[:, ::step], nan=-np.inf), axis=1)


def _distance(first: Array, second: Array) -> float:
    """Return the widest gap between the distributions of two sorted samples."""
    values = np.concatenate([first, second])
    first_shares = first.searchsorted(values, "right") / len(first)
    second_shares = second.searchsorted(values, "right") / len(second)
    return round(float(np.abs(first_shares - second_shares).max()), 4)


def _to_the_second(time: int) -> str:
    return str(np.datetime64(time, "ns").astype("datetime64[s]"))


def _version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
