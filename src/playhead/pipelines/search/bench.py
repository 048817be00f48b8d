"""Where changes are tried: a split of the rows that validation leaves, so that the final score is of untouched rows."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.work import Stopwatch, in_parallel
from playhead.data.reader import Reader
from playhead.data.tables import Table
from playhead.history.rounds import count_rounds
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.history import History
from playhead.pipelines.trial import Trial
from playhead.validation.splits import LastN, Validation

SELECTION_ROWS, SELECTION_SHARE, SCREENED_ROWS, BINS = 40_000, 0.25, 150_000, 8


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    ensemble: Ensemble
    predictions: Array
    seconds: float


class Bench:
    def __init__(self, whole: History, table: Table) -> None:
        config = whole.config
        self._table, self._clock, self._validation = table, config.the_clock, config.the_validation
        self._rows = rows_where(~config.the_validation.held(whole.log, self._clock, config.seed))
        self._selection = _widened(whole.take(self._rows))

    def trial(self, config: Config, final: bool = False) -> Trial:
        validation = self._validation if final else self._selection
        config = config.model_copy(update={"clock": self._clock, "validation": validation})
        log = Reader.open(config.data, config.needs()).training_log(self._table)
        return Trial.of(History.of(config, log if final else log.take(self._rows)), Stopwatch(quiet=True))

    def run(self, config: Config, final: bool = False) -> Outcome:
        started = time.perf_counter()
        trial = self.trial(config, final)
        ensemble = trial.fit(Stopwatch(quiet=True))
        return Outcome(trial, ensemble, trial.predict(ensemble)[1], time.perf_counter() - started)

    def screen(self, config: Config, outcome: Outcome) -> Mapping[str, tuple[float, Array]]:
        """For each generator of `config`, how well its best feature explains the outcome's training residuals.

        That is a χ² over the feature's octiles, so it costs no model. It comes with the residuals that the
        feature would explain. The rows on which changes are judged play no part.
        """
        known, trial = outcome.trial, self.trial(config)
        sample = np.arange(0, len(known.train), len(known.train) // SCREENED_ROWS + 1)
        features, rows = known.train.take(sample), known.train_rows[sample]
        residuals = known.past.log.target[rows] - outcome.ensemble.members(features).mean(axis=0)
        residuals = (residuals - residuals.mean()) / (residuals.std() or 1)
        order = np.argsort(trial.train_rows)
        places = order[np.searchsorted(trial.train_rows, rows, sorter=order)]

        def explained(line: Array) -> tuple[float, Array]:
            values = np.nan_to_num(line[places], nan=-np.inf)
            edges = np.sort(values[:: len(values) // 5000 + 1])
            bins = np.searchsorted(np.unique(edges[np.arange(BINS) * len(edges) // BINS]), values).astype(np.int8)
            counts = np.bincount(bins)
            means = np.bincount(bins, residuals) / np.maximum(counts, 1)
            return float((counts * means**2).sum()) - np.count_nonzero(counts), means[bins[:5000]].astype(np.float32)

        found: dict[str, Any] = {}
        for column, result in zip(trial.train.columns, in_parallel(explained, trial.train.dense), strict=True):
            found[column.generator] = max(found.get(column.generator, result), result, key=lambda pair: pair[0])
        return found


def _widened(history: History) -> Validation:
    """A split of the same shape, with enough rows to tell small gains from noise."""
    validation, log, clock = history.config.the_validation, history.log, history.config.the_clock
    if not isinstance(validation, LastN):
        return validation.model_copy(update={"share": SELECTION_SHARE, "after": None, "periods": 1})
    rounds = count_rounds(log.users.codes, clock.position(log), clock.matching(log))[clock.matching(log)]
    enough = np.searchsorted(np.cumsum(np.bincount(rounds)), min(SELECTION_ROWS, SELECTION_SHARE * len(rounds)))
    return validation.model_copy(update={"n": max(int(enough), validation.n)}) if validation.live else validation
