"""Training a run: validate, backtest, refit, and predict the test file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from playhead.base.arrays import Arrays
from playhead.base.work import Stopwatch
from playhead.data.coverage import usual_gaps
from playhead.data.log import Log
from playhead.data.merge import has_fine_times
from playhead.data.reader import Reader
from playhead.data.tables import Table
from playhead.pipelines import record
from playhead.pipelines.config import Config
from playhead.pipelines.doubts import doubts_about
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.fitting import QuerySet, TrainingSet, fit_models
from playhead.pipelines.history import History
from playhead.pipelines.holdout import Holdout
from playhead.pipelines.run import TrainedRun
from playhead.pipelines.scoring import backtest, score_holdout
from playhead.validation.shapes import Shape


class TestFile(NamedTuple):
    """The rows that a config names as `data.test`."""

    table: Table
    log: Log

    @classmethod
    def read(cls, config: Config, reader: Reader, history: Log) -> TestFile | None:
        """Read them with the history's codes, if there are any."""
        if config.data.test is None:
            return None
        table = reader.table(config.data.test)
        return cls(table, reader.later_log(table, history))


class Refit(NamedTuple):
    """The queries of the final models, with their features."""

    training: TrainingSet
    test: QuerySet | None


class Backend(ABC):
    """Holds a log that has been read, and makes its features: in this process, or on a cluster."""

    config: Config
    reader: Reader
    notes: list[str]
    test: TestFile | None

    @abstractmethod
    def holdout(self, stage: Stopwatch) -> Holdout:
        """Split the log as the config's validation says."""

    @abstractmethod
    def what_was_read(self) -> record.Record:
        """Return the counts of the log's rows, users, blanks and duplicates."""

    @abstractmethod
    def shape_of_validation(self) -> Shape:
        """Return how the validation rows lie in relation to the others."""

    @abstractmethod
    def earlier_holdouts(self) -> Iterator[Holdout]:
        """Yield a holdout for each further period of a backtest, the latest first."""

    @abstractmethod
    def refit(self) -> Refit:
        """Return the queries for which nothing is held out."""

    @abstractmethod
    def history(self) -> History:
        """Return what the run will predict from."""

    @abstractmethod
    def comparable(self, rows: Log) -> tuple[History, Log]:
        """Return enough of the history, and of rows to predict, to tell how the two differ."""

    def assess(self, holdout: Holdout, ensemble: Ensemble, blend: Arrays) -> record.Record:
        """Return any metrics of the validation that only this task has."""
        return {}

    def finish(self, run: TrainedRun, refit: Refit, stage: Stopwatch) -> None:
        """Note what later rows are to be compared with, and make the run's predictions."""
        run.record["gaps"] = usual_gaps(run.log, run.results.validation["row"].to_numpy())
        run.record["knows_rows_by_content"] = has_fine_times(run.log)
        if self.test and refit.test:
            with stage("predicting"):
                _predict_test_file(run, self, refit)


def train_run(backend: Backend, stage: Stopwatch) -> TrainedRun:
    """Train the config that a back end has read."""
    holdout = backend.holdout(stage)
    validated = fit_models(holdout.training, stage)
    with stage("scoring"):
        is_live = backend.config.the_validation.live
        shape = "next" if is_live else backend.shape_of_validation()
        facts = record.facts(holdout, shape, backend.what_was_read(), backend.notes)
        results, blend = score_holdout(holdout, validated, facts)
        results.metrics |= backend.assess(holdout, validated, blend)
    del holdout  # its features may be most of the memory in use

    if getattr(backend.config.validation, "periods", 1) > 1:
        with stage("backtest"):
            results.metrics["backtest"] = backtest(backend.earlier_holdouts(), results)

    with stage("refit features"):
        refit = backend.refit()
    final = fit_models(refit.training, stage, validated)
    history = backend.history()
    facts["logs"] = {name: record.of_further_log(own.log) for name, own in history.further.items()}
    run = TrainedRun(backend.config, backend.reader, history, validated, final, blend, results)
    backend.finish(run, refit, stage)
    return run


def _predict_test_file(run: TrainedRun, backend: Backend, refit: Refit) -> None:
    assert backend.test and refit.test
    table, rows = backend.test
    members, features = refit.test.predict(run.final)
    predictions = run.final.blended(run.blend, members, features)
    scored = run.scored(table, rows, members, predictions)
    run.results.tables["test"] = scored.drop(columns=["label", "weight"])
    run.results.tables["predictions"] = run.submission(table, predictions)
    if len(rows):
        run.results.add_warnings(doubts_about(run.config, run.record, *backend.comparable(rows)))
        run.record["drift"] = record.drift(refit.training.features, refit.test.features, "test")
